"""The loss and the scale that numbers are fitted on. For a skewed label with no stated loss, small fits decide."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.hashing import uniform
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.matrix import to_dense
from kernmill.data.summary import Moments
from kernmill.gp.fit import OF_CELLS, Fitter, with_exposures_in_labels
from kernmill.gp.sizes import SIZES
from kernmill.learner.held_out import HeldOut, quietly
from kernmill.learner.number_link import NumberLink
from kernmill.learner.options import GpParams
from kernmill.learner.problem import Problem, in_memory
from kernmill.learner.terms import sum_of
from kernmill.metrics.criterion import Criterion
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import Numbers

_ROOT = LabelScale(0.25)
_SKEWED_FROM = 1.0  # the third standardised moment
_TRIAL_ROWS, _FITTED_SHARE = 1400, 0.6
_BUDGET_SHARE = 0.05
_CLEARLY_LESS = 0.9  # a ratio of squared errors


def target_for(problem: Problem, params: GpParams) -> Numbers:
    target, facts = problem.target, _facts_of(problem)
    assert isinstance(target, Numbers)
    rates = facts.rates
    if not target.criterion.allows(np.array(rates.least)):  # a stated loss has had its rows screened
        raise InputError(
            f"a label is {rates.least:g}, which the loss of the earlier model, {params.loss}, cannot fit. "
            f"State --loss {params.loss} to find such rows, or --loss squared to fit them."
        )
    with_log_link = replace(target, scale=LabelScale.logarithmic(rates)) if rates.least >= 0 else target
    if target.criterion.has_log_link:
        return with_log_link
    is_skewed = rates.least >= 0 and facts.skewness >= _SKEWED_FROM
    if target.criterion.quantile is not None and is_skewed:  # the root of a quantile is the quantile of the roots
        return replace(target, scale=_ROOT.standardising(facts.roots))
    target = replace(target, scale=LabelScale().standardising(rates))
    if params.loss or not is_skewed:
        return target
    assert problem.summary.numbers
    loss = "poisson" if facts.are_whole and problem.summary.numbers.least <= 1 else "tweedie"
    with_log_link = replace(with_log_link, criterion=Criterion.of({"loss": loss}))
    if _squares_do_better(target, with_log_link, problem, params):
        return target
    progress.note(f"The label is skewed and never negative, so the loss is {loss}. See --loss.")
    return with_log_link


@dataclass(frozen=True)
class _Facts:
    rates: Moments
    roots: Moments  # of the rates
    cubes: float  # Σ w·(rate − their mean)³
    are_whole: bool  # the labels

    @staticmethod
    def of(block: Block) -> _Facts:
        rates, weights = block.labels.rates, block.labels.exposed(block.row_weights)
        moments, are_whole = Moments.of(rates, weights), not (block.labels.row_numbers % 1).any()
        cubes = float(weights @ (rates - moments.mean) ** 3)
        return _Facts(moments, Moments.of(_ROOT.roots(rates), weights), cubes, are_whole)

    def merge(self, other: _Facts) -> _Facts:
        rates = self.rates.merge(other.rates)
        cubes = self._cubes_around(rates.mean) + other._cubes_around(rates.mean)
        return _Facts(rates, self.roots.merge(other.roots), cubes, self.are_whole and other.are_whole)

    def _cubes_around(self, centre: float) -> float:
        step = self.rates.mean - centre
        return self.cubes + 3 * step * self.rates.squares + self.rates.weight * step**3

    @property
    def skewness(self) -> float:
        return self.cubes / self.rates.weight / (self.rates.deviation**3 or 1)


def _facts_of(problem: Problem) -> _Facts:
    return with_exposures_in_labels(problem).blocks.map(_Facts.of).total(_Facts.merge)


def _squares_do_better(squares: Numbers, with_log_link: Numbers, problem: Problem, params: GpParams) -> bool:
    """Clearly by their own measure, which a few large labels can decide, and also by the deviance.

    The driver gathers the rows, beside the tuning sample.
    """
    share = _TRIAL_ROWS / (_FITTED_SHARE * problem.rows)

    def is_fitted(block: Block) -> Array:
        """The loss is a matter of the rows' own period, so a time does not divide them."""
        is_by_time = problem.task.splitter.is_by_time_alone
        return np.asarray(
            (uniform(block.rows, params.seed, "sides") if is_by_time else block.row_places) < _FITTED_SHARE
        )

    def fitted(block: Block) -> Block:
        return block.take(is_fitted(block) & (uniform(block.rows, params.seed, "scale") < share))

    with progress.step("Choosing the loss"), quietly():
        few, sample = problem.only(in_memory(problem.blocks.map(fitted).filter(len).collect())), problem.sample
        measured = sample.take(~is_fitted(sample))
        if few is None or not len(measured):
            return False
        of_squares, of_log_link = parallel_map(partial(_tried, few, params, measured), [squares, with_log_link])
    ratio = of_squares.mean_loss(squares.criterion) / (of_log_link.mean_loss(squares.criterion) + 1e-300)
    if params.optimize in ("rmse", "r2"):
        return ratio < 1
    above_0 = of_squares.predictions.chosen.clip(min=of_log_link.predictions.chosen.min())
    of_squares = replace(of_squares, predictions=replace(of_squares.predictions, chosen=above_0))
    criterion = with_log_link.criterion
    return ratio < _CLEARLY_LESS and of_squares.mean_loss(criterion) < of_log_link.mean_loss(criterion)


def _tried(few: Problem, params: GpParams, measured: Block, target: Numbers) -> HeldOut:
    few = replace(few, target=target)
    fitter = Fitter(few, replace(params, centres=None), SIZES["quick"], few.task.budget.share(_BUDGET_SHARE))
    (fit,), X = fitter.fits(OF_CELLS[-1:]), measured.X
    link = NumberLink.starting(few, target).with_exposures(
        None if fitter.exposure is None else to_dense(X)[:, fitter.exposure]
    )
    return HeldOut.of(
        measured, link.predictions_at(link.limited(sum_of(fit.terms.values(), fitter.coordinates.apply(X)))[:, 0])
    )
