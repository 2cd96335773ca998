"""Columns whose values stand in folder names, such as day=3, and not in the files."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from kernmill.core.partitions import Partitions
from kernmill.io.readers.listing import Listing
from kernmill.io.readers.small_files import Members
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, matches

_NULL = "__HIVE_DEFAULT_PARTITION__"


def with_partition_columns(table: Table, listing: Listing) -> Table:
    """Their values are text, as spelled. A column that the files hold themselves is read from the files."""
    logged = listing.delta.partition_values if listing.delta else {}
    values = {file.path: _folder_values(listing.source.path, file.path) for file in listing.files} | logged
    every_key = dict.fromkeys(key for file in listing.files for key in values[file.path])
    keys = [key for key in every_key if not matches(key, table.names)]
    if not keys:
        return table
    gap = "" if table.is_text else None

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        names = wanted.names
        key_of = {name: key for name in names for key in matches(name, keys)}
        of_files = [name for name in names if name not in key_of] or table.names[-1:]  # one must count the rows

        def completed(rows: Rows | Unreadable) -> Rows | Unreadable:
            if isinstance(rows, Unreadable):
                return rows
            columns = dict(zip(of_files, rows.batch.columns, strict=True))
            members = rows.members or Members((rows.file,), (0,))
            lines = np.arange(len(rows.batch)) if rows.lines is None else rows.lines
            file_of_row = np.searchsorted(members.first_lines, lines, side="right") - 1
            for name, key in key_of.items():
                of_each_file = pa.array([values[file].get(key) or gap for file in members.files], pa.string())
                columns[name] = of_each_file.take(file_of_row)
            return replace(rows, batch=pa.record_batch([columns[name] for name in names], names))

        return table.rows(replace(wanted, names=of_files)).map(completed)

    return replace(table, names=table.names + keys, rows=rows, partition_columns=tuple(keys))


def _folder_values(source: str, path: str) -> dict[str, str | None]:
    """From the folders below the one that the user named, as for Spark."""
    if "=" not in path:
        return {}
    named = os.path.commonpath([source, path])
    values: dict[str, str | None] = {}
    for folder in PurePosixPath(path).relative_to(named).parent.parts:
        key, equals, value = folder.partition("=")
        if key and equals:
            values[unquote(key)] = None if value == _NULL else unquote(value)
    return values
