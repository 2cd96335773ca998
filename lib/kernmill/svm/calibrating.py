"""What the trainers of the SVM and of cells share: their probabilities come from the predictions of fold models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import warn
from kernmill.learner.held_out import HeldOut
from kernmill.learner.options import ClassifierParams
from kernmill.learner.trainer import M, Trainer
from kernmill.svm.calibration import Calibration

P = TypeVar("P", bound=ClassifierParams)
_UNFITTED = Calibration([1.0, 1.0])


class CalibratedTrainer(Trainer[P, M]):
    @property
    def needs_calibration(self) -> bool:
        return self.params.probability

    def calibration(self, held: Sequence[HeldOut]) -> Calibration:
        """Class weights move the boundary from where the classes are even, and so may a later time or other groups."""
        if not held:
            warn("there are too few rows to calibrate on, so the probabilities are only a guess. Add rows.")
            return _UNFITTED
        is_moved = bool(np.ptp(self.problem.class_weights)) or self.task.splitter.kind in ("time", "groups")
        return Calibration.fit(*held_parts(held[0]), with_intercepts=is_moved)

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        (own,) = held
        return own.with_probabilities(self.calibration(held).probabilities(held_parts(own)[0], own.predictions.chosen))


def held_parts(held: HeldOut) -> tuple[Array, Array, Array]:
    """The evidence, the classes and the weights."""
    assert held.predictions.evidence is not None
    return held.predictions.evidence, held.rows.labels.codes, held.rows.row_weights
