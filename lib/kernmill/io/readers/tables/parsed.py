"""A table whose batches a library has parsed whole, each with the columns that it found."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.columns.values import holds_vectors
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, as_spelled, check_column_count


def parsed_table(place: str, parsed: Partitions[Rows | Unreadable], respread: int | None, may_lack: bool) -> Table:
    """`may_lack` says that a column which a batch lacks is null there, and no mistake."""
    parsed = parsed.cache("Parsing the files")
    is_vector = parsed.map(_columns_of).fold(_joined) or {}
    check_column_count(place, len(is_vector))
    names = list(is_vector)

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        def selected(own: Rows | Unreadable) -> Rows | Unreadable:
            if isinstance(own, Unreadable):
                return own
            present = own.batch.schema.names
            known = names if may_lack else present
            if problem := wanted.problem(known):
                return Unreadable(own.file, own.order, problem)
            spelled = as_spelled(wanted.names, known)
            columns = [own.batch[name] if name in present else pa.nulls(len(own.batch)) for name in spelled]
            return replace(own, batch=pa.record_batch(columns, wanted.names))

        return parsed.map(selected)

    vector_columns = tuple(name for name in names if is_vector[name])
    return Table(place, names, rows, respread=respread, vector_columns=vector_columns)


def _columns_of(rows: Rows | Unreadable) -> dict[str, bool]:
    """Whether each holds vectors."""
    if isinstance(rows, Unreadable):
        raise InputError(f"{rows.file}: {rows.message}")
    return {own.name: holds_vectors(own.type) for own in rows.batch.schema}


def _joined(left: dict[str, bool], right: dict[str, bool]) -> dict[str, bool]:
    return left | {name: is_vector or left.get(name, False) for name, is_vector in right.items()}
