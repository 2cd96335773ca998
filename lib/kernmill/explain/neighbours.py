"""The rows of a model that are most similar to a query, by its own kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array, offsets
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_map
from kernmill.data.arrow import list_array
from kernmill.data.blocks import ids_as_text
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelValues
from kernmill.learner.model import Model
from kernmill.learner.parts import Shard
from kernmill.svm.examples import content_keys
from kernmill.targets.base import Target

_VALUES_PER_TILE = 1 << 21


@dataclass(frozen=True)
class Found:
    """Up to `count` stored rows for each query, the most similar first."""

    count: int
    queries: Array
    closeness: Array  # it orders them, also where similarities underflow
    identities: Array  # equal for the copies of a row that several cells hold
    entries: pa.StructArray

    def merge(self, other: Found) -> Found:
        queries, closeness, identities = (
            np.concatenate([vars(self)[name], vars(other)[name]]) for name in ("queries", "closeness", "identities")
        )
        by_pair = np.lexsort((identities, queries))
        is_first = np.ones(len(by_pair), bool)
        is_first[1:] = (np.diff(queries[by_pair]) != 0) | (np.diff(identities[by_pair]) != 0)
        distinct = by_pair[is_first]
        order = distinct[np.lexsort((-closeness[distinct], queries[distinct]))]
        kept = order[is_among_first(queries[order], self.count)]
        entries = pa.concat_arrays([self.entries, other.entries]).take(kept)
        return Found(self.count, queries[kept], closeness[kept], identities[kept], entries)

    def as_lists(self, rows: int) -> pa.Array:
        return list_array(self.entries, offsets(np.bincount(self.queries, minlength=rows)))


class _Candidates(NamedTuple):
    """A shard's distinct rows."""

    shard: Shard
    identities: Array
    positions: Array
    X: Matrix


@jit
def _largest_of_rows(tile: Array, columns: Array, values: Array) -> None:
    """Each row's largest values in descending order, by insertion, and where they stand. Ties go to the first."""
    last = values.shape[1] - 1
    for row in range(tile.shape[0]):
        least = -np.inf
        for column in range(tile.shape[1]):
            value = tile[row, column]
            if column <= last or value > least:
                place = min(column, last)
                while place and value > values[row, place - 1]:
                    values[row, place], columns[row, place] = values[row, place - 1], columns[row, place - 1]
                    place -= 1
                values[row, place], columns[row, place] = value, column
                least = values[row, min(column, last)]


@dataclass(frozen=True)
class _Search:
    kernel: operator.AnyKernel
    target: Target
    count: int
    has_copies: bool

    def nothing(self) -> Found:
        label = self.target.label_column(Labels.absent(0)).type
        layout = pa.struct({"id": pa.string(), "row": pa.int64(), "label": label, "similarity": pa.float64()})
        none = np.empty(0, np.int64)
        return Found(self.count, none, np.empty(0), none, pa.array([], layout))

    def prepared(self, shard: Shard) -> _Candidates:
        keys = content_keys(shard.X, shard.labels.codes) if self.has_copies else shard.keys
        identities, distinct = np.unique(keys, return_index=True)
        return _Candidates(shard, identities, distinct, shard.X[distinct])

    def among(self, candidates: _Candidates, Z: Matrix) -> Found:
        """Z is in the stored rows' space."""
        shard, identities, distinct, X = candidates
        if not len(distinct):
            return self.nothing()
        count, done = min(self.count, len(distinct)), 0
        best, closeness = np.empty((Z.shape[0], count), np.int64), np.empty((Z.shape[0], count))
        for tile in self._closeness(X, Z):
            _largest_of_rows(tile, best[done:], closeness[done:])
            done += len(tile)
        chosen, values = best.ravel(), closeness.ravel()
        similarities = np.exp2(values.clip(max=0)) if self.kernel.is_radial else values
        entries = self._entries(shard, distinct[chosen], similarities)
        return Found(self.count, np.arange(Z.shape[0]).repeat(count), values, identities[chosen], entries)

    def _closeness(self, X: Matrix, Z: Matrix) -> Iterator[Array]:
        """queries × stored rows, some queries at a time: the similarity, or under a radial kernel its logarithm."""
        step = max(1, _VALUES_PER_TILE // X.shape[0])
        if not isinstance(self.kernel, Kernel):
            for start in range(0, Z.shape[0], step):
                yield operator.values(self.kernel, Z[start : start + step], X)
        else:
            values = KernelValues(self.kernel, X)
            finish = self.kernel.exponents if self.kernel.is_radial else self.kernel.finish
            yield from (finish(tile).T for _, tile in values.arguments(Z, step))

    def _entries(self, shard: Shard, indices: Array, similarities: Array) -> pa.StructArray:
        layout, names = self.nothing().entries.type, self.target.label_column(shard.labels.take(indices))
        origins = shard.origins.take(indices) if shard.origins else None
        ids = ids_as_text(origins.ids if origins else None, len(indices))
        rows = pa.array(origins.rows, pa.int64()) if origins else pa.nulls(len(indices), pa.int64())
        return pa.StructArray.from_arrays([ids, rows, names, pa.array(similarities)], fields=list(layout))


def neighbour_finder(model: Model, count: int, is_large: bool) -> Callable[[Matrix], Found]:
    """A large model's rows stay in their partitions, so its finder is for the driver."""
    stored = model.stored_rows()
    search, prepare = _Search(stored.kernel, model.target, count, stored.has_copies), stored.prepare
    shards = [] if is_large else stored.shards.map(search.prepared).collect()

    def find_in_tasks(X: Matrix) -> Found:
        Z = prepare(X)
        return stored.shards.map(lambda shard: search.among(search.prepared(shard), Z)).total(Found.merge)

    def find(X: Matrix) -> Found:
        Z = prepare(X)
        return reduce(Found.merge, parallel_map(partial(search.among, Z=Z), shards), search.nothing())

    return find_in_tasks if is_large else find


def is_among_first(ascending: Array, count: int) -> Array:
    """A mask of the first entries of each value."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending) < count
