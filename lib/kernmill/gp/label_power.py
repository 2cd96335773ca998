"""Whether a skewed label is fitted as it is, or by its root. Held-out errors in its own units decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.data.blocks import Block
from kernmill.data.summary import Moments
from kernmill.gp.fit import OF_CELLS, SIZES, Fitter
from kernmill.learner.held_out import quietly
from kernmill.learner.number_link import NumberLink
from kernmill.learner.options import GpParams
from kernmill.learner.problem import Problem
from kernmill.learner.terms import sum_of
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import Numbers

ROOT = 0.25
_SKEWED_FROM = 1.0  # the third standardised moment
_TRIAL_ROWS, _FITTED_SHARE = 1400, 0.6
_BUDGET_SHARE = 0.05


def scales_to_try(problem: Problem) -> list[Numbers]:
    """The target as it is, and for a skewed label also on the scale of its root."""
    moments, target = problem.summary.numbers, problem.target
    assert moments is not None and isinstance(target, Numbers)
    if _skewness(problem, moments) < _SKEWED_FROM:
        return [target]
    scale = LabelScale(ROOT, origin=min(moments.least, 0.0))
    roots = problem.blocks.map(lambda block: Moments.of(scale.roots(block.labels.row_numbers), block.row_weights))
    return [target, replace(target, scale=scale.standardising(roots.total(Moments.merge)))]


def best_in_small_fits(targets: Sequence[Numbers], problem: Problem, params: GpParams) -> Numbers:
    with progress.step("Choosing the label's scale"), quietly():
        return min(targets, key=lambda target: _trial_error(replace(problem, target=target), params))


def _skewness(problem: Problem, moments: Moments) -> float:
    target = problem.target

    def cubes(block: Block) -> float:
        return float(block.row_weights @ target.truth(block.labels)[:, 0] ** 3)

    return problem.blocks.map(cubes).total(np.add) / moments.weight


def _trial_error(problem: Problem, params: GpParams) -> float:
    share = _TRIAL_ROWS / (_FITTED_SHARE * problem.rows)

    def is_fitted(block: Block) -> Array:
        return (block.row_places < _FITTED_SHARE) & (uniform(block.rows, params.seed, "scale") < share)

    few, sample = problem.only(is_fitted), problem.sample
    measured = sample.take(sample.row_places >= _FITTED_SHARE)
    if few is None or not len(measured):
        return 0.0
    fitter = Fitter(few, replace(params, centres=None), SIZES["quick"], problem.task.budget.share(_BUDGET_SHARE))
    (fit,), rows = fitter.fits(OF_CELLS[-1:]), fitter.measured
    link = NumberLink.starting(problem, problem.target).with_line(
        fit.left_out[:, 0], rows.block.labels.row_numbers, rows.weights
    )
    sums = sum_of(fit.terms.values(), fitter.coordinates.apply(measured.X))[:, 0]
    errors = measured.labels.row_numbers - link.numbers(sums)
    return float(np.average(np.abs(errors) ** params.error_power, weights=measured.row_weights))
