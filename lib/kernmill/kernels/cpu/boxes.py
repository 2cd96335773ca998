"""RBF sums in float64 that leave out the pairs too far apart to matter.

The rows that serve many calls are put in boxes of neighbours: a solver's queries, or a model's centres.
For a box B and any z in it, ‖x − z‖ ≥ ‖x − clip(x, B)‖. Another row x is left out only where this shows that
k(x, z) < 2^−40, so a sum is off by less than 10⁻¹² · Σ|w|.
A column in which a box's members all agree, as one-hot columns mostly do, is folded into the other rows' constants.
"""

from __future__ import annotations

from itertools import chain

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit, summing, vectorised
from kernmill.core.threads import parallel_each, parallel_map, spans, stop_if_abandoned, thread_budget
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import fused
from kernmill.kernels.cpu.fused import CENTRES, add_block, fill_values
from kernmill.kernels.cpu.simd import PANEL
from kernmill.kernels.cpu.tiles import Embedded, aligned

BOX = 128  # rows; a whole number of panels
_FAR = 80.0  # a squared distance between scaled rows, for which k = 2^(−d²/2)
_FEWEST_CENTRES, _MOST_COLUMNS = 2048, 128
ROWS_A_CALL = 1024  # they stay in L2 while the boxes go by
_ROWS_A_TILE = 3 * CENTRES  # whose values against a box stay in L1
_ROWS_LOOKED_AT = 256
_BOXES_A_TASK = 64  # while they are made
_PAIRS_A_TASK = 1 << 22  # of a query and a centre, at least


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


def _sort_into_boxes(points: Array, rows: Array) -> None:
    """A k-d tree's order, in place. A task cuts a large branch once, or a small one down to its boxes."""

    def halves(branch: Array) -> list[Array]:
        spare, ends = np.empty((2, len(branch) + 1), np.int64)
        if len(branch) > _BOXES_A_TASK * BOX:
            return np.split(branch, [_cut(points, branch, spare)])
        _cut_to_boxes(points, branch, spare, ends)
        return []

    uncut = [rows]
    while uncut:
        uncut = list(chain.from_iterable(parallel_map(halves, uncut)))


@jit
def _cut(points: Array, rows: Array, spare: Array) -> int:
    """Halve the range of the widest column, and put the rows below first. Returns the nearest border of two boxes."""
    widest, width, middle = 0, -1.0, 0.0
    for column in range(len(points)):
        least = most = points[column, rows[0]]
        for place in range(0, len(rows), 1 + len(rows) // _ROWS_LOOKED_AT):
            least, most = min(least, points[column, rows[place]]), max(most, points[column, rows[place]])
        if most - least > width:
            widest, width, middle = column, most - least, (least + most) / 2
    below = above = 0
    for row in rows:
        is_above = points[widest, row] > middle
        rows[below] = spare[above] = row
        below, above = below + 1 - is_above, above + is_above
    for place in range(above):
        rows[below + place] = spare[place]
    boxes = (len(rows) + BOX - 1) // BOX
    return BOX * min(max((below + BOX // 2) // BOX if above else boxes // 2, 1), boxes - 1)


@jit
def _cut_to_boxes(points: Array, rows: Array, spare: Array, ends: Array) -> None:
    """Depth first. `ends` is the stack of the branches' ends."""
    start, depth, ends[0] = 0, 0, len(rows)
    while depth >= 0:
        if ends[depth] - start > BOX:
            ends[depth + 1] = start + _cut(points, rows[start : ends[depth]], spare)
            depth += 1
        else:
            start, depth = ends[depth], depth - 1


class Boxes:
    """The last box is filled up with copies of its last member."""

    def __init__(self, rows: Embedded) -> None:
        points, order, self._count = rows.coordinates(), np.arange(len(rows)), len(rows)
        _sort_into_boxes(points, order)
        self._members = members = np.pad(order, (0, -len(rows) % BOX), mode="edge").reshape(-1, BOX)
        self._low, self._high = np.empty((2, len(members), len(points)))
        self._panels = aligned((len(members), BOX // PANEL, len(points) + 2, PANEL), np.float64)

        def fill(some: slice) -> None:
            _fill(points, rows.squares, members[some], self._low[some], self._high[some], self._panels[some])

        parallel_each(fill, spans(len(members), _BOXES_A_TASK))

    def _room(self, rows: int) -> tuple[Array, Array, Array]:
        """For their distances from a box, the positions of the near ones, and those as `_gather` gives them."""
        return np.empty(rows), np.empty(rows, np.int64), np.empty(rows * self._panels.shape[2])

    def sums_over(self, centres: Embedded, weights: Array) -> Array:
        """Σ w · k for each member. Neighbouring boxes cost alike, so they are dealt to the tasks in turn."""
        result, boxes, weights = np.empty(self._count), len(self._members), np.array(weights, np.float64)
        runs = [
            (centres.coordinates(run), centres.squares[run], weights[run]) for run in spans(len(centres), ROWS_A_CALL)
        ]
        tasks = min(thread_budget(), boxes, 1 + len(centres) * self._count // _PAIRS_A_TASK)
        of_tasks = aligned((tasks, -(-boxes // tasks), BOX), np.float64)

        def add(task: int) -> None:
            totals = of_tasks[task, : len(range(task, boxes, tasks))]
            totals[:] = 0
            room = *self._room(ROWS_A_CALL), np.empty(ROWS_A_CALL + CENTRES), np.empty((0, 0))
            for run in runs:
                stop_if_abandoned()
                _add_to_members(*run, task, tasks, self._low, self._high, self._panels, totals, *room)
            _scatter(totals, task, tasks, self._members, result)

        parallel_each(add, range(tasks))
        return result

    def by_box(self, weights: Array) -> Array:
        """The members' weights, with 0 for the copies."""
        result = weights[self._members].astype(np.float64)
        result.flat[self._count :] = 0
        return result

    def sums_at(self, queries: Embedded, weights_by_box: Array) -> Array:
        """Σ w · k over the members, for each query."""
        totals, tile = np.zeros(len(queries)), aligned((_ROWS_A_TILE + CENTRES) * BOX, np.float64)
        boxes, room = (self._low, self._high, self._panels, weights_by_box), self._room(len(queries))
        _add_to_queries(queries.coordinates(), queries.squares, *boxes, totals, *room, tile)
        return totals


@jit
def _scatter(totals: Array, first_box: int, box_step: int, members: Array, result: Array) -> None:
    for turn in range(len(totals)):
        for place in range(BOX):
            result[members[first_box + turn * box_step, place]] = totals[turn, place]


@vectorised
def _fill(points: Array, squares: Array, members: Array, low: Array, high: Array, panels: Array) -> None:
    """Each box's bounds, and its panels: the columns that vary in it, then 1, then −½‖z‖²."""
    for box in range(len(members)):
        rows, slot = members[box], 0
        for column in range(len(points)):
            least = most = points[column, rows[0]]
            for place in range(BOX):
                value = points[column, rows[place]]
                least, most = min(least, value), max(most, value)
                panels[box, place // PANEL, slot, place % PANEL] = value
            low[box, column], high[box, column] = least, most
            slot += least < most
        for place in range(BOX):
            panels[box, place // PANEL, slot, place % PANEL] = 1
            panels[box, place // PANEL, slot + 1, place % PANEL] = -squares[rows[place]] / 2


@inlined
def _find_near(points: Array, squares: Array, low: Array, high: Array, distances: Array, near: Array) -> int:
    """List the rows that are within reach of the box, and count them. With n = clip(x, B), d² = ‖x‖² + Σ n·(n − 2x)."""
    for row in range(len(squares)):
        distances[row] = squares[row]
    for column in range(len(points)):
        least, most, values = low[column], high[column], points[column]
        if least == 0 and most == 0:
            continue
        for row in range(len(squares)):
            value = values[row]
            nearest = least if value < least else value
            nearest = most if nearest > most else nearest
            distances[row] += nearest * (nearest - 2 * value)
    count = 0
    for row in range(len(squares)):
        near[count] = row
        count += distances[row] <= _FAR
    return count


@inlined
def _head_width(low: Array, high: Array) -> int:
    width = 2
    for column in range(len(low)):
        width += low[column] < high[column]
    return width


@inlined
def _gather(points: Array, squares: Array, low: Array, high: Array, near: Array, head: Array) -> None:
    """The near rows, to match the box's panels: the columns that vary, then their constant, then 1."""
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
def _add_to_members(
    points: Array,
    squares: Array,
    weights: Array,
    first_box: int,
    box_step: int,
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
    """totals[turn, place] += Σ w · k over the centres near that turn's box. The later arrays are room to work in."""
    for turn in range(len(totals)):
        box = first_box + turn * box_step
        count = _find_near(points, squares, low[box], high[box], distances, near)
        width = _head_width(low[box], high[box])
        head = flat_head[: count * width].reshape((count, width))
        _gather(points, squares, low[box], high[box], near, head)
        for row in range(count + CENTRES):
            near_weights[row] = weights[near[row]] if row < count else 0.0
        for number in range(BOX // PANEL):
            panel, box_totals = panels[box, number], totals[turn]
            for first_centre in range(0, count, CENTRES):
                add_block(head, panel, near_weights, no_tail, box_totals, first_centre, number * PANEL)


@summing
def _add_weighted(tile: Array, weights: Array, queries: Array, totals: Array) -> None:
    for row, query in enumerate(queries):
        values, total = tile[row * BOX :], 0.0
        for place in range(BOX):
            total += weights[place] * values[place]
        totals[query] += total


@vectorised
def _add_to_queries(
    points: Array,
    squares: Array,
    low: Array,
    high: Array,
    panels: Array,
    weights: Array,
    totals: Array,
    distances: Array,
    near: Array,
    flat_head: Array,
    tile: Array,
) -> None:
    """totals[query] += Σ w · k over the members of the boxes near it. The later arrays are room to work in."""
    for box in range(len(panels)):
        count = _find_near(points, squares, low[box], high[box], distances, near)
        width = _head_width(low[box], high[box])
        head = flat_head[: count * width].reshape((count, width))
        _gather(points, squares, low[box], high[box], near, head)
        for first in range(0, count, _ROWS_A_TILE):
            last = min(first + _ROWS_A_TILE, count)
            fill_values(head[first:last], panels[box], tile, BOX)
            _add_weighted(tile, weights[box], near[first:last], totals)
