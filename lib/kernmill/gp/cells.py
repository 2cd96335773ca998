"""Local fits of what the global one has left. A row is scored by its own cell alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.core.partitions import Partitions
from kernmill.data.matrix import Matrix, to_dense
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.parts import Part, Shard
from kernmill.stages.cells.scoring import Cells, Region

_MOST_CORNERS = 12
_TYPICAL_DISTANCE = 0.3


@dataclass(frozen=True)
class CellSpace:
    """A Euclidean space whose distances are about the learned ones, in which the rows are divided into cells.

    A number is stretched by its factor. A category goes to one of its corners, by its code modulo their count.
    """

    factors: Array  # of each coordinate
    corners: Array  # of each category

    @staticmethod
    def of(kernel: LearnedKernel, category_values: list[int]) -> CellSpace:
        """For numbers a typical δ apart, w·δ + v·δ² = (w/δ + v)·δ². Two corners are √2 apart."""
        count = kernel.numbers
        of_numbers = kernel.linear_weights[:count] / _TYPICAL_DISTANCE + kernel.squared_weights[:count]
        of_categories = (kernel.linear_weights[count:] + kernel.squared_weights[count:]) / 2
        corners = np.minimum(np.array(category_values, np.int64), _MOST_CORNERS)
        return CellSpace(np.sqrt(np.append(of_numbers, of_categories)), corners)

    @property
    def numbers(self) -> int:
        return len(self.factors) - len(self.corners)

    def points(self, Z: Array) -> Array:
        count, starts = self.numbers, self.numbers + offsets(self.corners)
        points = np.zeros((len(Z), starts[-1]))
        points[:, :count] = Z[:, :count] * self.factors[:count]
        places = starts[:-1] + Z[:, count:].astype(np.int64) % self.corners
        np.put_along_axis(points, places, self.factors[count:], axis=1)
        return points


@dataclass(frozen=True)
class GpRegion(Region):
    """Cell c sums over the shard's rows members[starts[c]:starts[c + 1]], each with its row of `coefficients`."""

    rows: Shard
    members: Array
    coefficients: Array

    @property
    def nbytes(self) -> int:
        return to_dense(self.rows.X).nbytes + self.members.nbytes + self.coefficients.nbytes + 3 * self.rows.keys.nbytes

    def to_shard(self) -> Shard:
        arrays = {"number": np.array([self.number]), "starts": self.starts, "members": self.members}
        return replace(self.rows, arrays=arrays | {"coefficients": self.coefficients.ravel()} | self.index.to_arrays())

    @staticmethod
    def from_shard(shard: Shard) -> GpRegion:
        arrays, rows = shard.arrays, replace(shard, arrays={})
        coefficients = arrays["coefficients"].reshape(len(arrays["members"]), -1)
        index = CellIndex.from_arrays(arrays)
        return GpRegion(int(arrays["number"][0]), index, arrays["starts"], rows, arrays["members"], coefficients)


@dataclass(frozen=True)
class CellSums(Cells[GpRegion]):
    kind = "learned_cells"

    kernel: LearnedKernel
    space: CellSpace

    def points(self, X: Matrix) -> Matrix:
        return self.space.points(to_dense(X))

    def cell_values(self, region: GpRegion, cell: int, X: Matrix) -> Array:
        span = slice(region.starts[cell], region.starts[cell + 1])
        rows = to_dense(region.rows.X[region.members[span]])
        return KernelExpansion(self.kernel, rows, region.coefficients[span])(to_dense(X))

    def training_rows(self) -> tuple[LearnedKernel, Partitions[Shard]]:
        return replace(self.kernel.joint_part(), scale=1.0), self.regions.map(lambda region: region.rows)

    def to_part(self) -> Part:
        settings, arrays = self.kernel.stored()
        settings |= {"outputs": self.outputs, "bytes": self.nbytes}
        arrays |= {"factors": self.space.factors, "corners": self.space.corners} | self.index.to_arrays()
        return Part(self.kind, settings, arrays, self.regions.map(GpRegion.to_shard), keeps_partitions=True)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        space, index = CellSpace(part.arrays["factors"], part.arrays["corners"]), CellIndex.from_arrays(part.arrays)
        regions, settings = part.shards.map(GpRegion.from_shard), part.settings
        kernel = LearnedKernel.restored(settings, part.arrays)
        return cls(index, regions, settings["bytes"], settings["outputs"], kernel, space)
