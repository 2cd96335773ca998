"""Writing predictions, wave by wave, so that they are never all on the driver."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence

import pyarrow as pa

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.arrow import parquet_bytes
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replacing, replacing_folder
from kernmill.io.writers.tables import as_csv, as_json_lines, as_plain_text

Waves = Iterator[Partitions[pa.Table]]  # in row order
_OUR_PART = re.compile(r"\.?(part-\d{13}\.kernmill\.parquet|_SUCCESS)(\.crc)?|\.DS_Store")
_TITLE = "Predicting"


def check_output(target: Location) -> None:
    """Before the work, what would keep its results from being written."""
    _refuse_other_files(target)
    target.storage.check_writable(target.resolved().parent.path)


def _refuse_other_files(target: Location) -> None:
    if not target.name.endswith((".parquet", ".jsonl", ".csv")):
        raise InputError(f"--output {target} must end in .parquet, .jsonl or .csv.")
    for entry in target.entries():
        if not _OUR_PART.fullmatch(entry.name):
            raise InputError(f"{target} holds {entry.name}, which Kernmill did not write. Choose another --output.")


def print_predictions(waves: Waves, columns: Sequence[str]) -> None:
    sys.stdout.flush()
    for tables in waves:
        for text in tables.map(lambda table: as_plain_text([table[name] for name in columns])).stream():
            sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def write_predictions(target: Location, waves: Waves, in_parts: bool) -> None:
    """With `in_parts`, Parquet is a folder that the tasks write. Otherwise one file streams through the driver."""
    _refuse_other_files(target)
    if not target.name.endswith(".parquet"):
        _write_text(target, waves)
    elif in_parts:
        _write_parts(target, waves)
    else:
        _write_parquet(target, waves)


def _first_row(table: pa.Table) -> int:
    return table["row"][0].as_py()


def _write_text(target: Location, waves: Waves) -> None:
    is_csv = target.name.endswith(".csv")

    def encode(table: pa.Table) -> bytes:
        try:
            return as_csv(table, header=_first_row(table) == 0) if is_csv else as_json_lines(table)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"the id column cannot be written as text ({error}). Use a .parquet output.") from None

    with replacing(target) as file:
        for tables in waves:
            for text in tables.map(encode).stream(_TITLE):
                file.write(text)


def _write_parquet(target: Location, waves: Waves) -> None:
    import pyarrow.parquet as pq

    with replacing(target) as file:
        stream = (table for tables in waves for table in tables.stream(_TITLE))
        first = next(stream)
        with pq.ParquetWriter(file, first.schema) as writer:
            writer.write_table(first)
            for table in stream:
                writer.write_table(table)


def _write_parts(target: Location, waves: Waves) -> None:
    with replacing_folder(target) as draft:
        folder = draft.path

        def part(table: pa.Table) -> tuple[str, bytes | None, None]:
            return f"{folder}/part-{_first_row(table):013d}.kernmill.parquet", parquet_bytes(table), None

        for tables in waves:
            target.storage.write_each(tables.map(part), _TITLE)
