"""RBF sums in float64 that leave out the centres too far away to matter.

Queries are put in boxes of neighbours. For a box B and any z in it, ‖x − z‖ ≥ ‖x − clip(x, B)‖. A centre x is left out
only where this shows that k(x, z) < 2^−40, so a sum is off by less than 10⁻¹² · Σ|w|.
A column in which a box's queries all agree, as one-hot columns mostly do, is folded into the centres' constants.
"""

from __future__ import annotations

import math

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, vectorised
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import fused
from kernmill.kernels.cpu.fused import CENTRES, add_block
from kernmill.kernels.cpu.simd import PANEL
from kernmill.kernels.cpu.tiles import Embedded, aligned, aligned_zeros

BOX = 128  # queries; a whole number of panels
_FAR = 80.0  # a squared distance between scaled rows, for which k = 2^(−d²/2)
_FEWEST_CENTRES, _MOST_COLUMNS = 2048, 128
_CENTRES_A_CALL = 1024  # they stay in L2 while the boxes go by
_ROWS_LOOKED_AT = 256


def are_worthwhile(kernel: Kernel, centres: Embedded) -> bool:
    """Whether most pairs of these rows are far apart, judging by a few."""
    is_narrow = 0 < centres.head.shape[1] - 2 + centres.tail_width <= _MOST_COLUMNS
    is_double = centres.head.dtype == np.float64
    if not (kernel.has_fused_loop and is_double and is_narrow and len(centres) >= _FEWEST_CENTRES):
        return False
    few = centres.take(np.arange(0, len(centres), len(centres) // _ROWS_LOOKED_AT))
    points = few.coordinates()
    distances = few.squares[:, None] + few.squares - 2 * points.T @ points
    return bool(np.mean(distances > _FAR) > 0.5) and fused.is_available(centres.head.dtype)


def _in_order_of_boxes(points: Array) -> Array:
    """A k-d tree's order. Each cut halves the range of the widest column, and falls between two boxes."""
    order = np.arange(points.shape[1])
    uncut = [order]  # views, each sorted in slot
    while uncut:
        rows = uncut.pop()
        if len(rows) <= BOX:
            continue
        few = points[:, rows[:: 1 + len(rows) // _ROWS_LOOKED_AT]]
        low, high = few.min(axis=1), few.max(axis=1)
        column = np.argmax(high - low)
        is_above = points[column, rows] > (low[column] + high[column]) / 2
        rows[:] = rows[np.argsort(is_above, kind="stable")]
        boxes = math.ceil(len(rows) / BOX)
        boxes_below = round(np.count_nonzero(~is_above) / BOX) if is_above.any() else boxes // 2
        cut = BOX * min(max(boxes_below, 1), boxes - 1)
        uncut += [rows[:cut], rows[cut:]]
    return order


class Centres:
    def __init__(self, rows: Embedded, weights: Array) -> None:
        points, weights = rows.coordinates(), np.asarray(weights, np.float64)
        spans = [slice(first, first + _CENTRES_A_CALL) for first in range(0, len(rows), _CENTRES_A_CALL)]
        self.runs = [(points[:, span].copy(), rows.squares[span], weights[span].copy()) for span in spans]


class Boxes:
    """Queries in boxes. The last box is filled up with copies of its last query."""

    def __init__(self, queries: Embedded) -> None:
        points = queries.coordinates()
        self._order = _in_order_of_boxes(points)
        members = np.pad(self._order, (0, -len(queries) % BOX), mode="edge").reshape(-1, BOX)
        self._low, self._high = np.empty((2, len(members), len(points)))
        self._panels = aligned((len(members), BOX // PANEL, len(points) + 2, PANEL), np.float64)
        _fill(points, queries.squares, members, self._low, self._high, self._panels)

    def __len__(self) -> int:
        return len(self._low)

    def sums(self, centres: Centres, share: int = 0, shares: int = 1) -> tuple[Array, Array]:
        """The queries in one share of the boxes, and Σ w · k for each."""
        first, last = share * len(self) // shares, (share + 1) * len(self) // shares
        boxes = self._low[first:last], self._high[first:last], self._panels[first:last]
        totals = aligned_zeros((last - first, BOX), np.float64)
        room = (
            np.empty(_CENTRES_A_CALL),
            np.empty(_CENTRES_A_CALL, np.int64),
            np.empty(_CENTRES_A_CALL * self._panels.shape[2]),
            np.empty(_CENTRES_A_CALL + CENTRES),
            np.empty((0, 0)),
        )
        for run in centres.runs:
            stop_if_abandoned()
            _add_sums(*run, *boxes, totals, *room)
        queries = self._order[first * BOX : last * BOX]
        return queries, totals.ravel()[: len(queries)]


@vectorised
def _fill(points: Array, squares: Array, members: Array, low: Array, high: Array, panels: Array) -> None:
    """Each box's bounds, and its panels: the columns that vary in it, then 1, then −½‖z‖²."""
    for box in range(len(members)):
        queries, slot = members[box], 0
        for column in range(len(points)):
            least = most = points[column, queries[0]]
            for query in range(BOX):
                value = points[column, queries[query]]
                least, most = min(least, value), max(most, value)
                panels[box, query // PANEL, slot, query % PANEL] = value
            low[box, column], high[box, column] = least, most
            slot += least < most
        for query in range(BOX):
            panels[box, query // PANEL, slot, query % PANEL] = 1
            panels[box, query // PANEL, slot + 1, query % PANEL] = -squares[queries[query]] / 2


@inlined
def _find_near(points: Array, squares: Array, low: Array, high: Array, distances: Array, near: Array) -> int:
    """List the centres that the box may feel, and count them. With n = clip(x, B), d² = ‖x‖² + Σ n·(n − 2x)."""
    for centre in range(len(squares)):
        distances[centre] = squares[centre]
    for column in range(len(points)):
        least, most, values = low[column], high[column], points[column]
        if least == 0 and most == 0:
            continue
        for centre in range(len(squares)):
            value = values[centre]
            nearest = least if value < least else value
            nearest = most if nearest > most else nearest
            distances[centre] += nearest * (nearest - 2 * value)
    count = 0
    for centre in range(len(squares)):
        near[count] = centre
        count += distances[centre] <= _FAR
    return count


@inlined
def _gather(points: Array, squares: Array, low: Array, high: Array, near: Array, head: Array) -> None:
    """The near centres as rows to match the box's panels: the columns that vary, then their constant, then 1."""
    constant, slot = head.shape[1] - 2, 0
    for row in range(len(head)):
        head[row, constant], head[row, constant + 1] = -squares[near[row]] / 2, 1
    for column in range(len(points)):
        least, values = low[column], points[column]
        if least < high[column]:
            for row in range(len(head)):
                head[row, slot] = values[near[row]]
            slot += 1
        elif least != 0:
            for row in range(len(head)):
                head[row, constant] += least * values[near[row]]


@vectorised
def _add_sums(
    points: Array,
    squares: Array,
    weights: Array,
    low: Array,
    high: Array,
    panels: Array,
    totals: Array,
    distances: Array,
    near: Array,
    flat_head: Array,
    near_weights: Array,
    no_tail: Array,
) -> None:
    """totals[box, query] += Σ w · k over the centres near each box. The arrays after `totals` are room to work in."""
    for box in range(len(totals)):
        count = _find_near(points, squares, low[box], high[box], distances, near)
        width = 2
        for column in range(len(points)):
            width += low[box, column] < high[box, column]
        head = flat_head[: count * width].reshape((count, width))
        _gather(points, squares, low[box], high[box], near, head)
        for row in range(count + CENTRES):
            near_weights[row] = weights[near[row]] if row < count else 0.0
        for number in range(BOX // PANEL):
            panel, box_totals = panels[box, number], totals[box]
            for first_centre in range(0, count, CENTRES):
                add_block(head, panel, near_weights, no_tail, box_totals, first_centre, number * PANEL)
