"""Flat and ragged numpy arrays. Row i of a ragged array is values[indptr[i]:indptr[i + 1]]."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def offsets(counts: Array | Sequence[int]) -> Array:
    """The indptr of rows that have these lengths."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def owners(indptr: Array) -> Array:
    """For each entry of a ragged array, its row."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def ragged_take(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """The indptr of the chosen rows, and the positions of their entries."""
    starts = indptr[:-1][rows]
    counts = indptr[1:][rows] - starts
    taken = offsets(counts)
    return taken, np.repeat(starts - taken[:-1], counts) + np.arange(taken[-1])


def positions_in(known: Array, wanted: Array) -> Array:
    """Where each wanted value stands in the sorted array `known`, or −1."""
    if not len(known):
        return np.full(len(wanted), -1)
    positions = known.searchsorted(wanted)
    positions[known.take(positions, mode="clip") != wanted] = -1
    return positions


def positions_by_value(values: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct whole number, ascending, with the ascending positions where it stands. It costs one sort."""
    if len(values):
        is_short = values.min() >= 0 and values.max() < 1 << 16  # these get a radix sort
        order = np.argsort(values.astype(np.uint16) if is_short else values, kind="stable")
        ordered = values[order]
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        for value, (start, stop) in zip(ordered[starts].tolist(), pairwise([*starts.tolist(), None]), strict=True):
            yield value, order[start:stop]


def largest(values: Array, count: int) -> Array:
    """The positions of so many, or of all, with the largest first. Ties go to the first."""
    count = min(count, len(values))
    found = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return np.asarray(found[np.argsort(-values[found], kind="stable")[:count]])
