"""The trainer of `gp`: which rows choose among its fits, and calibrate the one that is chosen."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.gp.fit import OF_CELLS, SHRINKAGES, Fit, Fitter
from kernmill.gp.link import Link
from kernmill.gp.model import GpModel
from kernmill.gp.options import MOST_FEATURES, GpParams
from kernmill.gp.sizes import SIZES
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.problem import Problem, class_weights_of
from kernmill.learner.trainer import M, Trainer
from kernmill.stages.losses import loss_for

_LINK_VALUES = 60_000  # rows × outputs
FEWEST_TO_CALIBRATE, _FEWEST_TO_MEASURE = 30, 200
_BEYOND_CHANCE = 150  # nats; on labels of pure noise, learning the kernel seems to gain up to a few dozen


class AnyGpTrainer(Trainer[GpParams, M]):
    """Among random rows, each can be left out by a formula. Later rows and other groups need further fits."""

    _left_out: HeldOut | None = None  # of the finished model
    _place: int | None = None  # among the fold models, of the one that is like the finished model

    @cached_property
    def problem(self) -> Problem:
        """Class weights do not enter the fit. They move the calibrated logits, which is the best rule under them."""
        problem = Problem.of(self.data, replace(self.params, class_weight=None), self.task)
        if problem.summary.width > MOST_FEATURES:
            raise InputError(
                f"--method gp takes up to {MOST_FEATURES:,} features, and the data has {problem.summary.width:,}. "
                "Use --method svm or logistic, or for label sets sml-ridge. "
                "In a table, an embedding can be one column of arrays."
            )
        class_weights_of(problem.summary, problem.target, self.params.class_weight)  # a bad one costs no fit
        return problem

    @cached_property
    def _level(self) -> str:
        return self.problem.level

    @property
    def most_share(self) -> float:
        return min(1, SIZES[self._level].fold_model_rows / self.problem.rows)

    @property
    def needs_calibration(self) -> bool:
        return not self.task.splitter.is_random

    def held_out_to_report(self, model: M) -> HeldOut | None:
        """A row that is left out has still shaped the kernel. That shows where little was learned."""
        held, left_out = super().held_out_to_report(model), self._left_out
        if held or left_out is None:
            return held
        if self._nats_gained(left_out) > _BEYOND_CHANCE:
            return left_out
        if self._level == "quick" or self.problem.rows < _FEWEST_TO_MEASURE:
            return None
        with progress.step("Validating"):
            return self.held_out(model)

    @abstractmethod
    def _nats_gained(self, held: HeldOut) -> float:
        """Over a constant model, in all the rows."""


class GpTrainer(AnyGpTrainer[GpModel]):
    """For classes and label sets."""

    @cached_property
    def class_weights(self) -> Array:
        return class_weights_of(self.problem.summary, self.problem.target, self.params.class_weight)

    def fold_models(self, rows: Problem, budget: Budget) -> list[GpModel]:
        """They are quick fits. Those that are yet to be calibrated give their sums as they are."""
        fitter = Fitter(rows, self.params, SIZES["quick"], budget)
        if not self.needs_calibration:
            return [self._self_calibrated(fitter)[0]]
        unchanged = Link((), np.ones(1), np.zeros(rows.target.outputs))
        even = np.ones(len(rows.vocabulary))
        return [replace(self._model(fitter, fit, unchanged), class_weights=even) for fit in fitter.fits(SHRINKAGES)]

    def fit(self, held: Sequence[HeldOut]) -> GpModel:
        fitter = Fitter(self.problem, self.params, SIZES[self._level], self.task.budget)
        if held and len(held[0].rows) >= FEWEST_TO_CALIBRATE:
            shrinkage = SHRINKAGES[self._best_link(held)[0]]
            (fit,) = fitter.fits([shrinkage])
            self._place = SHRINKAGES.index(shrinkage if fitter.is_small else fit.shrinkage_taken(shrinkage))
            return self._model(fitter, fit, self._best_link(held)[1])
        model, self._left_out = self._self_calibrated(fitter, self.problem.validation is not None)
        return model

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        if not self.needs_calibration:
            return held[0]
        place, link = self._best_link(held)
        return self._linked(held[place], link)

    def _nats_gained(self, held: HeldOut) -> float:
        target, rows = self.problem.target, held.rows
        mean = np.average(target.truth(rows.labels), axis=0, weights=rows.row_weights).clip(1e-9, 1 - 1e-9)[None]
        logits = held.outputs - target.weight_logits(self.class_weights)
        gains = target.losses(target.logits_of(mean), mean) - target.losses(logits, target.truth(rows.labels))
        return self.problem.rows * float(np.average(gains, weights=rows.row_weights))

    def _self_calibrated(self, fitter: Fitter, asks_validation_data: bool = False) -> tuple[GpModel, HeldOut]:
        """The fit with the least loss, and its predictions for rows that are each left out."""
        fits, rows = fitter.fits(OF_CELLS[:1] if fitter.is_small else OF_CELLS), fitter.measured
        links, losses = zip(*(self._link(fit.left_out, rows.truth, rows.weights) for fit in fits), strict=True)
        models = [self._model(fitter, fit, link) for fit, link in zip(fits, links, strict=True)]
        if asks_validation_data and len(models) > 1:
            even = [replace(model, class_weights=np.ones_like(model.class_weights)) for model in models]
            losses = tuple(held.log_loss(self.problem.target) for held in self._on_validation_data(even))
        best = last_least(losses)
        return models[best], HeldOut.of(rows.block, models[best].link(fits[best].left_out))

    def _best_link(self, held: Sequence[HeldOut]) -> tuple[int, Link]:
        rows = held[0].rows
        truth, weights = self.problem.target.truth(rows.labels), rows.row_weights / rows.row_weights.mean()
        links, losses = zip(*(self._link(own.outputs, truth, weights) for own in held), strict=True)
        best = last_least(losses) if self._place is None else self._place
        return best, links[best]

    def _link(self, sums: Array, truth: Array, weights: Array) -> tuple[Link, float]:
        target = self.problem.target
        some = slice(None, None, 1 + len(sums) // max(1000, _LINK_VALUES // target.outputs))
        return Link.fit(sums[some], truth[some], weights[some], target, loss_for(target).gives_logits)

    def _linked(self, held: HeldOut, link: Link) -> HeldOut:
        return replace(held, predictions=link.predictions(held.outputs, self.problem.target, self.class_weights))

    def _model(self, fitter: Fitter, fit: Fit, link: Link) -> GpModel:
        details = {"coordinates": fitter.coordinates.count, **fit.details}
        labels, params = self.problem.vocabulary, self.params.as_reported()
        return GpModel(
            self.task.target_type, labels, fitter.coordinates, fit.terms, params, details, link, self.class_weights
        )


def last_least(losses: Sequence[float]) -> int:
    """A tie goes to the fit that shrinks more."""
    return len(losses) - 1 - int(np.argmin(np.round(losses[::-1], 5)))
