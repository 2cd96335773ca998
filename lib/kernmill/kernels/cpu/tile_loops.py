"""The compiled loops of the kernel sum. A tile has one row for each centre and one column for each query."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from kernmill.core.arrays import Array
from kernmill.core.jit import jit, vectorised

NO_SLOT = -1  # of a column that no centre uses


class Precision:
    """What 2^t needs to know of a floating type. Under `floor` it is 0, which keeps clear of slow subnormal numbers."""

    def __init__(self, real: Any, whole: Any, floor: float, degree: int) -> None:
        self.real, self.whole, self.floor = real, whole, floor
        self.bits, self.mantissa_bits = np.finfo(real).bits, np.finfo(real).nmant
        # The coefficients of q in 2^r ≈ 1 + r·q(r) on [−½, ½], highest first, by interpolation at Chebyshev nodes.
        nodes = np.cos(np.pi * (np.arange(degree) + 0.5) / degree) / 2
        self.polynomial = tuple(np.linalg.solve(np.vander(nodes), np.expm1(nodes * math.log(2)) / nodes).astype(real))


SINGLE = Precision(np.float32, np.int32, floor=-100.0, degree=6)
DOUBLE = Precision(np.float64, np.int64, floor=-1000.0, degree=12)


def exp2(t: float) -> float:
    raise NotImplementedError("for compiled code only")


@overload(exp2, jit_options={"fastmath": {"contract", "nnan", "ninf", "nsz"}, "forceinline": True})
def _exp2(t):  # type: ignore[no-untyped-def]  # numba compares this signature with the implementation's
    """2^t = 2^r · 2^n with n = round(t). It makes no library call, so that loops over it vectorise."""
    precision = SINGLE if t == types.float32 else DOUBLE
    real, whole, floor = precision.real, precision.whole, precision.floor
    mantissa_bits, polynomial = precision.mantissa_bits, precision.polynomial
    rounder = 1.5 * 2.0**mantissa_bits

    def implementation(t):  # type: ignore[no-untyped-def]
        # Adding the rounder leaves n in the lowest bits.
        rounded = real(t + real(rounder))
        r = t - (rounded - real(rounder))
        # 2^r = 1 + r·q(r), by Horner's rule
        q = real(0)
        for coefficient in polynomial:
            q = q * r + coefficient
        power = real(q * r + real(1))
        # Multiplying by 2^n adds n to the exponent's bits.
        exponent = rounded.view(whole) << mantissa_bits
        bits = whole(power.view(whole) + exponent)
        return bits.view(real) if t > real(floor) else real(0)

    return implementation


@jit
def split_rows(
    values: Array,
    indices: Array,
    indptr: Array,
    slot_of_index: Array,
    common_width: int,
    mean: Array,
    scale: float,
    head: Array,
    tail_indptr: Array,
    tail_indices: Array,
    tail_values: Array,
    squares: Array,
) -> None:
    """Put each value in its slot: (x − mean)·scale in the head, x·scale in the tail, or nowhere.

    All count in the squared length. Dense rows come with no indices. In a row's tail, the common columns come first.
    """
    dense_width = len(mean)
    stored = 0
    for row in range(len(squares)):
        dense = head[row]
        for slot in range(dense_width):
            dense[slot] = -mean[slot] * scale
        square, first_rare = 0.0, stored
        for entry in range(indptr[row], indptr[row + 1]):
            index = indices[entry] if len(indices) else entry - indptr[row]
            slot = slot_of_index[index] if index < len(slot_of_index) else NO_SLOT
            if 0 <= slot < dense_width:
                dense[slot] = (values[entry] - mean[slot]) * scale
            elif values[entry] != 0:
                value = values[entry] * scale
                square += value * value
                if slot != NO_SLOT:
                    column, position = slot - dense_width, stored
                    if column < common_width:  # it replaces the first rare entry, which moves to the end
                        tail_indices[stored] = tail_indices[first_rare]
                        tail_values[stored] = tail_values[first_rare]
                        position = first_rare
                        first_rare += 1
                    tail_indices[position] = column
                    tail_values[position] = value
                    stored += 1
        for slot in range(dense_width):
            square += np.float64(dense[slot]) * dense[slot]
        squares[row] = square
        tail_indptr[row + 1] = stored


@jit
def centre_rows(rows: Array, mean: Array, scale: float, head: Array, squares: Array) -> None:
    """What `split_rows` does, for dense rows whose columns are just the head's."""
    for row in range(len(rows)):
        values, dense, square = rows[row], head[row], 0.0
        for column in range(len(mean)):
            dense[column] = (values[column] - mean[column]) * scale
        for column in range(len(mean)):
            square += np.float64(dense[column]) * dense[column]
        squares[row] = square


@vectorised
def transpose_rows(head: Array, indptr: Array, indices: Array, values: Array, columns: Array, first: int) -> None:
    """columns[:, first + r] = row r: its head without the two constants, and then its tail."""
    dense_width = head.shape[1] - 2
    for column in range(len(columns)):
        target = columns[column, first:]
        for row in range(len(head)):
            target[row] = head[row, column] if column < dense_width else 0
    for row in range(len(head) if len(columns) > dense_width else 0):
        for entry in range(indptr[row], indptr[row + 1]):
            columns[dense_width + indices[entry], first + row] = values[entry]


@vectorised
def blank(tile: Array, first_centre: int, centres: Array, value: float) -> None:
    for query in range(len(centres)):
        if 0 <= centres[query] - first_centre < len(tile):
            tile[centres[query] - first_centre, query] = value


@vectorised
def exponentiate(tile: Array) -> None:
    """tile = 2^tile."""
    for centre in range(tile.shape[0]):
        row = tile[centre]
        for query in range(len(row)):
            row[query] = exp2(row[query])


@vectorised
def raise_to(tile: Array, degree: int, base: Array) -> None:
    """tile = tile^degree. `base` is room for one row."""
    for centre in range(tile.shape[0]):
        row = tile[centre]
        for query in range(len(row)):
            base[query] = row[query]
        for _ in range(degree - 1):
            for query in range(len(row)):
                row[query] *= base[query]


@vectorised
def add_rows(tile: Array, rows: Array, weights: Array, totals: Array) -> None:
    """totals += weightsᵀ · tile[rows], in float64. Two rows at a time halve the passes over the totals."""
    paired = len(rows) - len(rows) % 2
    for position in range(0, paired, 2):
        first, second = tile[rows[position]], tile[rows[position + 1]]
        first_weight, second_weight = weights[position], weights[position + 1]
        for query in range(len(totals)):
            totals[query] += first_weight * first[query] + second_weight * second[query]
    if paired < len(rows):
        last, last_weight = tile[rows[paired]], weights[paired]
        for query in range(len(totals)):
            totals[query] += last_weight * last[query]


@vectorised
def add_to_outputs(
    tile: Array, shift: Array, row: Array, indptr: Array, outputs: Array, weights: Array, totals: Array
) -> None:
    """totals[o, q] += Σ_c W[c, o] · tile[c, q], where W is in CSR form, since a centre has few outputs.

    With a shift the tile holds exponents, and the values are 2^(tile − shift) in the precision of `row`.
    """
    for centre in range(tile.shape[0]):
        source = tile[centre]
        if len(shift):
            for query in range(len(row)):
                row[query] = exp2(source[query] - shift[query])
        else:
            for query in range(len(row)):
                row[query] = source[query]
        for entry in range(indptr[centre], indptr[centre + 1]):
            total, weight = totals[outputs[entry]], weights[entry]
            for query in range(len(row)):
                total[query] += weight * row[query]


@vectorised
def raise_shift(tile: Array, shift: Array, peak: Array, totals: Array) -> None:
    """Keep each query's shift at its largest exponent so far, rescaling its totals as in log-sum-exp.

    totals · 2^shift stays the same. `peak` is room for one row.
    """
    for query in range(len(peak)):
        peak[query] = tile[0, query]
    for centre in range(1, tile.shape[0]):
        row = tile[centre]
        for query in range(len(peak)):
            peak[query] = row[query] if row[query] > peak[query] else peak[query]
    for query in range(len(peak)):
        if peak[query] > shift[query]:
            factor = exp2(shift[query] - peak[query])
            shift[query] = peak[query]
            for output in range(totals.shape[0]):
                totals[output, query] *= factor
