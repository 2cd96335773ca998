"""Many classes: pairs that share a Gram matrix are solved in one compiled loop, with no Python for each.

The classes are cut into bands. All the pairs between two bands share the Gram matrix of those bands' rows.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.jit import inlined, jit
from kernmill.core.threads import parallel_each
from kernmill.kernels.operator import Gram
from kernmill.svm.pairs import Pairs
from kernmill.svm.smo import smo
from kernmill.svm.solver import Effort

_ONE_BAND_UP_TO = 7000  # rows; their matrix is kept from one solve to the next
_BAND_ROWS = 600
_ROWS_BETWEEN_CHECKS = 20_000


class SmallPairs:
    def __init__(self, gram: Gram, classes: Array, pairs: Pairs, class_count: int) -> None:
        self._gram, self._pairs = gram, pairs
        self._by_class = np.argsort(classes, kind="stable")
        self._sizes = np.bincount(classes, minlength=class_count)
        self._starts = offsets(self._sizes)

    @cached_property
    def _whole_matrix(self) -> Array:
        return self._gram.take(self._by_class).matrix()

    def solve(
        self, unsolved: Array, bounds: Array, multipliers: Array, sums: Array, steps: Array, tol: float, effort: Effort
    ) -> None:
        """Improves the last three arrays in place. The effort's steps are for each row of a pair."""
        pairs, sizes = self._pairs, self._sizes
        largest, most_steps = int(np.sort(sizes)[-2:].sum()), int(min(effort.most_taken, 2**62))
        layout = pairs.lower, pairs.upper, self._starts, self._by_class

        def solve_on(matrix: Array, places: Array, numbers: Array) -> None:
            def solve_some(some: Array) -> None:
                if not effort.spent:
                    state, limits = (bounds, multipliers, sums, steps), (tol, effort.steps, most_steps)
                    buffers = np.empty(largest * largest, matrix.dtype), np.empty((7, largest))
                    _solve_pairs(matrix, places, some, *layout, *state, *buffers, *limits)

            parallel_each(solve_some, np.array_split(numbers, 1 + len(numbers) * largest // _ROWS_BETWEEN_CHECKS))

        if len(self._gram) <= _ONE_BAND_UP_TO:
            solve_on(self._whole_matrix, self._starts, unsolved)
            return
        band_of = self._starts[:-1] // _BAND_ROWS

        def solve_between_bands(numbers: Array) -> None:
            is_in = np.isin(band_of, band_of[[pairs.lower[numbers[0]], pairs.upper[numbers[0]]]])
            if not effort.spent:
                rows = self._by_class[np.repeat(is_in, sizes)]
                solve_on(self._gram.take(rows).matrix(), offsets(sizes * is_in), numbers)

        two_bands = band_of[pairs.lower[unsolved]] * (band_of[-1] + 1) + band_of[pairs.upper[unsolved]]
        parallel_each(solve_between_bands, [unsolved[own] for _, own in positions_by_value(two_bands)])


@jit
def _solve_pairs(
    matrix: Array,
    places: Array,
    numbers: Array,
    lowers: Array,
    uppers: Array,
    starts: Array,
    by_class: Array,
    bounds: Array,
    multipliers: Array,
    sums: Array,
    steps: Array,
    buffer: Array,
    vectors: Array,
    tol: float,
    steps_per_row: int,
    most_steps: int,
) -> None:
    """The rows of class c are by_class[starts[c]:starts[c + 1]], and they start at places[c] in the matrix."""
    for pair in numbers:
        lower, upper = lowers[pair], uppers[pair]
        split = starts[lower + 1] - starts[lower]
        size = split + starts[upper + 1] - starts[upper]
        own = buffer[: size * size].reshape(size, size)
        beta, gradient, low, high = vectors[0, :size], vectors[1, :size], vectors[2, :size], vectors[3, :size]
        for place in range(size):
            side, rank, y, column = _member(place, split, lower, upper)
            row, values = by_class[starts[side] + rank], matrix[places[side] + rank]
            beta[place], gradient[place] = y * multipliers[row, column], y * (1 - sums[row, column])
            low[place], high[place] = min(0.0, y * bounds[row]), max(0.0, y * bounds[row])
            for other in range(split):
                own[place, other] = values[places[lower] + other]
            for other in range(size - split):
                own[place, split + other] = values[places[upper] + other]
        steps[pair] += smo(own, beta, gradient, low, high, vectors[4:], tol, min(steps_per_row * size, most_steps))
        for place in range(size):
            side, rank, y, column = _member(place, split, lower, upper)
            row = by_class[starts[side] + rank]
            multipliers[row, column], sums[row, column] = abs(beta[place]), 1 - y * gradient[place]


@inlined
def _member(place: int, split: int, lower: int, upper: int) -> tuple[int, int, float, int]:
    """A pair's row: its class, its rank in that class, its y, and the column of its multiplier."""
    if place < split:
        return lower, place, -1.0, upper - 1
    return upper, place - split, 1.0, lower
