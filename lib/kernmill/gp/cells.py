"""Local fits of what the global one has left. A row is scored by its own cell alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.core.threads import parallel_each
from kernmill.data.matrix import Matrix, to_dense
from kernmill.gp.cell_space import CellSpace
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.parts import Part, Shard
from kernmill.learner.terms import Term


@dataclass(frozen=True)
class Region:
    """A few dozen neighbouring cells, which one task fits and one shard stores.

    Cell c sums over the shard's rows members[starts[c]:starts[c + 1]], each with its row of `coefficients`.
    """

    number: int
    index: CellIndex
    rows: Shard
    starts: Array
    members: Array
    coefficients: Array

    @property
    def nbytes(self) -> int:
        return to_dense(self.rows.X).nbytes + self.members.nbytes + self.coefficients.nbytes + 3 * self.rows.keys.nbytes

    def values(self, kernel: LearnedKernel, Z: Array, points: Array) -> Array:
        result, rows = np.empty((len(Z), self.coefficients.shape[1])), to_dense(self.rows.X)
        for cell, own in positions_by_value(self.index.cell_of(points)):
            span = slice(self.starts[cell], self.starts[cell + 1])
            result[own] = KernelExpansion(kernel, rows[self.members[span]], self.coefficients[span])(Z[own])
        return result

    def to_shard(self) -> Shard:
        arrays = {"number": np.array([self.number]), "starts": self.starts, "members": self.members}
        return replace(self.rows, arrays=arrays | {"coefficients": self.coefficients.ravel()} | self.index.to_arrays())

    @staticmethod
    def from_shard(shard: Shard) -> Region:
        arrays, rows = shard.arrays, replace(shard, arrays={})
        coefficients = arrays["coefficients"].reshape(len(arrays["members"]), -1)
        index = CellIndex.from_arrays(arrays)
        return Region(int(arrays["number"][0]), index, rows, arrays["starts"], arrays["members"], coefficients)


@dataclass(frozen=True)
class CellSums(Term):
    """`index` finds a row's region, and the regions are numbered as its cells are."""

    kind = "learned_cells"

    kernel: LearnedKernel
    space: CellSpace
    index: CellIndex
    regions: Partitions[Region]
    outputs: int
    nbytes: int

    @cached_property
    def _by_number(self) -> dict[int, Region]:
        return {region.number: region for region in self.regions.stream()}

    def values(self, Z: Matrix) -> Array:
        Z, regions = to_dense(Z), self._by_number
        points, result = self.space.points(Z), np.empty((len(Z), self.outputs))

        def score(visitors: tuple[int, Array]) -> None:
            number, own = visitors
            result[own] = regions[number].values(self.kernel, Z[own], points[own])

        parallel_each(score, list(positions_by_value(self.index.cell_of(points))))
        return result

    def gathered(self) -> CellSums:
        """With its regions in this process, so that it can be pickled."""
        return replace(self, regions=LocalPartitions(list(self._by_number.values())))

    def to_part(self) -> Part:
        settings, arrays = self.kernel.stored()
        settings |= {"outputs": self.outputs, "bytes": self.nbytes}
        arrays |= {"factors": self.space.factors, "corners": self.space.corners} | self.index.to_arrays()
        return Part(self.kind, settings, arrays, self.regions.map(Region.to_shard), keeps_partitions=True)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        space, index = CellSpace(part.arrays["factors"], part.arrays["corners"]), CellIndex.from_arrays(part.arrays)
        regions, settings = part.shards.map(Region.from_shard), part.settings
        return cls(
            LearnedKernel.restored(part.settings, part.arrays),
            space,
            index,
            regions,
            settings["outputs"],
            settings["bytes"],
        )
