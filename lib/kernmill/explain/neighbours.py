"""The rows of a model that are most similar to a query, by its own kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array, offsets
from kernmill.data.arrow import list_array
from kernmill.data.blocks import ids_as_text
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.explain.changes import is_among_first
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
        distinct = np.unique(np.stack([queries, identities]), axis=1, return_index=True)[1]
        order = distinct[np.lexsort((-closeness[distinct], queries[distinct]))]
        kept = order[is_among_first(queries[order], self.count)]
        entries = pa.concat_arrays([self.entries, other.entries]).take(kept)
        return Found(self.count, queries[kept], closeness[kept], identities[kept], entries)

    def as_lists(self, rows: int) -> pa.Array:
        return list_array(self.entries, offsets(np.bincount(self.queries, minlength=rows)))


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

    def in_shard(self, shard: Shard, Z: Matrix) -> Found:
        """Z is in the stored rows' space."""
        keys = content_keys(shard.X, shard.labels.codes) if self.has_copies else shard.keys
        identities, distinct = np.unique(keys, return_index=True)
        if not len(distinct):
            return self.nothing()
        count, indices, closeness = min(self.count, len(distinct)), [], []
        for tile in self._closeness(shard.X[distinct], Z):
            best = np.argpartition(-tile, count - 1, axis=1)[:, :count]
            indices.append(best.ravel())
            closeness.append(np.take_along_axis(tile, best, axis=1).ravel())
        chosen, values = np.concatenate(indices), np.concatenate(closeness)
        similarities = np.exp2(values.clip(max=0)) if self.kernel.is_radial else values
        entries = self._entries(shard, distinct[chosen], similarities)
        found = Found(self.count, np.arange(Z.shape[0]).repeat(count), values, identities[chosen], entries)
        return self.nothing().merge(found)

    def _closeness(self, X: Matrix, Z: Matrix) -> Iterator[Array]:
        """queries × stored rows, some queries at a time: the similarity, or under a radial kernel its logarithm."""
        step = max(1, _VALUES_PER_TILE // X.shape[0])
        if not isinstance(self.kernel, Kernel):
            for start in range(0, Z.shape[0], step):
                yield operator.values(self.kernel, Z[start : start + step], X).astype(np.float64)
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
    shards = [] if is_large else stored.shards.collect()

    def find_in_tasks(X: Matrix) -> Found:
        Z = prepare(X)
        return stored.shards.map(lambda shard: search.in_shard(shard, Z)).total(Found.merge)

    def find(X: Matrix) -> Found:
        Z = prepare(X)
        return reduce(Found.merge, (search.in_shard(shard, Z) for shard in shards), search.nothing())

    return find_in_tasks if is_large else find
