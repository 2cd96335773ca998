"""The exact fit of a few thousand rows: all of a small table, or one cell of a large one.

It minimises Σ weight · loss(offset + K·α) + αᵀKα / 2 by Newton's method (Rasmussen and Williams 2006, 3.4). The first
steps are solved roughly, by conjugate gradients. Only the last ones take a factorisation, which the left-out sums need.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmill.core import lapack, progress
from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit, summing, vectorised
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import CentreSum
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Fit, Rows, TrainingRows

_ROUGH_TOL, _NEWTON_TOL = 0.1, 0.02  # of the objective, gained by the last rough step and by the last of all
_MOST_PRODUCTS, _RESIDUAL_SHARE = 16, 0.1  # that end a rough step; so many take under half of a factorisation's time
_FARTHEST_AIM = 4.0  # logits; a row that is sure and wrong has hardly any curvature, and would aim far beyond
_STEP_LENGTHS = np.array([0, 1 / 64, 1 / 16, 1 / 4, 0.5, 0.7, 1, 1.4, 2, 3])
_QUADRATIC_LENGTHS = np.arange(2.0)
_BISECTIONS = 8


@dataclass(frozen=True)
class ExactFit:
    coefficients: Array  # α
    left_out: Array  # for each measured row, K·α as it would be without that row


@dataclass(frozen=True)
class Pulls:
    """An earlier stage left measured rows out in folds. Their labels are still in the offsets of their neighbours."""

    of_folds: Array  # rows × folds × outputs: what each fold added to the offsets
    folds: Array  # of each measured row, or −1 for one that is in none


def exact_stage(kernel: LearnedKernel, rows: TrainingRows, earlier: Fit) -> Fit:
    """For a table whose rows are all measured."""
    measured = rows.measured
    with progress.step("Fitting all the rows"):
        fit = fit_exactly(kernel, measured, rows.loss, np.arange(len(measured)))
    term = CentreSum(kernel, measured.as_shard(fit.coefficients))
    return Fit({"centres": term}, fit.left_out, details={"model_rows": len(measured)})


def fit_exactly(
    kernel: LearnedKernel, rows: Rows, loss: Loss, measured: Array, idle_share: float = 0.0, pulls: Pulls | None = None
) -> ExactFit:
    """The surest rows keep an α of 0 for as long as they have only `idle_share` of all the residuals."""
    gram, truth, weights = _gram(kernel, rows.X), rows.truth, rows.weights
    lengths, farthest = (_QUADRATIC_LENGTHS, np.inf) if loss.is_quadratic else (_STEP_LENGTHS, _FARTHEST_AIM)
    coefficients, sums, totals = np.zeros((3, *truth.shape))
    totals[:] = rows.sums  # the earlier stages' sums, and this fit's as they grow
    active, roots, right = np.empty(len(rows), np.uint32), np.empty(len(rows), np.float32), np.empty(truth.shape)
    buffer, aim = np.empty(len(rows) ** 2, np.float32), np.empty((gram.shape[1], truth.shape[1]), np.float32)
    repeated_truth = np.concatenate([truth] * len(lengths))
    tried, scratch = np.empty(repeated_truth.shape), np.empty((2, _MOST_PRODUCTS + 2, len(rows)), np.float32)
    rough_steps, is_far = loss.newton_steps - 1, True

    # Cells are fitted side by side, so a step makes few calls that hold Python's lock.
    for step in range(rough_steps + loss.newton_steps):
        stop_if_abandoned()
        is_rough = step < rough_steps and is_far
        residuals, curvatures = loss.residuals(totals, truth), loss.curvatures(totals, truth)

        # With W the curvatures and B = I + √W·K·√W, the step leads to α = √W·B⁻¹·(√W·sums + residuals / √W).
        count = _newton_system(residuals, curvatures, weights, sums, idle_share, farthest, active, roots, right)
        matrix = buffer[: count**2].reshape(count, count)
        _fill_scaled(gram, active, roots, matrix)
        if is_rough:
            _solve_roughly(matrix, active, roots, coefficients, right, scratch)
        else:
            factor = lapack.Factor(matrix)
            right[:count] = factor.solve(right[:count])
        _fill_aim(active, roots, right[:count], aim)
        aimed_sums = gram.dot(aim)

        # Where the labels are sure, Newton's steps fall short, and a longer one saves several factorisations.
        _fill_tried(totals, sums, aimed_sums, lengths, tried)
        losses = loss.values(tried, repeated_truth)
        gain = _take_best_step(losses, weights, lengths, aim, aimed_sums, coefficients, sums, totals)
        if not is_rough and gain < _NEWTON_TOL:
            break
        is_far = is_rough and gain > _ROUGH_TOL

    # Without row i, its sum would be less by αᵢ·(1 / B⁻¹ᵢᵢ − 1) / Wᵢ.
    is_measured = np.zeros(len(rows), bool)
    is_measured[measured] = True
    places = is_measured[active[:count]].nonzero()[0]
    remove_own_pulls = partial(_remove_own_pulls, places, factor.inverse_diagonal(places), active, roots)
    remove_own_pulls(coefficients, sums)
    if pulls is None:
        return ExactFit(coefficients, sums[measured])

    # Without a fold's pulls on the offsets, α would be more by √W·B⁻¹·√W·pulls, to first order.
    shifts = pulls.of_folds.reshape(len(rows), -1)
    changes = np.empty((len(aim), shifts.shape[1]), np.float32)
    _fill_aim(active, roots, factor.solve(roots[:count, None] * shifts[active[:count]]), changes)
    responses = gram.dot(changes).astype(np.float64)
    remove_own_pulls(changes.astype(np.float64), responses)
    of_own_fold = responses.reshape(pulls.of_folds.shape)[measured, pulls.folds] * (pulls.folds >= 0)[:, None]
    return ExactFit(coefficients, sums[measured] + of_own_fold)


def _gram(kernel: LearnedKernel, X: Array) -> Array:
    """It may have padding after its columns."""
    joint, additive = operator.values_by_part(kernel, X)
    return (np.add(joint, additive, out=joint) if len(additive) else joint)[: len(X)]


@inlined
def _least_pull(pulls: Array, idle_share: float) -> float:
    """The smaller ones have together at most this share of the total. It is found by bisection of the logarithm."""
    total = 0.0
    for pull in pulls:
        total += pull
    allowed = idle_share * total
    low, high = allowed / len(pulls), total
    for _ in range(_BISECTIONS if allowed else 0):
        middle, below = np.sqrt(low * high), 0.0
        for pull in pulls:
            below += pull if pull < middle else 0.0
        low, high = (middle, high) if below <= allowed else (low, middle)
    return low


@jit
def _newton_system(
    residuals: Array,
    curvatures: Array,
    weights: Array,
    sums: Array,
    idle_share: float,
    farthest_aim: float,
    active: Array,
    roots: Array,
    right: Array,
) -> int:
    """Lists the rows that pull, with their √W and their right sides, and returns their count."""
    pulls = roots  # which the loop below overwrites behind itself
    for row, weight in enumerate(weights):
        pulls[row] = 0
        for residual in residuals[row]:
            pulls[row] += weight * abs(residual)
    count, least_pull = 0, _least_pull(pulls, idle_share)
    for row, weight in enumerate(weights):
        if pulls[row] >= least_pull:
            active[count], roots[count] = row, np.sqrt(max(weight * curvatures[row, 0], pulls[row] / farthest_aim))
            for output in range(sums.shape[1]):
                right[count, output] = roots[count] * sums[row, output] + weight * residuals[row, output] / roots[count]
            count += 1
    return count


@vectorised
def _fill_scaled(gram: Array, active: Array, roots: Array, matrix: Array) -> None:
    for row in range(len(matrix)):
        values, root = gram[active[row]], roots[row]
        for column in range(len(matrix)):
            matrix[row, column] = values[active[column]] * root * roots[column]
        matrix[row, row] += 1


@inlined
def _multiply(matrix: Array, vector: Array, product: Array) -> None:
    """The matrix is symmetric, so only its lower half is read."""
    for row in range(len(matrix)):
        values, own, total = matrix[row], vector[row], np.float32(0)
        for column in range(row):
            total += values[column] * vector[column]
            product[column] += values[column] * own
        product[row] = total + values[row] * own


@inlined
def _dot(left: Array, right: Array, size: int) -> float:
    total = 0.0
    for row in range(size):
        total += left[row] * right[row]
    return total


@summing
def _solve_roughly(
    matrix: Array, active: Array, roots: Array, coefficients: Array, right: Array, scratch: Array
) -> None:
    """Replaces each right side by its solution. Conjugate gradients start at α / √W, and are scaled by the diagonal.

    A direction is made conjugate to all the earlier ones. With only the last, rounding would grow a thousandfold.
    """
    size, residuals, directions, products = len(matrix), scratch[0, -1], scratch[0], scratch[1]
    for output in range(right.shape[1]):
        for row in range(size):
            residuals[row], directions[0, row] = right[row, output], coefficients[active[row], output] / roots[row]
            right[row, output] = 0
        first = 0.0
        for done in range(_MOST_PRODUCTS):
            direction, product, following = directions[done], products[done], directions[done + 1]
            _multiply(matrix, direction, product)
            curvature = _dot(direction, product, size) if done else 1.0  # the first product is that of the start
            length = _dot(direction, residuals, size) / curvature if done else 1.0
            for row in range(size):
                right[row, output] += length * direction[row]
                residuals[row] -= length * product[row]
                product[row] /= curvature
                following[row] = residuals[row] / matrix[row, row]
            square = _dot(following, residuals, size)
            first = first if done else square
            if square <= _RESIDUAL_SHARE**2 * first:
                break
            for earlier in range(1, done + 1):
                share = np.float32(_dot(following, products[earlier], size))
                for row in range(size):
                    following[row] -= share * directions[earlier, row]


@jit
def _fill_aim(active: Array, roots: Array, solved: Array, aim: Array) -> None:
    aim[:] = 0
    for place, output in np.ndindex(solved.shape):
        aim[active[place], output] = roots[place] * solved[place, output]


@jit
def _fill_tried(totals: Array, sums: Array, aimed_sums: Array, lengths: Array, tried: Array) -> None:
    """The totals after each multiple of the step, one under the other."""
    for number, length in enumerate(lengths):
        own = tried[number * len(sums) :]
        for at in np.ndindex(sums.shape):
            own[at] = totals[at] + length * (aimed_sums[at] - sums[at])


@jit
def _take_best_step(
    losses: Array,
    weights: Array,
    lengths: Array,
    aim: Array,
    aimed_sums: Array,
    coefficients: Array,
    sums: Array,
    totals: Array,
) -> float:
    """Moves the last three. Returns the share of the objective that it gains over no step, or over Newton's own."""
    linear = square = penalty = 0.0  # αᵀKα / 2 is a parabola in the step's length
    for at in np.ndindex(sums.shape):
        step, change = aim[at] - coefficients[at], aimed_sums[at] - sums[at]
        penalty += coefficients[at] * sums[at] / 2
        linear += (coefficients[at] * change + step * sums[at]) / 2
        square += step * change / 2
    first, least, best = 0.0, np.inf, 1.0
    for number, length in enumerate(lengths):
        objective = penalty + length * (linear + length * square)
        for row, weight in enumerate(weights):
            objective += weight * losses[number * len(weights) + row]
        if length == 0 or length == 1:
            first = max(first, objective)
        if length and objective < least:
            least, best = objective, length
    for at in np.ndindex(sums.shape):
        change = best * (aimed_sums[at] - sums[at])
        coefficients[at] += best * (aim[at] - coefficients[at])
        sums[at], totals[at] = sums[at] + change, totals[at] + change
    return (first - least) / least


@jit
def _remove_own_pulls(
    places: Array, inverse_diagonal: Array, active: Array, roots: Array, coefficients: Array, sums: Array
) -> None:
    for number, place in enumerate(places):
        influence = (1 / inverse_diagonal[number] - 1) / roots[place] ** 2
        for output in range(sums.shape[1]):
            sums[active[place], output] -= influence * coefficients[active[place], output]
