"""Patches: all the rows near each of a few seeds. A uniform sample of a large table is too sparse for fine detail."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, largest
from kernmill.core.hashing import generator
from kernmill.core.partitions import LocalPartitions
from kernmill.core.threads import parallel_map, spans
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import Term
from kernmill.stages.stage import Rows, TrainingRows

_PATCH_ROWS, _SEEDS, _VALUES = 1000, (8, 32), 6_000_000  # wide rows get fewer seeds, as do larger patches
_TASK_ROWS = 8192


@dataclass(frozen=True)
class Patches:
    rows: Rows  # distinct ones
    members: list[Array]  # of each patch, the nearest to its seed first
    shares: Array  # of the table that each patch stands for

    def after(self, terms: Iterable[Term]) -> Patches:
        return replace(self, rows=self.rows.after(terms))


def draw_patches(rows: TrainingRows, kernels: Sequence[LearnedKernel], seed: int, size: int = _PATCH_ROWS) -> Patches:
    """In one pass. The kernels take turns to say what is near. Rows with large residuals get more of the seeds."""
    sample = rows.sample
    data = LocalPartitions([sample]) if rows.is_all_sampled else rows.data
    surprises = (rows.loss.residuals(sample.sums, sample.truth) ** 2).sum(axis=1)
    chances = sample.weights * (surprises + surprises.mean() + 1e-300)
    count = int(np.clip(_VALUES / _PATCH_ROWS / (sample.X.shape[1] + 2 * sample.truth.shape[1]), *_SEEDS))
    count = max(count * _PATCH_ROWS // size, len(kernels))
    drawn = generator(seed, "patches").choice(len(sample), count, p=chances / chances.sum())
    seeds = list(zip(kernels, np.array_split(sample.X[drawn], len(kernels)), strict=True))

    def similarities(X: Array) -> Array:
        def of_span(span: slice) -> Array:
            return np.vstack([operator.values(kernel, own, X[span]) for kernel, own in seeds])

        return np.hstack([np.empty((count, 0), np.float32), *parallel_map(of_span, spans(len(X), _TASK_ROWS))])

    def nearest(parts: list[Rows]) -> tuple[Rows, list[Array]]:
        pool = Rows.stacked(parts).merged()
        members = list(parallel_map(lambda own: largest(own, size), list(similarities(pool.X))))
        kept = np.unique(np.concatenate(members))
        return pool.take(kept), [np.searchsorted(kept, own) for own in members]

    def joined(left: list[Rows], right: list[Rows]) -> list[Rows]:
        is_small = sum(map(len, left + right)) <= 2 * count * size
        return left + right if is_small else [nearest(left + right)[0]]

    # The sample shows how similar a row must be, so that few others are gathered.
    rank = min(math.ceil(1.2 * size * len(sample) / rows.distinct) + 4, len(sample))
    bounds = np.partition(similarities(sample.X), -rank, axis=1)[:, -rank, None]
    near = data.map(lambda part: [part.take(np.flatnonzero((similarities(part.X) >= bounds).any(axis=0)))])
    shares = sample.weights[drawn] / chances[drawn]
    return Patches(*nearest(near.total(joined)), shares / shares.sum())
