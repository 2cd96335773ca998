"""The loss and the scale that numbers are fitted on. For a skewed label with no stated loss, small fits decide."""

from __future__ import annotations

from dataclasses import replace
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
from kernmill.gp.fit import OF_CELLS, SIZES, Fitter, with_exposures_in_labels
from kernmill.learner.held_out import HeldOut, quietly
from kernmill.learner.number_link import NumberLink
from kernmill.learner.options import GpParams
from kernmill.learner.problem import Problem, in_memory
from kernmill.learner.terms import sum_of
from kernmill.metrics.criterion import Criterion
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import Numbers

_ROOT = LabelScale(0.25)
_TWEEDIE = Criterion.of({"loss": "tweedie"})
_SKEWED_FROM = 1.0  # the third standardised moment
_TRIAL_ROWS, _FITTED_SHARE = 1400, 0.6
_BUDGET_SHARE = 0.05
_CLEARLY_LESS = 0.9  # a ratio of squared errors


def target_for(problem: Problem, params: GpParams) -> Numbers:
    target = problem.target
    assert isinstance(target, Numbers)
    rates, roots, skewness = _moments_of_rates(problem)
    is_skewed = rates.least >= 0 and skewness >= _SKEWED_FROM
    if not target.criterion.allows(np.array(rates.least)):  # a stated loss has had its rows screened
        raise InputError(
            f"a label is {rates.least:g}, which the loss of the earlier model, {params.loss}, cannot fit. "
            f"State --loss {params.loss} to find such rows, or --loss squared to fit them."
        )
    if target.criterion.has_log_link:
        return replace(target, scale=LabelScale.logarithmic(rates.mean))
    if target.criterion.quantile is not None and is_skewed:  # the root of a quantile is the quantile of the roots
        return replace(target, scale=_ROOT.standardising(roots))
    target = replace(target, scale=LabelScale().standardising(rates))
    if params.loss or not is_skewed:
        return target
    with_log_link = replace(target, scale=LabelScale.logarithmic(rates.mean), criterion=_TWEEDIE)
    if _squares_do_better(target, with_log_link, problem, params):
        return target
    progress.note("The label is skewed and never negative, so the loss is tweedie. See --loss.")
    return with_log_link


def _moments_of_rates(problem: Problem) -> tuple[Moments, Moments, float]:
    """Also those of their roots, and their skewness."""
    assert problem.summary.numbers
    centre, unit = problem.summary.numbers.mean, problem.summary.numbers.deviation

    def of_block(block: Block) -> tuple[Moments, Moments, float]:
        rates, weights = block.labels.rates, block.labels.exposed(block.row_weights)
        cubes = float(weights @ ((rates - centre) / unit) ** 3)
        return Moments.of(rates, weights), Moments.of(_ROOT.roots(rates), weights), cubes

    parts = with_exposures_in_labels(problem).blocks.map(of_block)
    rates, roots, cubes = parts.total(lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1]), a[2] + b[2]))
    mean, deviation = (rates.mean - centre) / unit, rates.deviation / unit
    return rates, roots, (cubes / rates.weight - 3 * mean * deviation**2 - mean**3) / (deviation**3 or 1)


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
    return ratio < _CLEARLY_LESS and of_squares.mean_loss(_TWEEDIE) < of_log_link.mean_loss(_TWEEDIE)


def _tried(few: Problem, params: GpParams, measured: Block, target: Numbers) -> HeldOut:
    few = replace(few, target=target)
    fitter = Fitter(few, replace(params, centres=None), SIZES["quick"], few.task.budget.share(_BUDGET_SHARE))
    (fit,), X = fitter.fits(OF_CELLS[-1:]), measured.X
    link = NumberLink.starting(few, target).with_exposures(
        None if fitter.exposure is None else to_dense(X)[:, fitter.exposure]
    )
    return HeldOut.of(measured, link.predictions_at(sum_of(fit.terms.values(), fitter.coordinates.apply(X))[:, 0]))
