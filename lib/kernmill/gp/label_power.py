"""Whether a skewed label is fitted as it is, or by its root. Held-out errors in its own units decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.summary import Moments
from kernmill.gp.fit import OF_CELLS, SIZES, Fitter
from kernmill.learner.held_out import quietly
from kernmill.learner.number_link import NumberLink
from kernmill.learner.options import GpParams
from kernmill.learner.problem import Problem, in_memory
from kernmill.learner.terms import sum_of
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import Numbers

ROOT = 0.25
_SKEWED_FROM = 1.0  # the third standardised moment
_TRIAL_ROWS, _FITTED_SHARE = 1400, 0.6
_BUDGET_SHARE = 0.05


def scales_to_try(problem: Problem) -> list[Numbers]:
    """The target as it is, and for a skewed label also on the scale of its root. A start decides for itself."""
    moments, target = problem.summary.numbers, problem.target
    assert moments is not None and isinstance(target, Numbers)
    scale = LabelScale(ROOT, origin=min(moments.least, 0.0))

    def of_block(block: Block) -> tuple[float, Moments]:
        cubes = float(block.row_weights @ target.truth(block.labels)[:, 0] ** 3)
        return cubes, Moments.of(scale.roots(block.labels.row_numbers), block.row_weights)

    cubes, roots = problem.blocks.map(of_block).total(lambda left, right: (left[0] + right[0], left[1].merge(right[1])))
    start = problem.task.start
    if start.details.get("label_power", 1) == 1 if start else cubes / moments.weight < _SKEWED_FROM:
        return [target]
    return [target, replace(target, scale=scale.standardising(roots))]


def best_in_small_fits(targets: Sequence[Numbers], problem: Problem, params: GpParams) -> Numbers:
    """The driver gathers their rows, beside the tuning sample."""
    share = _TRIAL_ROWS / (_FITTED_SHARE * problem.rows)

    def is_fitted(block: Block) -> Array:
        """The scale is a matter of the rows' own period, so a time does not divide them."""
        is_by_time = problem.task.splitter.is_by_time_alone
        return np.asarray(
            (uniform(block.rows, params.seed, "sides") if is_by_time else block.row_places) < _FITTED_SHARE
        )

    def fitted(block: Block) -> Block:
        return block.take(is_fitted(block) & (uniform(block.rows, params.seed, "scale") < share))

    with progress.step("Choosing the label's scale"), quietly():
        few, sample = problem.only(in_memory(problem.blocks.map(fitted).filter(len).collect())), problem.sample
        measured = sample.take(~is_fitted(sample))
        if few is None or not len(measured):
            return targets[0]
        errors = list(parallel_map(partial(_trial_error, problem, params, few, measured), targets))
    return targets[int(np.argmin(errors))]


def _trial_error(problem: Problem, params: GpParams, few: Problem, measured: Block, target: Numbers) -> float:
    few = replace(few, target=target)
    fitter = Fitter(few, replace(params, centres=None), SIZES["quick"], problem.task.budget.share(_BUDGET_SHARE))
    (fit,), rows = fitter.fits(OF_CELLS[-1:]), fitter.measured
    link = NumberLink.starting(problem, target).with_line(
        fit.left_out[:, 0], rows.block.labels.row_numbers, rows.weights
    )
    sums = sum_of(fit.terms.values(), fitter.coordinates.apply(measured.X))[:, 0]
    errors = measured.labels.row_numbers - link.numbers(sums)
    return float(np.average(np.abs(errors) ** params.error_power, weights=measured.row_weights))
