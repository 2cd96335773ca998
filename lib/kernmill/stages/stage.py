"""A stage takes the rows and the fit so far, and gives further terms with their left-out sums.

Copies of a row are merged. They would otherwise predict one another, and hide the noise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import lottery, mix, uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import content_hashes, select_columns, to_dense
from kernmill.learner.parts import Json, Shard
from kernmill.learner.terms import Term, sum_of
from kernmill.stages.losses import Loss
from kernmill.targets.base import Target

_LOTS = 16
_LEAST_WEIGHT = 1e-12  # beside a mean of 1; fits divide by weights in float32


@dataclass(frozen=True)
class Rows:
    """A merged row has its copies' total weight and mean truth, and the number and label of the first of them."""

    keys: Array  # hashes of what copies share
    block: Block  # dense and with weights, if made by `of`
    truth: Array  # rows × outputs
    earlier_sums: Array | None = None  # of the stages so far

    @staticmethod
    def of(block: Block, target: Target, width: int, apart_by_label: bool = False) -> Rows:
        """The block's labels are coded."""
        X = to_dense(select_columns(block.X, np.arange(width)))
        keys = content_hashes(np.where(np.isnan(X), np.inf, X))  # a NaN can have any bits
        for further in (block.labels.exposures, block.labels.numbers if apart_by_label else None):
            keys = keys if further is None else mix(keys) + content_hashes(further[:, None])
        return Rows(keys, replace(block, X=X, weights=block.row_weights), target.truth(block.labels))

    @staticmethod
    def as_given(block: Block, target: Target) -> Rows:
        """Each row is its own key, so none merge, and sparse features stay sparse in `block`."""
        return Rows(block.rows, block, target.truth(block.labels))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def X(self) -> Array:
        return to_dense(self.block.X)

    @property
    def weights(self) -> Array:
        """In a fit, a rate counts by its exposure."""
        return self.block.labels.exposed(self.block.row_weights)

    @property
    def sums(self) -> Array:
        return np.zeros((len(self), 1)) if self.earlier_sums is None else self.earlier_sums

    @property
    def row_bytes(self) -> int:
        return (self.block.nbytes + self.keys.nbytes + self.weights.nbytes + 2 * self.truth.nbytes) // len(self)

    def after(self, terms: Iterable[Term]) -> Rows:
        sums = self.sums + sum_of(terms, self.X) if len(self) else np.empty(self.truth.shape)
        return replace(self, earlier_sums=sums)

    def gains(self, loss: Loss, further_sums: Array, positions: Array) -> Array:
        """How much the weighted loss of each of those rows falls."""
        sums, truth = self.sums[positions], self.truth[positions]
        return np.asarray(
            self.weights[positions] * (loss.values(sums, truth) - loss.values(sums + further_sums, truth))
        )

    def in_separate_lots(self) -> Rows:
        """Copies that arose by chance are real observations. They merge into a few lots, which predict one another."""
        return replace(self, keys=self.keys + lottery(self.block.rows, 0, "lots") % np.uint64(_LOTS))

    def with_values(self, X: Array, weight_unit: float) -> Rows:
        weights = (self.block.row_weights / weight_unit).clip(min=_LEAST_WEIGHT)
        return replace(self, block=replace(self.block, X=X, weights=weights))

    def take(self, positions: Array) -> Rows:
        sums = None if self.earlier_sums is None else self.earlier_sums[positions]
        return Rows(self.keys[positions], self.block.take(positions), self.truth[positions], sums)

    @classmethod
    def stacked(cls, parts: Sequence[Rows]) -> Rows:
        keys, truth = np.concatenate([part.keys for part in parts]), np.concatenate([part.truth for part in parts])
        sums = None if parts[0].earlier_sums is None else np.concatenate([part.sums for part in parts])
        return Rows(keys, Block.stacked([part.block for part in parts]), truth, sums)

    def merged(self) -> Rows:
        """In the order of the keys."""
        order = np.lexsort((self.block.rows, self.keys))
        starts = np.unique(self.keys[order], return_index=True)[1]
        if len(starts) == len(self):
            return self.take(order)
        own = self.block.row_weights[order]
        weights = np.add.reduceat(own, starts)
        truth = np.add.reduceat(self.truth[order] * own[:, None], starts) / weights[:, None]
        firsts = self.take(order[starts])
        return replace(firsts, block=replace(firsts.block, weights=weights), truth=truth)

    def as_shard(self, coefficients: Array | None = None, arrays: dict[str, Array] | None = None) -> Shard:
        block = self.block
        return Shard(self.keys, block.X, block.labels, None, coefficients, arrays=arrays or {}, origins=block.origins)


def draw_distinct(rows: Partitions[Rows], count: int, size: int, seed: int) -> Rows:
    """Up to `size` distinct ones of `count` rows, with all their copies, in random order. No split changes them.

    They have the lowest tickets. Unless there are many copies, those are all under a bound that few others pass.
    """

    def tickets(part: Rows) -> Array:
        return uniform(part.keys, seed, "distinct rows")

    def lowest(parts: list[Rows]) -> Rows:
        merged = Rows.stacked(parts).merged()
        return merged.take(np.argsort(tickets(merged))[:size])

    def joined(left: list[Rows], right: list[Rows]) -> list[Rows]:
        return left + right if sum(map(len, left + right)) <= 2 * size else [lowest(left + right)]

    def under(bound: float) -> Rows:
        parts = rows.map(lambda part: [part.take(np.flatnonzero(tickets(part) < bound)).merged()])
        return lowest(parts.total(joined))

    drawn = under(bound := (1.25 * size + 100) / count)
    return drawn if len(drawn) == size or bound >= 1 else under(1)


@dataclass(frozen=True)
class TrainingRows:
    data: Partitions[Rows]
    count: int
    distinct: int  # about
    measured: Rows  # distinct rows on the driver, each of which is left out in turn
    spare: Rows  # further ones, drawn alike
    is_all_sampled: bool  # so those two have every row
    loss: Loss

    @cached_property
    def sample(self) -> Rows:
        return Rows.stacked([self.measured, self.spare])

    def after(self, fit: Fit) -> TrainingRows:
        """With that stage's sums added."""
        if not (terms := list(fit.terms.values())):
            return self
        data = self.data.map(lambda rows: rows.after(terms)).cache()
        return replace(self, data=data, measured=self.measured.after(terms), spare=self.spare.after(terms))


@dataclass(frozen=True)
class Fit:
    terms: dict[str, Term] = field(default_factory=dict)
    left_out: Array = field(default_factory=lambda: np.zeros(1))  # each measured row's sums without itself
    shared_pull: Array | float = 0.0  # how far each of those rows moved its own sum, and its neighbours' with it
    details: Json = field(default_factory=dict)
    fold_pulls: Sequence[Sequence[Term]] = ()  # what each fold of them added to any row's sum, where it was left out

    @property
    def keeps_rows(self) -> bool:
        return any(term.training_rows() for term in self.terms.values())

    def __add__(self, later: Fit) -> Fit:
        left_out, pull = self.left_out + later.left_out, self.shared_pull + later.shared_pull
        details, fold_pulls = self.details | later.details, self.fold_pulls or later.fold_pulls
        return Fit(self.terms | later.terms, left_out, pull, details, fold_pulls)


def folds_at(places: Array, count: int) -> Array:
    """The measured rows take turns. A row that is not among them has the place and the fold −1."""
    return np.where(places < 0, -1, places % count).astype(np.int8)


Stage = Callable[[TrainingRows, Fit], Fit]


def fit_stages(stages: Sequence[Stage], rows: TrainingRows, first: Fit) -> list[Fit]:
    """Each stage's own fit, for rows that have the sums of a first one. The sum of them all is the model's."""
    fits: list[Fit] = []
    for stage in stages:
        rows = rows.after(fits[-1]) if fits else rows
        fits.append(stage(rows, sum(fits, first)))
    return fits
