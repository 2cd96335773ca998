"""`gp` for numbers: the scale of the label, the choice among its fits, and the size of each row's error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from kernmill.core import lapack
from kernmill.core.arrays import Array
from kernmill.data.moments import Moments
from kernmill.gp.fit import OF_CELLS, SHRINKAGES, Fit, Fitter
from kernmill.gp.label_power import best_in_small_fits, scales_to_try
from kernmill.gp.model import GpNumberModel
from kernmill.gp.sizes import SIZES
from kernmill.gp.trainer import FEWEST_TO_CALIBRATE, AnyGpTrainer, last_least
from kernmill.kernels import operator
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.number_link import NumberLink, ridge
from kernmill.learner.problem import Problem
from kernmill.stages.centres import CentreSum
from kernmill.targets.numbers import NO_LABELS, Numbers

_SPREAD_CENTRES = 128


class GpNumberTrainer(AnyGpTrainer[GpNumberModel]):
    @cached_property
    def _targets(self) -> list[Numbers]:
        """Those that the fold models choose from. Where there are none of those, small fits choose."""
        targets = scales_to_try(self.problem)
        if len(targets) == 1 or self.needs_calibration:
            return targets
        return [best_in_small_fits(targets, self.problem, self.params)]

    def _fitter(self, rows: Problem, target: Numbers, level: str, budget: Budget) -> Fitter:
        return Fitter(replace(rows, target=target), self.params, SIZES[level], budget)

    def fold_models(self, rows: Problem, budget: Budget) -> list[GpNumberModel]:
        if not self.needs_calibration:
            return [self._best_model(self._fitter(rows, self._targets[0], "quick", budget))[0]]
        models = []
        for place, target in enumerate(self._targets):
            fitter = self._fitter(rows, target, "quick", budget.share(1 / (len(self._targets) - place)))
            models += [self._model(fitter, fit)[0] for fit in fitter.fits(SHRINKAGES)]
        return models

    def fit(self, held: Sequence[HeldOut]) -> GpNumberModel:
        if held and len(held[0].rows) >= FEWEST_TO_CALIBRATE:
            variants = list(product(self._targets, SHRINKAGES))
            target, shrinkage = variants[self._best_place(held)]
            fitter = self._fitter(self.problem, target, self._level, self.task.budget)
            (fit,) = fitter.fits([shrinkage])
            self._place = variants.index((target, shrinkage if fitter.is_small else fit.shrinkage_taken(shrinkage)))
            model, self._left_out = self._model(fitter, fit)
            return replace(model, calibration=model.calibration.measured_on(held[self._place]))
        fitter = self._fitter(self.problem, self._targets[0], self._level, self.task.budget)
        model, self._left_out = self._best_model(fitter)
        if self.problem.validation is None:
            return model
        (measured,) = self._on_validation_data([model])
        return replace(model, calibration=model.calibration.measured_on(measured))

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        return held[self._best_place(held)]

    def _best_place(self, held: Sequence[HeldOut]) -> int:
        if self._place is not None:
            return self._place
        return last_least([self._loss(own.errors, own.rows.row_weights) for own in held])

    def _loss(self, errors: Array, weights: Array) -> float:
        return math.log(np.average(np.abs(errors) ** self.params.error_power, weights=weights) + 1e-300)

    def _nats_gained(self, held: HeldOut) -> float:
        weights = held.rows.row_weights
        variance = Moments.of(held.rows.labels.row_numbers, weights).deviation ** 2
        return (
            self.problem.rows
            * math.log((variance + 1e-300) / (np.average(held.errors**2, weights=weights) + 1e-300))
            / 2
        )

    def _best_model(self, fitter: Fitter) -> tuple[GpNumberModel, HeldOut]:
        fits, rows = fitter.fits(OF_CELLS[:1] if fitter.is_small else OF_CELLS), fitter.measured
        losses = [self._loss(self._line(fitter, fit)[1], rows.weights) for fit in fits]
        return self._model(fitter, fits[last_least(losses)])

    def _line(self, fitter: Fitter, fit: Fit) -> tuple[NumberLink, Array]:
        """Also the errors. A merged row's is that of its first copy, since the mean of several would err less."""
        rows = fitter.measured
        sums, truth = fit.left_out[:, 0], rows.block.labels.row_numbers
        link = NumberLink.starting(self.problem, fitter.target).with_line(sums, truth, rows.weights)
        return link, truth - link.numbers(sums)

    def _model(self, fitter: Fitter, fit: Fit) -> tuple[GpNumberModel, HeldOut]:
        """Also its predictions for rows that are each left out."""
        rows, sums = fitter.measured, fit.left_out[:, 0]
        link, errors = self._line(fitter, fit)
        link, unexplained = link.with_spreads(sums, errors, rows.weights)
        spread, own_terms = _spread_term(fitter, unexplained)
        link = link.measured_on(HeldOut.of(rows.block, link.predictions(sums, own_terms)))
        if self.params.optimize == "mae":
            link = link.at_median()
        details, params = {"coordinates": fitter.coordinates.count, **fit.details}, self.params.as_reported()
        details["label_power"], params["probability"] = link.scale.power, False
        model = GpNumberModel(Numbers, NO_LABELS, fitter.coordinates, fit.terms, params, details, link, spread)
        return model, HeldOut.of(rows.block, link.predictions(sums, own_terms))


def _spread_term(fitter: Fitter, values: Array) -> tuple[CentreSum, Array]:
    """A ridge regression of the measured rows' values under the learned kernel, and each one's without itself."""
    rows, kernel = fitter.measured, fitter.kernel.times(1 / fitter.kernel.diagonal)
    kernel = replace(
        kernel, additive_weights=kernel.additive_weights + 2 / len(kernel.additive_weights)
    )  # a column may move the spread and not the mean
    some = rows.take(np.arange(min(len(rows), _SPREAD_CENTRES)))
    gram = operator.values(kernel, some.X, some.X).astype(np.float64) + 1e-4 * np.eye(len(some))
    whitening = lapack.Factor(gram).inverse().T
    coefficients, left_out = ridge(operator.values(kernel, rows.X, some.X) @ whitening, values, rows.weights)
    return CentreSum(kernel, some.as_shard((whitening @ coefficients)[:, None])), left_out
