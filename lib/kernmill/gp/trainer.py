"""The trainer of `gp`: which rows choose among its fits, and calibrate the one that is chosen."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Generic, TypeVar, cast

import numpy as np

from kernmill.core import lapack, progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.hashing import uniform
from kernmill.core.threads import parallel_map
from kernmill.data.labels import Vocabulary
from kernmill.data.predictions import Scored
from kernmill.gp.fit import OF_CELLS, SHRINKAGES, Fitter, Shrinkage
from kernmill.gp.link import SoftLink
from kernmill.gp.loss_choice import target_for
from kernmill.gp.sizes import SIZES
from kernmill.kernels import operator
from kernmill.learner.fold_fits import FoldFitter
from kernmill.learner.held_out import HeldOut, quietly
from kernmill.learner.number_link import NumberLink, ridge
from kernmill.learner.options import BROADCAST_LIMIT, MOST_FEATURES, GpParams
from kernmill.learner.parts import Json
from kernmill.learner.problem import Problem, class_weights_of
from kernmill.learner.task import Budget
from kernmill.learner.terms import CentreSum, Link
from kernmill.learner.trainer import Trainer, once
from kernmill.stages.model import SumModel
from kernmill.stages.stage import Fit
from kernmill.targets.base import Target
from kernmill.targets.numbers import NO_LABELS, Numbers

_LINK_VALUES = 60_000  # rows × outputs
_FEWEST_TO_CALIBRATE, _FEWEST_TO_MEASURE = 30, 200
_SPREAD_CENTRES = 128
_TOTAL_ROWS = 200_000  # whose predictions stand for the total
_TIE = 1e-3  # of a loss; a smaller gain does not pay for storing the cells
_BEYOND_CHANCE = 150  # nats; on labels of pure noise, learning the kernel seems to gain up to a few dozen


L = TypeVar("L", SoftLink, NumberLink)


class AnyGpTrainer(Trainer[GpParams, SumModel], Generic[L]):
    """Among random rows, each can be left out by a formula. Later rows and other groups need fold models.

    Either way, those rows choose a shrinkage. What earlier stretches of time were biased toward does not last, so they
    only say how far to trust a model that its own left-out rows have calibrated.
    """

    _left_out: HeldOut | None = None  # of the finished model
    _chosen: int | None = None  # the shrinkage of the finished model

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
        if self.params.monotone and problem.target.outputs > 1:
            raise InputError(
                f"--monotone needs numbers or two classes, and there are {problem.target.in_words}. Remove it."
            )
        return problem

    @cached_property
    def _level(self) -> str:
        return self.problem.level

    @property
    def _is_by_time(self) -> bool:
        return self.task.splitter.is_by_time_alone

    @property
    def _shrinkages(self) -> Sequence[Shrinkage]:
        """Of fold models. A forecast already shrinks what does not last."""
        return OF_CELLS if self._is_by_time else SHRINKAGES

    @property
    def most_share(self) -> float:
        return min(1, SIZES[self._level].fold_model_rows / self.problem.rows)

    @property
    def needs_calibration(self) -> bool:
        return not self.task.splitter.is_random

    def held_out_to_report(self, model: SumModel) -> HeldOut | None:
        """A row that is left out has still shaped the kernel. That shows where little was learned."""
        held, left_out = super().held_out_to_report(model), self._left_out
        if held or left_out is None:
            return held
        if self.problem.rows * self._nats_gained(left_out) > _BEYOND_CHANCE:
            return left_out
        if self._level == "quick" or self.problem.rows < _FEWEST_TO_MEASURE:
            return None
        with progress.step("Validating"):
            return self.held_out(model)

    def fold_models(self, rows: Problem, budget: Budget) -> list[SumModel]:
        fitter = self._fitter(rows, "quick", budget)
        if not self.needs_calibration:
            return [self._best_by_left_out(fitter)[0]]
        return [self._fold_model(fitter, fit) for fit in fitter.fits(self._shrinkages)]

    def fold_fitters(self, rows: float) -> list[FoldFitter]:
        self._target()  # choosing it takes the rows
        return [self.without_rows().fold_models]

    def fit(self, held: Sequence[HeldOut]) -> SumModel:
        fitter = self._fitter(self.problem, self._level, self.task.budget)
        if not held or len(held[0].rows) < _FEWEST_TO_CALIBRATE:
            model, self._left_out = self._best_by_left_out(fitter, self.problem.validation is not None)
            return model
        shrinkage = self._shrinkages[self._best_variant(held)]
        (fit,) = fitter.fits([shrinkage])
        if not fitter.is_small:  # there may have been no time for the cells
            shrinkage = replace(shrinkage, cell_weight=fit.details["cell_weight"])
        self._chosen = self._shrinkages.index(shrinkage)
        return self._calibrated_on(held[self._chosen], fitter, fit)

    def _fitter(self, rows: Problem, level: str, budget: Budget) -> Fitter:
        return Fitter(replace(rows, target=self._target()), self.params, SIZES[level], budget)

    def _best_variant(self, held: Sequence[HeldOut]) -> int:
        return _last_least(list(map(self._fold_loss, held))) if self._chosen is None else self._chosen

    def _best_by_left_out(self, fitter: Fitter, asks_validation_data: bool = False) -> tuple[SumModel, HeldOut]:
        """Also its predictions for rows that are each left out."""
        fits = fitter.fits(OF_CELLS[:1] if fitter.is_small else OF_CELLS)
        links, losses = zip(*parallel_map(partial(self._left_out_link, fitter), fits), strict=True)
        if not asks_validation_data:
            best = _last_least(losses)
            return self._model(fitter, fits[best], links[best])
        models = [self._model(fitter, fit, link) for fit, link in zip(fits, links, strict=True)]
        held = self._on_validation_data([model for model, _ in models])
        best = _last_least(list(map(self._loss, held)))
        return self._with_validation_data(models[best][0], held[best]), models[best][1]

    # What each kind of target provides

    def _target(self) -> Target:
        return self.problem.target

    @abstractmethod
    def _left_out_link(self, fitter: Fitter, fit: Fit) -> tuple[L, float]:
        """The link that the left-out sums give, and their loss under it."""

    @abstractmethod
    def _model(self, fitter: Fitter, fit: Fit, link: L) -> tuple[SumModel, HeldOut]:
        """Also its predictions for rows that are each left out."""

    @abstractmethod
    def _fold_model(self, fitter: Fitter, fit: Fit) -> SumModel: ...

    @abstractmethod
    def _calibrated_on(self, held: HeldOut, fitter: Fitter, fit: Fit) -> SumModel:
        """`held` has the predictions of the fold models of the same variant."""

    def _with_validation_data(self, model: SumModel, held: HeldOut) -> SumModel:
        return model

    @abstractmethod
    def _loss(self, held: HeldOut) -> float:
        """The mean over a finished model's predictions."""

    def _fold_loss(self, held: HeldOut) -> float:
        return self._loss(held)

    @abstractmethod
    def _nats_gained(self, held: HeldOut) -> float:
        """Over a constant model, for each row."""


class GpTrainer(AnyGpTrainer[SoftLink]):
    """For classes and label sets."""

    @cached_property
    def class_weights(self) -> Array:
        return class_weights_of(self.problem.summary, self.problem.target, self.params.class_weight)

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        if not self.needs_calibration:
            return held[0]
        best = held[self._best_variant(held)]
        link = self._fold_link(best)[0]
        return replace(best, predictions=link.predictions(best.outputs, self.problem.target))

    def _link(self, sums: Array, truth: Array, weights: Array) -> tuple[SoftLink, float]:
        target = self.problem.target
        some = slice(None, None, 1 + len(sums) // max(1000, _LINK_VALUES // target.outputs))
        return SoftLink.fit(sums[some], truth[some], weights[some], target, self.class_weights)

    def _left_out_link(self, fitter: Fitter, fit: Fit) -> tuple[SoftLink, float]:
        return self._link(fit.left_out, fitter.measured.truth, fitter.measured.weights)

    def _fold_link(self, held: HeldOut) -> tuple[SoftLink, float]:
        weights, target = held.rows.row_weights / held.rows.row_weights.mean(), self.problem.target
        if self._is_by_time:
            return SoftLink.of_temperature(
                held.outputs, target.truth(held.rows.labels), weights, target, self.class_weights
            )
        return self._link(held.outputs, target.truth(held.rows.labels), weights)

    def _model(self, fitter: Fitter, fit: Fit, link: SoftLink) -> tuple[SumModel, HeldOut]:
        target_type, labels, params = self.task.target_type, self.problem.vocabulary, self.params.as_reported()
        rows, target = fitter.measured, self.problem.target
        if target.is_softmax and (self._is_by_time or not self.needs_calibration):  # other groups calibrate otherwise
            link, left_out = link.with_matrix(fit.left_out, rows.truth, rows.weights, target)
        else:
            left_out = link.predictions(fit.left_out, target)
        return _model_of("gp", target_type, labels, fitter, fit, link, params), HeldOut.of(rows.block, left_out)

    def _fold_model(self, fitter: Fitter, fit: Fit) -> SumModel:
        """It gives what `_fold_link` takes: by time its logits, and otherwise its sums as they are."""
        no_weights = np.ones_like(self.class_weights)
        if self._is_by_time:
            return self._model(fitter, fit, replace(self._left_out_link(fitter, fit)[0], class_weights=no_weights))[0]
        return self._model(fitter, fit, SoftLink((), np.ones(1), np.zeros(fitter.target.outputs), no_weights))[0]

    def _calibrated_on(self, held: HeldOut, fitter: Fitter, fit: Fit) -> SumModel:
        link = self._fold_link(held)[0]
        if self._is_by_time:
            link = replace(self._left_out_link(fitter, fit)[0], factor=float(link.slopes[0]))
        return self._model(fitter, fit, link)[0]

    def _loss(self, held: HeldOut) -> float:
        target = self.problem.target
        losses = target.losses(held.outputs - target.weight_logits(self.class_weights), target.truth(held.rows.labels))
        return float(np.average(losses, weights=held.rows.row_weights))

    def _fold_loss(self, held: HeldOut) -> float:
        return self._fold_link(held)[1]

    def _nats_gained(self, held: HeldOut) -> float:
        target, rows = self.problem.target, held.rows
        mean = np.average(target.truth(rows.labels), axis=0, weights=rows.row_weights).clip(1e-9, 1 - 1e-9)[None]
        return float(target.losses(target.logits_of(mean), mean)[0]) - self._loss(held)


class GpNumberTrainer(AnyGpTrainer[NumberLink]):
    @once
    def _target(self) -> Numbers:
        return target_for(self.problem, self.params)

    def fit(self, held: Sequence[HeldOut]) -> SumModel:
        model = super().fit(held)
        return self._with_true_total(model) if self._target().criterion.has_log_link else model

    def _with_true_total(self, model: SumModel) -> SumModel:
        """Neither a penalty nor a deviance other than Poisson's keeps the total of the training rows."""
        share, seed, moments = _TOTAL_ROWS / self.problem.rows, self.params.seed, self.problem.summary.numbers
        rows = self.problem.blocks.map(lambda block: block.take(uniform(block.rows, seed, "total") < share)).filter(len)

        def sums(scored: Scored) -> Array:
            return np.array([scored[0].row_weights @ scored[1].chosen, scored[0].row_weights.sum()])

        with quietly():
            total, weight = np.sum(
                [wave.map(sums).total(np.add) for wave in model.score(rows, BROADCAST_LIMIT)], axis=0
            )
        assert moments is not None
        return replace(model, link=replace(cast(NumberLink, model.link), slope=float(moments.mean * weight / total)))

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        return held[self._best_variant(held)]

    def _left_out_link(self, fitter: Fitter, fit: Fit) -> tuple[NumberLink, float]:
        """A merged row's error is that of its first copy, since the mean of several would err less."""
        rows, sums, target = fitter.measured.block, fit.left_out[:, 0], self._target()
        link = NumberLink.starting(self.problem, target).at_quantile(
            sums, rows.labels, rows.row_weights, target.criterion.quantile
        )
        link = link.with_exposures(rows.labels.exposures)
        return link, self._loss(HeldOut.of(rows, link.predictions_at(link.limited(sums))))

    def _model(self, fitter: Fitter, fit: Fit, link: NumberLink) -> tuple[SumModel, HeldOut]:
        rows, sums = fitter.measured.block, link.limited(fit.left_out[:, 0])
        link, unexplained = link.with_spreads(sums, rows.labels.row_numbers - link.numbers(sums), rows.row_weights)
        spread, row_terms = _spread_term(fitter, unexplained)
        held = HeldOut.of(rows, link.predictions_at(sums, row_terms))
        link = replace(link.measured_on(held), spread=spread, exposures=None)
        params = self.params.as_reported() | self._target().criterion.as_params() | {"probability": False}
        return _model_of("gp_numbers", Numbers, NO_LABELS, fitter, fit, link, params), held

    def _fold_model(self, fitter: Fitter, fit: Fit) -> SumModel:
        return self._model(fitter, fit, self._left_out_link(fitter, fit)[0])[0]

    def _calibrated_on(self, held: HeldOut, fitter: Fitter, fit: Fit) -> SumModel:
        model = self._fold_model(fitter, fit)
        if self._is_by_time:
            return replace(model, link=cast(NumberLink, model.link).revised_on(held))
        return self._with_validation_data(model, held)

    def _with_validation_data(self, model: SumModel, held: HeldOut) -> SumModel:
        return replace(model, link=cast(NumberLink, model.link).measured_on(held))

    def _loss(self, held: HeldOut) -> float:
        return held.mean_loss(self._target().criterion)

    def _nats_gained(self, held: HeldOut) -> float:
        of_constant = held.mean_loss(self._target().criterion, of_constant=True)
        return (math.log(of_constant + 1e-300) - math.log(self._loss(held) + 1e-300)) / 2


def _model_of(
    kind: str, target_type: type[Target], labels: Vocabulary, fitter: Fitter, fit: Fit, link: Link, params: Json
) -> SumModel:
    further = fitter.forecast(fit), fitter.kept.to_part(), fitter.exposure
    return SumModel(kind, target_type, labels, fitter.coordinates, fit.terms, link, params, fit.details, *further)


def _spread_term(fitter: Fitter, values: Array) -> tuple[CentreSum, Array]:
    """A ridge regression of the measured rows' values under the learned kernel, and each one's without itself."""
    rows, kernel = fitter.measured, fitter.kernel.times(1 / fitter.kernel.diagonal)
    # A column may move the spread and not the mean.
    kernel = replace(kernel, additive_weights=kernel.additive_weights + 2 / len(kernel.additive_weights))
    some = rows.take(np.arange(min(len(rows), _SPREAD_CENTRES)))
    gram = operator.values(kernel, some.X, some.X).astype(np.float64) + 1e-4 * np.eye(len(some))
    whitening = lapack.Factor(gram).inverse().T
    coefficients, left_out = ridge(operator.values(kernel, rows.X, some.X) @ whitening, values, rows.block.row_weights)
    return CentreSum(kernel, some.as_shard((whitening @ coefficients)[:, None])), left_out


def _last_least(losses: Sequence[float]) -> int:
    """A tie goes to the fit that shrinks more."""
    least = min(losses)
    return max(place for place, loss in enumerate(losses) if loss <= least + _TIE * abs(least))
