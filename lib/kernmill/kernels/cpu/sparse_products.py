"""Products over the sparse columns, whose cost follows the non-zeros.

    tile[c, q] += Σ_f centres[c, f] · queries[q, f]

The commonest of them come first, in the numbering and within each row. Queries hold those in dense panels, so one
value of a centre meets a whole panel in a few instructions. The rare ones go through an inverted index.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit, vectorised
from kernmill.kernels.cpu import simd
from kernmill.kernels.cpu.simd import INDEX, PANEL, Vectors


@jit
def invert(
    indptr: Array, indices: Array, values: Array, panels: Array, pointers: Array, queries: Array, postings: Array
) -> None:
    """Fill the zeroed panels. For each rare column f, list at pointers[f]:pointers[f + 1] the queries that use it.

    This is a counting sort. `pointers` comes zeroed, with two more entries than there are columns.
    """
    common_width = panels.shape[1]
    # Count each rare column's uses two places on, so that the running sum leaves its start at pointers[f + 1].
    for entry in range(indptr[0], indptr[-1]):
        is_rare = indices[entry] >= common_width
        pointers[indices[entry] + 2] += is_rare
    for column in range(2, len(pointers)):
        pointers[column] += pointers[column - 1]
    # Filling a column's list moves pointers[f + 1] from its start to its end.
    for query in range(len(indptr) - 1):
        for entry in range(indptr[query], indptr[query + 1]):
            column = indices[entry]
            if column < common_width:
                panels[query // PANEL, column, query % PANEL] = values[entry]
            else:
                position = pointers[column + 1]
                pointers[column + 1] = position + 1
                queries[position] = query
                postings[position] = values[entry]


@vectorised
def add_rare_products(
    tile: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    common_width: int,
    pointers: Array,
    queries: Array,
    postings: Array,
    first_rare: Array,
) -> None:
    """Add the products over the rare columns, and note in `first_rare` the entry at which each centre's begin."""
    for centre in range(tile.shape[0]):
        row = tile[centre]
        first, stop = indptr[centre], indptr[centre + 1]
        while first < stop and indices[first] < common_width:
            first += 1
        first_rare[centre] = first
        for entry in range(first, stop):
            column, value = indices[entry], values[entry]
            for position in range(pointers[column], pointers[column + 1]):
                row[queries[position]] += value * postings[position]


def _emit_panel(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    *arrays, first_query, start, stop = arguments
    row, panel, indices, values = simd.array_arguments(context, builder, signature, arrays)
    vectors = Vectors(builder, context.get_value_type(signature.args[0].dtype))
    products = vectors.accumulators()
    with cgutils.for_range(builder, stop, start=start) as entry:
        column = builder.zext(builder.load(builder.gep(indices.data, [entry.index])), INDEX)
        vectors.accumulate(products, vectors.broadcast(values, entry.index), vectors.load_panel(panel, column))
    for query, product in zip(vectors.across_panel(first_query), products, strict=True):
        vectors.add_to(row, query, builder.load(product))


@intrinsic
def _add_whole_panel(context, row, panel, indices, values, first_query, start, stop):  # type: ignore[no-untyped-def]
    """row[first_query : first_query + PANEL] += values[start:stop] · panel[indices[start:stop]]."""
    return types.void(row, panel, indices, values, types.int64, types.int64, types.int64), _emit_panel


@inlined
def _add_panel_plainly(
    row: Array, panel: Array, indices: Array, values: Array, first_query: int, start: int, stop: int
) -> None:
    """The same in plain loops, which also serve a last panel that is not full."""
    products = row[first_query : first_query + PANEL]
    for entry in range(start, stop):
        value, queries = values[entry], panel[indices[entry]]
        for query in range(len(products)):
            products[query] += value * queries[query]


@vectorised
def _add_common_in_vectors(
    tile: Array, indptr: Array, indices: Array, values: Array, first_rare: Array, panels: Array
) -> None:
    for number in range(len(panels)):
        panel, first_query = panels[number], number * PANEL
        for centre in range(tile.shape[0]):
            row, start, stop = tile[centre], indptr[centre], first_rare[centre]
            if first_query + PANEL <= len(row):
                _add_whole_panel(row, panel, indices, values, first_query, start, stop)
            else:
                _add_panel_plainly(row, panel, indices, values, first_query, start, stop)


@vectorised
def _add_common_plainly(
    tile: Array, indptr: Array, indices: Array, values: Array, first_rare: Array, panels: Array
) -> None:
    for number in range(len(panels)):
        panel, first_query = panels[number], number * PANEL
        for centre in range(tile.shape[0]):
            _add_panel_plainly(tile[centre], panel, indices, values, first_query, indptr[centre], first_rare[centre])


@cache
def vectors_are_available(dtype: np.dtype[np.floating]) -> bool:
    def trial() -> None:
        tile, panels = np.empty((0, 0), dtype), np.empty((0, 0, PANEL), dtype)
        entries = np.empty(0, np.int64)
        _add_common_in_vectors(tile, entries, np.empty(0, np.uint32), np.empty(0, dtype), entries, panels)

    return simd.compiles(trial, "sparse products")


def add_common_products(
    tile: Array, indptr: Array, indices: Array, values: Array, first_rare: Array, panels: Array
) -> None:
    """Add the products over the common columns, which are each centre's entries before `first_rare`."""
    add = _add_common_in_vectors if vectors_are_available(tile.dtype) else _add_common_plainly
    add(tile, indptr, indices, values, first_rare, panels)
