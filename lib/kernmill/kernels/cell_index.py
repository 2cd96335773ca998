"""A division of the feature space into cells, each the points nearest to one centre."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.hashing import generator
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_map, spans
from kernmill.data.matrix import Matrix, is_sparse, select_columns, to_csr, to_dense, used_columns

SAMPLE_ROWS_PER_CELL = 60
_MOST_COLUMNS = 4096  # the commonest; rarer ones add about the same to a row's distance from every centre
_FLAT_UP_TO = 512  # cells; beyond that, a search goes through branches
BRANCHES_SEARCHED = 4
_DISTANCES_PER_STEP = 1 << 19
_LLOYD_STEPS = 6


@dataclass(frozen=True)
class Nearest:
    """For each row a few cells, the nearest first."""

    cells: Array
    distances: Array  # squared, less a constant of the row


@dataclass(frozen=True)
class CellIndex:
    """The centres of branch b are centres[branch_starts[b]:branch_starts[b + 1]]."""

    columns: Array
    centres: Array  # cells × columns
    branch_starts: Array

    @staticmethod
    def build(sample: Matrix, cells: float, seed: int) -> CellIndex:
        """About this many cells, each with an equal share of the sample.

        Many cells are put in order of about √cells branches, so that a search looks at a few times √cells.
        """
        columns = _commonest_columns(sample)
        centres = _k_means(select_columns(sample, columns).astype(np.float64), cells, seed)
        if len(centres) <= _FLAT_UP_TO:
            return CellIndex(columns, centres, np.array([0, len(centres)]))
        branch = _nearest(centres, *_planes(_k_means(centres, math.sqrt(len(centres)), seed)), 1).cells[:, 0]
        sizes = np.unique(branch, return_counts=True)[1]
        return CellIndex(columns, centres[np.argsort(branch, kind="stable")], offsets(sizes))

    def __len__(self) -> int:
        return len(self.centres)

    def keeping(self, cells: Array) -> CellIndex:
        """Only these sorted cells, numbered anew."""
        starts = np.unique(np.searchsorted(cells, self.branch_starts))
        return replace(self, centres=self.centres[cells], branch_starts=starts)

    def with_cell_split(self, cell: int, sample: Matrix, parts: float, seed: int) -> CellIndex:
        """Centres for a sample of one cell's rows take the place of its own. Later cells move up."""
        new = _k_means(select_columns(sample, self.columns).astype(np.float64), parts, seed)
        centres = np.concatenate([self.centres[:cell], new, self.centres[cell + 1 :]])
        return CellIndex(self.columns, centres, self.branch_starts + (self.branch_starts > cell) * (len(new) - 1))

    def to_arrays(self) -> dict[str, Array]:
        return {
            "index_columns": self.columns.astype(np.int64),
            "index_centres": self.centres.ravel(),
            "index_branches": self.branch_starts.astype(np.int64),
        }

    @staticmethod
    def from_arrays(arrays: dict[str, Array]) -> CellIndex:
        columns = arrays["index_columns"]
        return CellIndex(columns, arrays["index_centres"].reshape(-1, len(columns)), arrays["index_branches"])

    def cell_of(self, X: Matrix) -> Array:
        return self.nearest(X, 1).cells[:, 0] if len(self) > 1 else np.zeros(X.shape[0], np.int64)

    def nearest(self, X: Matrix, count: int) -> Nearest:
        """Each row's `count` nearest cells, or all there are. Through branches, a near one may be missed."""
        rows, count = select_columns(X, self.columns), min(count, len(self))
        slopes, levels = self._planes
        if not self.searches_by_branch(count):
            return _nearest(rows, slopes, levels, count)
        branches = _nearest(rows, *_planes(self.hubs), BRANCHES_SEARCHED).cells
        cells, distances = np.zeros((branches.size, count), np.int64), np.full((branches.size, count), np.inf)
        for branch, visits in positions_by_value(branches.ravel()):
            first, last = self.branch_starts[branch : branch + 2]
            found = _nearest(rows[visits // branches.shape[1]], slopes[:, first:last], levels[first:last], count)
            width = found.cells.shape[1]
            cells[visits, :width], distances[visits, :width] = first + found.cells, found.distances
        candidates = len(branches), branches.shape[1] * count
        best = _smallest(distances.reshape(candidates), count)
        return Nearest(np.take_along_axis(cells.reshape(candidates), best.cells, axis=1), best.distances)

    def searches_by_branch(self, count: int) -> bool:
        return len(self.branch_starts) > 2 and count <= self._fewest_searched

    def border_distances(self, nearest: Nearest) -> Array:
        """How far each row is from the plane between its own cell and each of its near ones; 0 for its own."""
        pairs, pair_of = np.unique(nearest.cells[:, :1] * len(self) + nearest.cells, return_inverse=True)
        home, other = np.divmod(pairs, len(self))
        apart = np.linalg.norm(self.centres[home] - self.centres[other], axis=1)[pair_of.reshape(nearest.cells.shape)]
        return ((nearest.distances - nearest.distances[:, :1]) / np.maximum(2 * apart, 1e-300)).astype(np.float32)

    @cached_property
    def hubs(self) -> Array:
        return np.add.reduceat(self.centres, self.branch_starts[:-1]) / np.diff(self.branch_starts)[:, None]

    @cached_property
    def _planes(self) -> tuple[Array, Array]:
        return _planes(self.centres)

    @cached_property
    def _fewest_searched(self) -> int:
        return int(np.sort(np.diff(self.branch_starts))[:BRANCHES_SEARCHED].sum())


def _commonest_columns(sample: Matrix) -> Array:
    if is_sparse(sample):
        columns, renumbered = used_columns(to_csr(sample))
        counts = np.bincount(renumbered, minlength=len(columns))
    else:
        counts = np.count_nonzero(sample, axis=0)
        columns, counts = np.flatnonzero(counts), counts[counts > 0]
    commonest = np.argsort(-counts, kind="stable")[:_MOST_COLUMNS]
    return np.sort(columns[commonest]) if len(columns) else np.zeros(1, np.int64)


def _planes(centres: Array, origin: Array | None = None) -> tuple[Array, Array]:
    """‖x − c‖² − ‖x − o‖² = ‖c − o‖² − 2⟨x − o, c − o⟩. An origin among the centres keeps rounding small."""
    origin = centres.mean(axis=0) if origin is None else origin
    slopes, levels = np.empty(centres.shape), np.zeros(len(centres))
    _fill_planes(np.ascontiguousarray(centres), np.ascontiguousarray(origin), slopes, levels)
    return slopes.T, levels


@jit
def _fill_planes(centres: Array, origin: Array, slopes: Array, levels: Array) -> None:
    for number, column in np.ndindex(centres.shape):
        shifted = centres[number, column] - origin[column]
        slopes[number, column] = -2 * shifted
        levels[number] += shifted * (shifted + 2 * origin[column])


def _distances(rows: Matrix, slopes: Array, levels: Array) -> Array:
    distances = rows @ slopes
    distances += levels
    return distances


def _smallest(distances: Array, count: int) -> Nearest:
    result = Nearest(np.zeros((len(distances), count), np.int64), np.full((len(distances), count), np.inf))
    _insert_smallest(distances, result.cells, result.distances)
    return result


@jit
def _insert_smallest(distances: Array, cells: Array, smallest: Array) -> None:
    """Ties go to the first."""
    last = cells.shape[1] - 1
    for row in range(len(distances)):
        own, own_cells = smallest[row], cells[row]
        for cell, distance in enumerate(distances[row]):
            if distance < own[last]:
                rank = last
                while rank and distance < own[rank - 1]:
                    own[rank], own_cells[rank], rank = own[rank - 1], own_cells[rank - 1], rank - 1
                own[rank], own_cells[rank] = distance, cell


def _nearest(rows: Matrix, slopes: Array, levels: Array, count: int) -> Nearest:
    step, count = int(np.clip(_DISTANCES_PER_STEP // len(levels), 64, 4096)), min(count, len(levels))
    if rows.shape[0] <= step:
        return _smallest(_distances(rows, slopes, levels), count)
    parts = list(parallel_map(lambda span: _nearest(rows[span], slopes, levels, count), spans(rows.shape[0], step)))
    return Nearest(np.concatenate([part.cells for part in parts]), np.concatenate([part.distances for part in parts]))


def _k_means(rows: Matrix, count: float, seed: int) -> Array:
    """Recursive 4-means: a group is split until it has about its share of the rows. Copies of a row stay together."""
    share, random = max(rows.shape[0] / count, 1), generator(seed, "cells")
    pending, centres = [np.arange(rows.shape[0])], []
    while pending:
        members = pending.pop()
        group, parts = rows[members], min(round(len(members) / share), 4)
        if parts < 2 or not (groups := _split(group, parts, random)).any():
            centres.append(_product(np.full((1, len(members)), 1 / len(members)), group)[0])
        else:  # a few stray rows get no cell of their own
            pending += [members[part] for _, part in positions_by_value(groups) if len(part) >= share / 8]
    return np.array(centres)


def _product(left: Matrix, right: Matrix) -> Array:
    """For a small dense result, `@` would hold Python's lock."""
    return np.asarray(left @ right if is_sparse(left) or is_sparse(right) else left.dot(right))


@jit
def _assign(products: Array, levels: Array, nearest: Array, shares: Array) -> int:
    """Finds each row's nearest centre, and the rows' shares in the means of the groups that have any. Counts those."""
    for row in range(len(products)):
        least = np.float32(np.inf)
        for centre, level in enumerate(levels):
            # Rounded, so that rows at equal distances go the same way however the product was summed.
            distance = np.float32(products[row, centre] + level)
            if not centre or distance < least:
                nearest[row], least = centre, distance
    count = 0
    for centre in range(len(levels)):
        size = 0
        for own in nearest:
            size += own == centre
        for row, own in enumerate(nearest):
            shares[count, row] = 1 / size if own == centre else 0
            nearest[row] = count if own == centre else own
        count += size > 0
    return count


def _split(rows: Matrix, parts: int, random: np.random.Generator) -> Array:
    """Each row's group, numbered from 0 without gaps. Regions are divided side by side, so a step makes few calls."""
    centres = to_dense(rows[random.choice(rows.shape[0], parts, replace=False)])
    nearest, shares = np.empty(rows.shape[0], np.int64), np.empty((parts, rows.shape[0]))
    for _ in range(_LLOYD_STEPS):
        slopes, levels = _planes(centres, centres[0])
        count = _assign(_product(rows, slopes), levels, nearest, shares)
        centres = _product(shares[:count], rows)
    if np.bincount(nearest).max() <= 0.9 * len(nearest):
        return nearest
    # Among sparse rows, k-means tends to peel off one at a time. Halve them along a random direction instead.
    direction: Array = random.normal(size=(rows.shape[1],))
    heights = rows @ direction if is_sparse(rows) else (rows * direction).sum(axis=1)  # equal for equal rows
    middle = np.median(heights)
    upper = heights > middle if (heights > middle).any() else heights >= middle
    return np.unique(upper, return_inverse=True)[1]
