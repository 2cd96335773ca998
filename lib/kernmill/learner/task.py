"""What a fit is told besides its rows and its options, and how much it may spend."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.data.labels import Name
from kernmill.data.scaling import Scaling
from kernmill.data.schema import EXPOSURE, Clock, Slot
from kernmill.data.summary import Summary, rows_that_count, training_rows
from kernmill.learner.splitter import Splitter
from kernmill.learner.start import Start
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets

_FIXED_SECONDS, _SECONDS_PER_ROW = 30, 3e-4  # a generous guess at a normal fit


@dataclass(frozen=True)
class Budget:
    """A level fixes the amount of work. A deadline can only cut that work short."""

    level: str = "normal"
    deadline: float = math.inf  # on the driver's monotonic clock

    @staticmethod
    def starting_now(effort: str | float) -> Budget:
        return Budget(effort) if isinstance(effort, str) else Budget().within(effort)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def has_deadline(self) -> bool:
        return self.deadline < math.inf

    @property
    def is_spent(self) -> bool:
        return self.seconds_left <= 0

    def within(self, seconds: float | None) -> Budget:
        return self if seconds is None else replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def share(self, fraction: float) -> Budget:
        """For a step that may take this much of the time that is left."""
        return self.within(fraction * max(self.seconds_left, 0))

    def level_for(self, rows: int, cores: int) -> str:
        """Where the seconds would not suffice for the normal amount of work, the quick one is planned."""
        return "quick" if self.seconds_left < _FIXED_SECONDS + _SECONDS_PER_ROW * rows / cores else self.level


@dataclass(frozen=True)
class Sizes:
    """What the driver gathers, and how the work is divided."""

    sample_rows: int = 12_000  # for tuning
    large_from: int = 50_000  # rows, beside which that sample is sparse
    first_trial_rows: int = 3000  # of the search among methods
    feature_values: int = 20_000_000  # of the sample that starts a Nyström fit
    measured_rows: int = 32_000  # at most, that are left out by a formula
    support_vectors: int = 100_000  # of an exact SVM, unless the user states another budget
    learning_rows: int = 40_000  # of the sample that `gp` learns its kernel from
    small_model_bytes: int = 8 << 20  # beyond which the cells of `gp` must pay for their size
    id_sums: int = 1 << 24  # values × regressors × (regressors + outputs), over all the categories with effects
    id_rows_bytes: int = 48 << 20  # up to which the driver takes the rows for those effects, as each pass is a job
    cells_per_region: int = 40
    task_bytes: int = 128 << 20  # of the rows that one task gathers for a fold model, to fit and to measure


@dataclass(frozen=True)
class Task:
    target_type: type[Target] = Classes
    declared_labels: tuple[Name, ...] = ()  # these belong to the model whether or not a row has them
    validation: Partitions[Block] | None = None  # the rows of --validation-data
    learned_scaling: Scaling | None = None  # for --scale learned
    earlier_params: Mapping[str, Any] | None = None  # of a fit of nearly the same rows, which need not be tuned again
    start: Start | None = None
    slots: tuple[Slot, ...] = ()  # what the features stand for; none if they are all plain numbers
    clock: Clock = Clock()  # for a learner that forecasts
    monotone: Mapping[int, bool] = field(default_factory=dict)  # by feature: whether predictions rise with it
    is_table: bool = False  # its features came as columns or a dense array
    # For an encoding that has seen the labels: all the rows, encoded as if it had seen only those under a mask.
    encoded_from: Callable[[Mask], Partitions[Block]] | None = None
    splitter: Splitter = Splitter()  # which gave the rows their places
    budget: Budget = Budget()
    sizes: Sizes = Sizes()
    summarised: tuple[Partitions[Block], Summary] | None = None  # blocks whose summary is known

    @property
    def exposure(self) -> int | None:
        """The feature that holds it."""
        return self.slots.index(EXPOSURE) if EXPOSURE in self.slots else None

    def training_rows(self, data: Partitions[Block]) -> tuple[Partitions[Block], Summary]:
        """With no pass, if they have been summarised."""
        if self.summarised and self.summarised[0] is data:
            return data.map(rows_that_count).filter(len), self.summarised[1]
        return training_rows(data)

    def without_rows(self) -> Task:
        start = self.start and replace(self.start, encoding=None, support=None)
        return replace(self, start=start, validation=None, encoded_from=None, summarised=None)


CLASSES = Task()
LABEL_SETS = Task(LabelSets)
