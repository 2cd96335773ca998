"""`sml-ridge`: row weights α = (K + λI)⁻¹(Y − prior), learned in random blocks and averaged as in KMDR.

A block of a share q of the rows is solved with the penalty q·λ, around its own label frequencies, and counts by
its weight. It then has α only for the labels that it holds, so new labels leave old blocks as they are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np
from scipy.linalg import blas

from kernmill.core import lapack
from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import InputError
from kernmill.core.hashing import balanced_groups, uniform
from kernmill.core.partitions import Partitions
from kernmill.core.shuffle import Addressed, to_targets
from kernmill.core.threads import stop_if_abandoned
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import normalised, select_columns, to_csr
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.data.summary import Summary
from kernmill.kernels import operator
from kernmill.kernels.operator import KernelExpansion, Sums
from kernmill.kernels.radial import Rbf
from kernmill.learner.splitter import Splitter
from kernmill.metrics.label_sets import average_precision
from kernmill.sml.options import SIZES, Sizes
from kernmill.sml.rows import ModelBlock
from kernmill.sml.rule import MANY_LABELS, Ridge, SmlRule
from kernmill.sml.scoring import queries_per_batch, summed
from kernmill.sml.tuning import calibration_rows, fit_calibration, held_out_trial, query_count

_START_PENALTY = 0.3
_SMALLEST_PENALTY = 1e-3  # stays clear of float32 rounding in K
_FLOAT32_GAMMA_UP_TO = 32  # that rounding grows with gamma
_TUNED_LABELS = 1000
_BAND = 256


@dataclass(frozen=True)
class _Solution:
    """With G = (K + λI)⁻¹, a row's residual is λ·α when it is fitted, and α / G_ii when it is left out."""

    part: ModelBlock  # with α itself, not yet weighted
    diagonal: Array  # of G
    penalties: Array

    def _alpha(self, rows: Array | slice) -> Array:
        assert self.part.coefficients is not None
        return self.part.by_label(self.part.coefficients[rows])

    def residuals(self) -> Array:
        """Of each row when it is left out."""
        return self._alpha(slice(None)) / self.diagonal[:, None]

    def left_out(self, rows: Array) -> Array:
        """How leaving each of these rows out changes its own fitted values."""
        return self._alpha(rows) * (self.penalties[rows] - 1 / self.diagonal[rows])[:, None]

    def weighted(self) -> ModelBlock:
        assert self.part.coefficients is not None
        return ModelBlock(self.part.block, _weighted(self.part.block, self.part.coefficients))


def _solve(block: Block, gamma: float, penalty: float, left_out: Array | None = None) -> _Solution:
    """`left_out` masks the rows that may be left out, if not all. With few labels, only those then need G."""
    stop_if_abandoned()
    kernel, weights = Rbf(gamma, unit_rows=True), block.row_weights
    penalties = max(penalty, _SMALLEST_PENALTY) / weights
    precision = np.float32 if gamma <= _FLOAT32_GAMMA_UP_TO else np.float64
    matrix = operator.gram(kernel, block.X, precision).matrix().astype(np.float64, copy=False)
    matrix[np.diag_indices(len(block))] += penalties
    root = matrix.T  # in the end, G = rootᵀ·root
    if not lapack.cholesky(root):
        raise InputError("a ridge block cannot be solved, because some row weights are huge. Scale them to near 1.")
    stop_if_abandoned()
    if left_out is not None and _has_few_labels(block):
        factor, diagonal = lapack.Factor.of_lower(root), np.full(len(block), np.nan)
        diagonal[left_out] = factor.inverse_diagonal(np.flatnonzero(left_out))
        return _Solution(ModelBlock(block, factor.solve(_centred_truth(block))), diagonal, penalties)
    lapack.invert_triangle(root)
    diagonal = np.einsum("ij,ij->j", root, root)
    stop_if_abandoned()
    return _Solution(ModelBlock(block, _coefficients(block, root)), diagonal, penalties)


def _has_few_labels(block: Block) -> bool:
    return len(block.labels.names) <= len(block) / 8


def _centred_truth(block: Block) -> Array:
    truth = block.labels.matrix().toarray()
    return np.asarray(truth - np.average(truth, axis=0, weights=block.row_weights))


def _coefficients(block: Block, root: Array) -> Array:
    """α = G·(Y − prior). With many labels Y stays sparse: α = M·Y, where M = G·(I − 1·wᵀ / Σw)."""
    labels, weights = block.labels, block.row_weights
    if _has_few_labels(block):
        return np.asarray(root.T @ (root @ _centred_truth(block)))
    lapack.square_triangle(root)
    upper = root.T
    for first in range(0, len(block), _BAND):  # in place, and a band at a time
        band = slice(first, first + _BAND)
        upper[band, : band.stop] += np.tril(upper[: band.stop, band].T, first - 1)
    M = blas.dger(-1 / weights.sum(), weights, upper.sum(axis=1), a=upper.T, overwrite_a=True).T
    return np.asarray(M if len(labels.names) > len(block) else M @ labels.matrix())


def _weighted(block: Block, per_row: Array) -> Array:
    return np.multiply(per_row, block.row_weights.sum(), out=np.empty(per_row.shape, np.float32), casting="same_kind")


def solved(block: Block, ridge: Ridge, model_rows: int) -> ModelBlock:
    return _solve(block, ridge.gamma, ridge.penalty * len(block) / model_rows, np.zeros(len(block), bool)).weighted()


def block_rows(labels: int, sizes: Sizes) -> int:
    """A row keeps a weight for each of its block's labels or rows, so many labels get smaller blocks."""
    return sizes.block_rows if labels <= MANY_LABELS else sizes.block_rows // 2


def in_random_blocks(rows: Partitions[Block], summary: Summary, seed: int, sizes: Sizes = SIZES) -> Partitions[Block]:
    """The rows dealt into equal blocks. They keep their numbers, by which a window knows the oldest."""
    count, positions = math.ceil(summary.rows / block_rows(len(summary.counts), sizes)), summary.first_positions()
    sources = summary.block_numbers()

    def address(block: Block) -> Addressed[Block]:
        first_row = int(block.rows[0])
        targets = balanced_groups(positions[first_row] + np.arange(len(block)), count, seed, "blocks")
        return Addressed(sources[first_row], block, targets)

    def join(group: tuple[int, list[Block]]) -> Block:
        block = Block.concatenate(group[1])
        return replace(block, labels=block.labels.without_unused())

    pieces = to_targets(rows.map(address), len(sources), count)
    return pieces.group(count).map(join)


def _start_gamma(sample: Block) -> float:
    return float(f"{2 / ColumnStats.of(sample).mean_squared_distance:.3g}")


def _with_commonest_labels(sample: Block) -> Block:
    """Tuning holds rows × labels, and learns little from the rarest."""
    labels = sample.labels
    if len(labels.names) <= _TUNED_LABELS:
        return sample
    counts = np.bincount(labels.codes, minlength=len(labels.names))
    kept = np.sort(np.lexsort((np.array(labels.names), -counts))[:_TUNED_LABELS])
    matrix = to_csr(select_columns(labels.matrix(), kept))
    return replace(sample, labels=Labels.ragged([labels.names[code] for code in kept], matrix.indices, matrix.indptr))


def choose_scaling(engine: Partitions[Block], sample: Block) -> str:
    """By leave-one-out average precision at the starting gamma and penalty."""
    stats, sample = ColumnStats.of(sample), _with_commonest_labels(sample)
    names = [name for name in stats.sensible_scalings() if name != "maxabs"]

    def precision(name: str) -> float:
        rows = sample.with_features(normalised(Scaling.of(name, stats, centred=True).apply(sample.X), "l2"))
        residuals, truth = _solve(rows, _start_gamma(rows), _START_PENALTY).residuals(), rows.labels.matrix()
        return round(average_precision(truth.toarray() - residuals, truth), 5)

    if len(names) == 1:
        return names[0]
    precisions = engine.spread(names).map(precision).collect("Choosing a scaling")
    return names[int(np.argmax(precisions))]


def choose_ridge(engine: Partitions[Block], sample: Block) -> tuple[float, float]:
    """Gamma and penalty, by climbing on the leave-one-out squared error in steps of 2 and 3."""
    gamma, sample = _start_gamma(sample), _with_commonest_labels(sample)

    def error(step: tuple[int, int]) -> float:
        residual = _solve(sample, gamma * 2.0 ** step[0], _START_PENALTY * 3.0 ** step[1]).residuals()
        return float(f"{sample.row_weights @ (residual**2).sum(axis=1):.5g}")

    def untried_around(gamma_step: int, penalty_step: int) -> list[tuple[int, int]]:
        around = [(gamma_step + a, penalty_step + b) for a, b in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))]
        return [(a, b) for a, b in around if (a, b) not in errors and abs(a) <= 6 and abs(b) <= 4]

    best, errors = (0, 0), dict[tuple[int, int], float]()
    while steps := untried_around(*best):
        errors |= zip(steps, engine.spread(steps).map(error).collect("Choosing the ridge's parameters"), strict=True)
        best = min(errors, key=errors.__getitem__)
    return gamma * 2.0 ** best[0], _START_PENALTY * 3.0 ** best[1]


def fit_blocks(
    rows: Partitions[Block], summary: Summary, rule: SmlRule, splitter: Splitter, seed: int, sizes: Sizes
) -> tuple[Partitions[ModelBlock], Array]:
    """The solved blocks, and the calibration from the leave-one-out scores of a sample of the rows.

    Leave-one-out is optimistic for rows with copies, groups or times. Those are calibrated on a further fit.
    """
    vocabulary, ridge, count = rule.vocabulary, rule.ridge, summary.rows
    assert ridge is not None
    wanted = query_count(count, calibration_rows(rule), rule.outputs)
    blocks = in_random_blocks(rows, summary, seed, sizes)
    if trial := held_out_trial(rows, count, wanted, splitter, seed):
        parts = blocks.map(partial(solved, ridge=ridge, model_rows=count)).cache("Solving ridge blocks")
        rest = trial.rows.map(Summary.of).total(Summary.merge)
        further = in_random_blocks(trial.rows, rest, seed, sizes).map(
            partial(solved, ridge=ridge, model_rows=rest.rows)
        )
        return parts, _calibrate(further.cache(), rule.with_totals(rest), trial.queries, None)

    def solve(block: Block) -> tuple[ModelBlock, Block, Array]:
        """Also the block's sampled rows, and how leaving each out changes its own sum for every label."""
        sampled = uniform(block.rows, seed, "calibration") < wanted / count
        solution = _solve(block, ridge.gamma, ridge.penalty * len(block) / count, sampled)
        corrections = np.zeros((sampled.sum(), len(vocabulary)), np.float32)
        corrections[:, vocabulary.places(block.labels.names)] = _weighted(block, solution.left_out(sampled))
        return solution.weighted(), block.take(sampled), corrections

    results = blocks.map(solve).cache("Solving ridge blocks")
    parts = results.map(itemgetter(0))
    samples, corrections = zip(*results.map(itemgetter(1, 2)).collect(), strict=True)
    order = np.argsort(np.concatenate([sample.rows for sample in samples]))
    return parts, _calibrate(parts, rule, Block.concatenate(samples), np.concatenate(corrections)[order])


def _calibrate(parts: Partitions[ModelBlock], rule: SmlRule, queries: Block, corrections: Array | None) -> Array:
    def sums_of(batch: Block, part: ModelBlock) -> list[Sums]:
        similarity, learned = rule.expansions([part])
        assert isinstance(similarity, KernelExpansion)
        return [similarity.sums(batch.X, positions_in(part.block.rows, batch.rows)), learned.sums(batch.X)]

    evidence: list[list[Array]] = []
    for batch in queries.pieces(queries_per_batch(rule.outputs)):
        similarities, learned = summed(parts, partial(sums_of, batch), None if evidence else "Calibrating")
        if corrections is not None:
            learned.values[:] += corrections[positions_in(queries.rows, batch.rows)] / rule.total_weight
        evidence.append(rule.evidence([similarities, learned]))
    return fit_calibration(evidence, rule, queries)
