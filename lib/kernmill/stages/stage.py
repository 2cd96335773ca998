"""A stage takes the rows and the fit so far, and gives further terms with their left-out sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.learner.parts import Json
from kernmill.learner.terms import Constant, Term
from kernmill.stages.losses import Loss
from kernmill.stages.rows import Rows


@dataclass(frozen=True)
class TrainingRows:
    data: Partitions[Rows]
    measured: Rows  # distinct rows on the driver, each of which is left out in turn
    spare: Rows  # further ones, drawn alike
    is_all_measured: bool
    loss: Loss


@dataclass(frozen=True)
class Fit:
    terms: dict[str, Term] = field(default_factory=dict)
    left_out: Array = field(default_factory=lambda: np.zeros(1))  # each measured row's sums without itself
    shared_pull: Array | float = 0.0  # how far each of those rows moved its own sum, and its neighbours' with it
    details: Json = field(default_factory=dict)

    def __add__(self, later: Fit) -> Fit:
        left_out, pull = self.left_out + later.left_out, self.shared_pull + later.shared_pull
        return Fit(self.terms | later.terms, left_out, pull, self.details | later.details)


Stage = Callable[[TrainingRows, Fit], Fit]


def fit_stages(stages: Sequence[Stage], rows: TrainingRows) -> list[Fit]:
    """Each stage's own fit. Their sum is the model's."""
    fits: list[Fit] = []
    for stage in stages:
        fits.append(stage(rows, sum(fits, Fit())))
    return fits


def constant_stage(intercepts: Array, rows: TrainingRows, earlier: Fit) -> Fit:
    return Fit({"constant": Constant(intercepts)}, intercepts)
