"""Sending each row to one of many targets, in time that is linear in the rows.

Cutting every block into a piece for every target would make blocks × targets pieces, in the end one for each row.
So with many targets a block is cut into a few dozen pieces, for ranges of targets. The pieces of as many neighbouring
blocks are joined into a new block, which is cut again, until the ranges are single targets.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from kernmill.core.arrays import Array, positions_by_value
from kernmill.core.partitions import Partitions

ONE_STAGE_UP_TO = 1024  # targets
FAN_OUT = 64


class Rows(Protocol):
    def take(self, positions: Array) -> Self: ...

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """One after the other."""


H = TypeVar("H")
R = TypeVar("R", bound=Rows)


@dataclass(frozen=True)
class Addressed(Generic[R]):
    """A block's rows with a target for each. `source` numbers the blocks."""

    source: int
    rows: R
    targets: Array


def to_targets(blocks: Partitions[Addressed[R]], sources: int, targets: int) -> Partitions[tuple[int, R]]:
    """(target, some of its rows) pairs, ready for `group`."""
    if targets > ONE_STAGE_UP_TO:
        stages = math.ceil(math.log(targets, FAN_OUT))
        fan = math.ceil(targets ** (1 / stages))
        for span in (fan**later for later in range(stages - 1, 0, -1)):
            sources = math.ceil(sources / fan)
            blocks = _regrouped(blocks, fan, span, sources, math.ceil(targets / span))

    def cut(block: Addressed[R]) -> Iterator[tuple[int, R]]:
        return ((target, block.rows.take(positions)) for target, positions in positions_by_value(block.targets))

    return blocks.flat_map(cut)


def _regrouped(
    blocks: Partitions[Addressed[R]], fan: int, span: int, sources: int, ranges: int
) -> Partitions[Addressed[R]]:
    """Each block falls into about `fan` ranges of `span` targets, so `fan` neighbours' pieces make one block again."""

    def cut(block: Addressed[R]) -> Iterator[tuple[int, Addressed[R]]]:
        source = block.source // fan
        for number, positions in positions_by_value(block.targets // span):
            yield number * sources + source, Addressed(source, block.rows.take(positions), block.targets[positions])

    def join(group: tuple[int, list[Addressed[R]]]) -> Addressed[R]:
        _, pieces = group
        rows = type(pieces[0].rows).stacked([piece.rows for piece in pieces])
        return Addressed(pieces[0].source, rows, np.concatenate([piece.targets for piece in pieces]))

    return blocks.flat_map(cut).group(ranges * sources).map(join)


def meetings(
    hosts: Partitions[tuple[int, H]], guests: Partitions[tuple[int, R]], keys: int, tasks: int | None = None
) -> Partitions[tuple[int, H, R]]:
    """For each key that has guests, in order: the key, its one host, and all the guests' rows."""

    def meet(group: tuple[int, list[tuple[bool, Any]]]) -> Iterator[tuple[int, H, R]]:
        key, arrivals = group
        (host,) = (item for is_host, item in arrivals if is_host)
        if pieces := [item for is_host, item in arrivals if not is_host]:
            yield key, host, type(pieces[0]).stacked(pieces)

    def marked(is_host: bool) -> Callable[[tuple[int, Any]], tuple[int, tuple[bool, Any]]]:
        return lambda pair: (pair[0], (is_host, pair[1]))

    return guests.map(marked(False)).followed_by(hosts.map(marked(True))).group(keys, tasks).flat_map(meet)
