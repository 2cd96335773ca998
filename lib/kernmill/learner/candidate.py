"""A method with its settings chosen, as the search among methods sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernmill.core import progress
from kernmill.core.errors import warn
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.learner.trials import Tuned

P = TypeVar("P", bound=ClassifierParams)
M = TypeVar("M", bound=Model)


@dataclass
class Candidate(ABC, Generic[P, M]):
    problem: Problem
    params: P
    tuned: Tuned
    shares: tuple[float, float] = (0, 1)  # the least and the most of the rows that it is worth trying on

    @abstractmethod
    def fit(self, rows: Problem) -> M:
        """On some of the problem's rows, or all. Its predictions have what `calibrated` needs."""

    @abstractmethod
    def calibrated(self, model: M, held: HeldOut | None) -> M:
        """The model with probabilities that suit the held-out rows."""

    @abstractmethod
    def with_probabilities(self, held: HeldOut) -> HeldOut:
        """As `calibrated` would give them."""

    @property
    def needs_calibration(self) -> bool:
        return self.params.probability

    def held_out(self, share: float = 1) -> HeldOut | None:
        return self.problem.held_out(self.fit, share)

    def finish(self, held: HeldOut | None = None) -> M:
        """The model of all the rows. `held` is the result of `held_out`, if that is at hand."""
        if self.tuned.doubt:
            warn(self.tuned.doubt)
        if held is None and self.needs_calibration:
            with progress.step("Calibrating"):
                held = self.held_out()
        model = self.fit(self.problem)
        if self.needs_calibration:
            model = self.calibrated(model, held)
        if held is not None:
            model.held_out = self.with_probabilities(held) if model.has_probabilities else held
        return model
