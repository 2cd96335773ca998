"""A batch of rows, which every reader yields; its rows that cannot be read; and where a model's rows came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import mix, uniform
from kernmill.core.threads import spans
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, content_hashes, matrix_bytes, stack

if TYPE_CHECKING:
    import pyarrow as pa


def ids_as_text(ids: pa.Array | None, rows: int) -> pa.Array:
    """Text, since the files of later updates may give ids another type. Null where there is none that text can hold."""
    import pyarrow as pa

    try:
        return pa.nulls(rows, pa.string()) if ids is None else ids.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(rows, pa.string())


@dataclass(frozen=True)
class Origins:
    rows: Array  # their numbers
    ids: pa.Array | None = None

    def take(self, positions: Array) -> Origins:
        return Origins(self.rows[positions], None if self.ids is None else self.ids.take(positions))

    @staticmethod
    def stacked(parts: Sequence[Origins]) -> Origins:
        rows = np.concatenate([part.rows for part in parts])
        if all(part.ids is None for part in parts):
            return Origins(rows)
        import pyarrow as pa

        return Origins(rows, pa.concat_arrays([ids_as_text(part.ids, len(part.rows)) for part in parts]))


BLOCK_BYTES = 4 << 20


def even_spans(rows: int, most: int) -> list[slice]:
    """The fewest that have at most so many rows each, all of about one size."""
    return spans(rows, math.ceil(rows / math.ceil(rows / most))) if rows else []


@dataclass(frozen=True)
class Block:
    """The blocks of one data set cover ranges of row numbers that do not overlap, ascending within each."""

    rows: Array  # their numbers
    X: Matrix
    labels: Labels
    weights: Array | None = None
    ids: pa.Array | None = None  # the user's id column
    skipped: Array | None = None  # marks bad rows, which keep their place in predictions
    # Until a table is encoded, these are its categories and texts, and X has its numbers and dates, with NaN for a gap.
    strings: tuple[pa.Array, ...] = ()
    source_rows: Array | None = None  # their numbers in the input, if they have been numbered anew
    times: Array | None = None  # of --time-col
    groups: Array | None = None  # hashes of --group-col
    places: Array | None = None  # from 0 to 1. Every split of the rows takes a range of them; see learner/splitter.py.
    units: Array | None = None  # keys that a row shares with its copies, its group, or its stretch of time

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, object]:
        """With copies of the strings, since Arrow pickles a slice with all of the array that it was cut from."""
        return vars(self) | {"strings": tuple(_joined([column]) for column in self.strings)}

    @property
    def nbytes(self) -> int:
        return matrix_bytes(self.X) + self.rows.nbytes + self.labels.codes.nbytes

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def row_places(self) -> Array:
        return uniform(self.rows, 0, "places") if self.places is None else self.places

    @property
    def row_units(self) -> Array:
        return self.rows if self.units is None else self.units

    @property
    def origins(self) -> Origins:
        return Origins(self.rows if self.source_rows is None else self.source_rows, self.ids)

    def with_features(self, X: Matrix) -> Block:
        return replace(self, X=X)

    def take(self, which: Array | slice) -> Block:
        """The rows at these positions, under this mask, or in this span. A span shares the block's dense arrays."""
        if isinstance(which, slice):
            positions = np.arange(which.start, which.stop)
        else:
            which = positions = np.flatnonzero(which) if which.dtype == bool else which
        return Block(
            self.rows[which],
            self.X[which],
            self.labels.take(positions),
            None if self.weights is None else self.weights[which],
            None if self.ids is None else self.ids.take(positions),
            None if self.skipped is None else self.skipped[which],
            tuple(column.take(positions) for column in self.strings),
            None if self.source_rows is None else self.source_rows[which],
            *(None if keys is None else keys[which] for keys in (self.times, self.groups, self.places, self.units)),
        )

    def content_hashes(self) -> Array:
        """64 bits of each row's features, encoded or not."""
        hashes = content_hashes(self.X)
        for column in self.strings:
            from kernmill.data.strings import text_hashes

            hashes = mix(hashes) + text_hashes(column)
        return hashes

    def usable(self) -> Block:
        return self if self.skipped is None else replace(self.take(~self.skipped), skipped=None)

    def pieces(self, rows: int) -> Iterator[Block]:
        return iter([self]) if len(self) <= rows else map(self.take, even_spans(len(self), rows))

    @classmethod
    def stacked(cls, parts: Sequence[Block]) -> Block:
        """Training rows one part after the other, whatever their numbers."""
        weighted = any(part.weights is not None for part in parts)
        origins = Origins.stacked([part.origins for part in parts])
        return Block(
            np.concatenate([part.rows for part in parts]),
            stack([part.X for part in parts]),
            Labels.concatenate([part.labels for part in parts]),
            np.concatenate([part.row_weights for part in parts]) if weighted else None,
            origins.ids,
            strings=tuple(map(_joined, zip(*(part.strings for part in parts), strict=True))),
            source_rows=origins.rows if any(part.source_rows is not None for part in parts) else None,
            times=_if_all_have([part.times for part in parts]),
            groups=_if_all_have([part.groups for part in parts]),
            units=_if_all_have([part.units for part in parts]),
            places=_if_all_have([part.places for part in parts]),
        )

    @staticmethod
    def concatenate(parts: Sequence[Block]) -> Block:
        """Training rows as one block, in row order however they were split."""
        whole = Block.stacked(sorted(parts, key=lambda part: part.rows[0] if len(part) else -1))
        return whole if (whole.rows[1:] >= whole.rows[:-1]).all() else whole.take(np.argsort(whole.rows, kind="stable"))


Mask = Callable[[Block], Array]


def _if_all_have(parts: Sequence[Array | None]) -> Array | None:
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if len(present) == len(parts) else None


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    import pyarrow as pa

    return pa.concat_arrays(columns)


@dataclass
class Faults:
    """The bad rows of one batch. A row is explained by the first check that it failed."""

    bad: Array
    _checks: list[tuple[Array, Callable[[int], str]]] = field(default_factory=list)

    def add(self, mask: Array, describe: Callable[[int], str]) -> None:
        if mask.any():
            self.bad |= mask
            self._checks.append((mask, describe))

    def describe(self, row: int) -> str:
        return next(describe(row) for mask, describe in self._checks if mask[row])
