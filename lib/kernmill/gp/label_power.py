"""Whether a skewed label is fitted as it is, or by its root. Two small fits decide, by their held-out errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.data.blocks import Block
from kernmill.data.moments import Moments
from kernmill.gp.fit import OF_CELLS, Fitter
from kernmill.gp.options import GpParams
from kernmill.gp.sizes import SIZES
from kernmill.learner.held_out import quietly
from kernmill.learner.number_link import NumberLink
from kernmill.learner.problem import Problem
from kernmill.learner.splitter import sides
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import NO_LABELS, Numbers

ROOT = 0.25
_SKEWED_FROM = 1.0  # the third standardised moment
_TRIAL_ROWS, _FITTED_SHARE = 1400, 0.6
_BUDGET_SHARE = 0.05


def with_best_scale(problem: Problem, params: GpParams) -> Problem:
    moments = problem.summary.numbers
    assert moments is not None
    if _skewness(problem, moments) < _SKEWED_FROM:
        return problem
    scale = LabelScale(ROOT, origin=min(moments.least, 0.0))
    roots = problem.blocks.map(lambda block: Moments.of(scale.roots(block.labels.row_numbers), block.row_weights))
    rooted = replace(problem, target=Numbers(NO_LABELS, scale=scale.standardising(roots.total(Moments.merge))))
    with progress.step("Choosing the label's scale"), quietly():
        return min((problem, rooted), key=lambda own: _trial_error(own, params))


def _skewness(problem: Problem, moments: Moments) -> float:
    def cubes(block: Block) -> float:
        return float(block.row_weights @ problem.target.truth(block.labels)[:, 0] ** 3)

    return problem.blocks.map(cubes).total(np.add) / moments.weight


def _trial_error(problem: Problem, params: GpParams) -> float:
    """In the label's own units."""
    by_time, share = problem.holdout.by_time, _TRIAL_ROWS / (_FITTED_SHARE * problem.rows)

    def is_fitted(block: Block) -> Array:
        return sides(block, _FITTED_SHARE, 1, by_time)[0] & (uniform(block.rows, params.seed, "scale") < share)

    few, sample = problem.only(is_fitted), problem.sample
    measured = sample.take(sides(sample, _FITTED_SHARE, 1, by_time)[1])
    if few is None or not len(measured):
        return 0.0
    fitter = Fitter(few, replace(params, centres=None), SIZES["quick"], problem.task.budget.share(_BUDGET_SHARE))
    (fit,), rows = fitter.fits(OF_CELLS[-1:]), fitter.measured
    link = NumberLink.starting(problem).with_line(fit.left_out[:, 0], rows.block.labels.row_numbers, rows.weights)
    Z = fitter.coordinates.apply(measured.X)
    errors = measured.labels.row_numbers - link.numbers(
        np.sum([term.values(Z)[:, 0] for term in fit.terms.values()], axis=0)
    )
    return float(np.average(np.abs(errors) ** params.error_power, weights=measured.row_weights))
