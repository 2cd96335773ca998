"""What a fit is told besides its rows and its options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.labels import Name
from kernmill.data.scaling import Scaling
from kernmill.learner.effort import Budget
from kernmill.learner.splitter import Splitter
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets


@dataclass(frozen=True)
class Sizes:
    """What the driver gathers, and how the work is divided."""

    sample_rows: int = 12_000  # for tuning
    large_from: int = 50_000  # rows, beside which that sample is sparse
    first_trial_rows: int = 3000  # of the search among methods
    feature_values: int = 20_000_000  # of the sample that starts a Nyström fit
    measured_rows: int = 12_000  # at most, that are left out by a formula
    support_vectors: int = 100_000  # of an exact SVM, unless the user states another budget
    cells_per_region: int = 40


@dataclass(frozen=True)
class Task:
    target_type: type[Target] = Classes
    declared_labels: tuple[Name, ...] = ()  # these belong to the model whether or not a row has them
    validation: Partitions[Block] | None = None  # the rows of --validation-data
    learned_scaling: Scaling | None = None  # for --scale learned
    earlier_params: Mapping[str, Any] | None = None  # of a fit of nearly the same rows, which need not be tuned again
    slots: tuple[Slot, ...] = ()  # what the features stand for; none if they are all plain numbers
    is_table: bool = False  # its features came as columns or a dense array
    # For an encoding that has seen the labels: all the rows, encoded as if it had seen only those under a mask.
    encoded_from: Callable[[Mask], Partitions[Block]] | None = None
    splitter: Splitter = Splitter()  # which gave the rows their places
    budget: Budget = Budget()
    sizes: Sizes = Sizes()


CLASSES = Task()
LABEL_SETS = Task(LabelSets)
