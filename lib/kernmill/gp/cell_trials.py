"""What patches show before any cell is fitted: the cells' own kernel, how they are fitted, and whether they suffice."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import generator
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_each, parallel_map
from kernmill.gp.cells import CellDesign
from kernmill.gp.learning import Batches, Draw, Learned, Objective, Parameters, ascend, thinned
from kernmill.gp.likelihood import LEAST_NOISE
from kernmill.gp.patches import Patches, draw_patches
from kernmill.gp.sizes import Growing
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.task import Budget
from kernmill.learner.terms import CentreSum
from kernmill.stages.exact import fit_exactly
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Rows, TrainingRows
from kernmill.targets.base import Target

_LEAST_WEIGHT = 0.02  # in the fine kernel, beside a number's 1
_MOST_PAIRED, _ROWS_PER_SQUARE, _CLEAR_SCORE = 64, 8, 5
_FIRST_EXPONENTS = 1.5, 5.0  # between two rows of a batch
_SCANNED_PATCHES, _CLEAR_LEAD = 8, 20  # the lead is in nats
_STEPS = 20
_TRIAL_ROWS = 250  # a trial cell's own
_CLEARLY_LESS, _AS_GOOD, _SHARE_LEFT = 0.98, 1.1, 0.2  # ratios of trial losses
_STAND_IN_ROWS = 1000
_SIZE_PRICE = 0.01  # the cells must lower log(loss) by this times log(1 + size)
_CENTRES, _ROWS_ON_CENTRES = 250, Growing(250, 4000, 16_000)


def fine_kernel(sample: Rows, learned: Learned, value_counts: Sequence[int], loss: Loss, seed: int) -> LearnedKernel:
    """A kernel to look for fine detail with. It owes nothing to the first one, which may have learned nothing.

    Its weights are even, unless the residuals of some pairs of numbers agree within the squares of a fine grid.
    """
    coordinates, residuals = learned.coordinates, sample.weights[:, None] * loss.residuals(sample.sums, sample.truth)
    plain, directions = coordinates.number_count - len(coordinates.shifts), len(coordinates.shifts)
    weights = np.concatenate([np.ones(plain), np.full(directions, _LEAST_WEIGHT), 1 / np.array(value_counts)])
    numbers = np.argsort(-learned.kernel.weights[:2, : len(coordinates.features)].sum(axis=0))[:_MOST_PAIRED]
    mixed = residuals @ generator(seed, "grids").normal(size=residuals.shape[1])
    scores = _grid_scores(sample.X[:, numbers], mixed - mixed.mean())
    if (of_numbers := (scores * (scores > _CLEAR_SCORE)).sum(axis=1)).any():
        weights *= _LEAST_WEIGHT
        weights[numbers] += (of_numbers / of_numbers.max()) ** 2
    weights *= (learned.kernel.weights[:2] > 0).any(axis=0)  # a monotone column stays out
    weights /= max(weights.sum() / 4, 1)
    return LearnedKernel(weights, weights, np.zeros(len(weights)), 1.0, coordinates.number_count)


def _grid_scores(Z: Array, residuals: Array) -> Array:
    """For each two coordinates: Σ r·r′ over the rows that share a square, in standard errors."""
    side = math.isqrt(len(Z) // _ROWS_PER_SQUARE) + 1
    bins = np.minimum(Z.T * side, side - 1).astype(np.int32, order="C")
    scores = np.zeros((len(bins), len(bins)))

    def fill(first: int) -> None:
        _score_grids(bins[first], bins[:first], residuals, np.empty((side, side, 2)), scores[first])

    parallel_each(fill, range(len(bins)))
    return np.asarray(scores + scores.T)


@jit
def _score_grids(bins: Array, others: Array, residuals: Array, sums: Array, scores: Array) -> None:
    for other in range(len(others)):
        sums[:] = 0
        for row, residual in enumerate(residuals):
            square = sums[bins[row], others[other, row]]
            square[1] += square[0] * residual
            square[0] += residual
        total = squares = 0.0
        for products in sums[:, :, 1].flat:
            total, squares = total + products, squares + products**2
        scores[other] = total / math.sqrt(squares + 1e-300)


def revised_kernel(
    patches: Patches,
    learned: Learned,
    fine: LearnedKernel,
    target: Target,
    loss: Loss,
    *,
    has_seen_all: bool,
    batch_count: int,
    batch_rows: int,
    seed: int,
    budget: Budget,
) -> LearnedKernel | None:
    """Learned on what the earlier stages leave of the patches. None if there is no reason to revise the first kernel.

    From long scales, no gradient leads to a fine pattern. So it starts from the best of a few scales.
    """
    pool = thinned(patches.rows)
    means = pool.truth - loss.residuals(pool.sums, pool.truth)
    variance = float(np.average(((pool.truth - means) ** 2).mean(axis=1), weights=pool.weights)) + 1e-12
    scanned = [
        np.flatnonzero(np.isin(pool.keys, patches.rows.keys[own[:batch_rows]]))
        for own in patches.members[:: len(patches.members) // _SCANNED_PATCHES]
    ]
    scanned = [own for own in scanned if len(own) > 1]
    if not scanned:
        return None
    distances = np.concatenate([np.abs(np.diff(pool.X[own], axis=0)).clip(max=1) for own in scanned])
    starts = [(learned.kernel, learned.noise)] + [
        (_with_exponent(kernel, distances, exponent, variance / 2), variance / 2)
        for kernel in (learned.kernel, fine)
        for exponent in _FIRST_EXPONENTS
    ]
    # The additive part is the earlier stages'. Its weights stay near 0, since their steps are factors.
    objectives = [
        Objective(pool, means, target, replace(kernel, additive_weights=0 * kernel.additive_weights + 1e-9), noise)
        for kernel, noise in starts
    ]

    def likelihood_of(objective: Objective) -> float:
        found = objective.of_batches(objective.start, [partial(np.asarray, own) for own in scanned])[0]
        return sum(part.value for part in found)

    likelihoods = np.array(list(parallel_map(likelihood_of, objectives)))
    if has_seen_all and likelihoods.max() < likelihoods[0] + _CLEAR_LEAD:
        return None
    objective = objectives[int(likelihoods.argmax())]
    batches = Batches(objective, batch_rows, generator(seed, "revising"), parts=1)

    def draws(parameters: Parameters, count: int, done: float) -> list[Draw]:
        return [batches.of_neighbours(parameters) for _ in range(count)]

    with progress.step("Learning the kernel of the cells") as advance:
        mean, error = ascend(objective, draws, batch_count, min(batch_rows / len(pool), 1), budget, advance, _STEPS)
    kernel, noise = objective.kernel_and_noise(mean)
    return kernel.joint_part().times(loss.kernel_factor(noise + LEAST_NOISE * kernel.scale, error))


def _with_exponent(kernel: LearnedKernel, distances: Array, exponent: float, scale: float) -> LearnedKernel:
    """At those distances, w and v each give half of it on average."""
    w, v = kernel.linear_weights, kernel.squared_weights
    of_w, of_v = (max(float(own.mean()), 1e-9) for own in (distances @ w, distances**2 @ v))
    return replace(kernel, linear_weights=w * exponent / 2 / of_w, squared_weights=v * exponent / 2 / of_v, scale=scale)


def _trial_losses(patches: Patches, design: CellDesign, loss: Loss) -> Array:
    """The mean loss of a row without cells, and with one around each seed, as it is left out."""

    def of_patch(members: Array) -> list[float]:
        inside, halo = np.array_split(members[: 2 * design.own_rows], 2)
        inside = np.sort(inside)  # by their keys, and so at random
        rows, own = patches.rows.take(np.append(halo, inside)), patches.rows.take(inside)
        sums = own.sums, own.sums + design.fit(rows, loss, len(own)).left_out
        return [np.average(loss.values(each, own.truth), weights=own.weights) + 1e-12 for each in sums]

    return np.asarray(patches.shares @ list(parallel_map(of_patch, patches.members)))


def cells_suffice(rows: TrainingRows, kernel: LearnedKernel, seed: int) -> bool:
    """Whether they do most of the work, and as well without a global fit. That of a few rows stands in for it."""
    trial, loss = CellDesign(kernel.joint_part(), _TRIAL_ROWS), rows.loss
    patches = draw_patches(rows, [trial.kernel], seed)
    of_constant, alone = _trial_losses(patches, trial, loss)
    if alone > _SHARE_LEFT * of_constant:
        return False
    few = rows.sample.take(np.arange(len(rows.sample))[-_STAND_IN_ROWS:])
    stand_in = CentreSum(kernel, few.as_shard(fit_exactly(kernel, few, loss, np.arange(0)).coefficients))
    without_cells, with_both = _trial_losses(patches.after([stand_in]), trial, loss)
    return bool(alone < min(_SHARE_LEFT * without_cells, _AS_GOOD * with_both))


def designed(
    first: CellDesign,
    revised: LearnedKernel | None,
    patches: Patches,
    rows: TrainingRows,
    size: float,
    most_own_rows: int,
    seed: int,
) -> CellDesign:
    """Exact cells store nearly every row, which makes `size` small models. Unless that pays, larger cells keep centres.

    The earlier stages have fitted these very rows, which hides some of what is left. So the first kernel is preferred.
    """
    if revised is None and size <= 1:
        return first
    design, (before, after) = first, _trial_losses(patches, CellDesign(first.kernel, _TRIAL_ROWS), rows.loss)
    if revised:
        of_revised = _trial_losses(patches, CellDesign(revised, _TRIAL_ROWS), rows.loss)[1]
        if of_revised < _CLEARLY_LESS * min(before, after):
            design, after = replace(first, kernel=revised), of_revised
    if size <= 1:
        return design
    if math.log(before / after) > _SIZE_PRICE * math.log1p(size):
        return replace(design, row_price=_SIZE_PRICE * after * size / (1 + size))  # the derivative of the price
    own_rows = max(min(_ROWS_ON_CENTRES.at(rows.distinct), most_own_rows), _CENTRES)
    return _on_centres([first.kernel, revised] if revised else [first.kernel], own_rows, rows, seed)


def _on_centres(kernels: Sequence[LearnedKernel], own_rows: int, rows: TrainingRows, seed: int) -> CellDesign:
    """Few centres cannot follow a kernel that suits exact cells. So each is tried on patches of a cell's size.

    These few patches can rank the kernels, but their losses cannot be compared with those of exact cells.
    """
    designs = [CellDesign(kernel, own_rows, _CENTRES) for kernel in kernels]
    if len(designs) == 1:
        return designs[0]
    patches = draw_patches(rows, kernels, seed, 2 * own_rows)
    return min(designs, key=lambda design: _trial_losses(patches, design, rows.loss)[1])
