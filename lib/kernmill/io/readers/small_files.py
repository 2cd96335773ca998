"""Small files, which one task reads in a run and joins. Each would otherwise cost Python's overhead in every pass."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any, TypeVar

from kernmill.data.blocks import BLOCK_BYTES

T = TypeVar("T")

SMALL_BYTES = 64 << 10
_RUNS_FROM = 64  # small files


@dataclass(frozen=True)
class Members:
    """The whole files that one batch joins, and the line of the batch at which each starts."""

    files: tuple[str, ...]
    first_lines: tuple[int, ...]
    header_lines: int = 0  # of each file, which the batch lacks

    @staticmethod
    def of(files: Iterable[str], line_counts: Sequence[int], header_lines: int = 0) -> Members:
        return Members(tuple(files), tuple(accumulate(line_counts[:-1], initial=0)), header_lines)

    def file_and_line(self, line: int) -> tuple[str, int]:
        """The file that has this line of the batch, and the line's number in it."""
        member = bisect_right(self.first_lines, line) - 1
        return self.files[member], self.header_lines + line - self.first_lines[member] + 1


def in_runs(sources: Sequence[T], file_sizes: Sequence[int | None], tasks: int) -> list[list[T]]:
    """Neighbouring small files together, and every other source alone. There is a run for every task."""
    sizes = [math.inf if size is None or size > SMALL_BYTES else size for size in file_sizes]
    small_files = sum(map(math.isfinite, sizes))
    longest = math.ceil(small_files / tasks) if small_files >= _RUNS_FROM else 1
    runs: list[list[T]] = []
    filled = math.inf
    for source, size in zip(sources, sizes, strict=True):
        if filled + size > BLOCK_BYTES or len(runs[-1]) == longest:
            runs.append([])
            filled = 0
        runs[-1].append(source)
        filled += size
    return runs


def joined(
    files: Iterable[Iterator[T]],
    kind: Callable[[T], object],
    size: Callable[[Any], int],
    join: Callable[[list[Any]], T],
) -> Iterator[T]:
    """Each file's items. Neighbours that have only one, of the same `kind`, are joined; a kind of None never is."""
    waiting: list[T] = []
    waiting_kind, filled = None, 0
    for items in files:
        first = list(islice(items, 2))
        item_kind = kind(first[0]) if len(first) == 1 else None
        if waiting and (item_kind is None or item_kind != waiting_kind or filled > BLOCK_BYTES):
            yield join(waiting) if len(waiting) > 1 else waiting[0]
            waiting, filled = [], 0
        if item_kind is None:
            yield from chain(first, items)
        else:
            waiting += first
            waiting_kind, filled = item_kind, filled + size(first[0])
    if waiting:
        yield join(waiting) if len(waiting) > 1 else waiting[0]
