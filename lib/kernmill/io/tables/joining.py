"""The batches of a run of small files as one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import offsets
from kernmill.io.small_files import Members, joined
from kernmill.io.tables.table import Rows, Unreadable


def joined_rows(files: Iterable[Iterator[Rows | Unreadable]]) -> Iterator[Rows | Unreadable]:
    """Each file must be a whole one, unless it is the only one."""
    return joined(files, _kind, _size, _one_batch)


def _kind(rows: Rows | Unreadable) -> pa.Schema | None:
    """A file with a fault stays alone, as does one with dictionaries of its own."""
    if isinstance(rows, Unreadable) or rows.malformed or not len(rows.batch):
        return None
    schema = rows.batch.schema
    return None if any(map(pa.types.is_dictionary, schema.types)) else schema


def _size(rows: Rows | Unreadable) -> int:
    return int(rows.batch.get_total_buffer_size()) if isinstance(rows, Rows) else 0


def _one_batch(files: list[Rows | Unreadable]) -> Rows:
    parts = [rows for rows in files if isinstance(rows, Rows)]
    line_counts = [rows.line_count or len(rows.batch) for rows in parts]
    placed = list(zip(offsets(line_counts).tolist(), parts, strict=False))
    lines = [first + rows.lines for first, rows in placed if rows.lines is not None]
    return Rows(
        parts[0].file,
        parts[0].order,
        pa.Table.from_batches([rows.batch for rows in parts]).combine_chunks().to_batches()[0],
        np.concatenate(lines) if lines else None,
        sum(line_counts),
        tuple(first + line for first, rows in placed for line in rows.blank_lines),
        members=Members.of((rows.file for rows in parts), line_counts),
    )
