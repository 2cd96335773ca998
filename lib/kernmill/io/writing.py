"""Predictions as Arrow tables and as text, written wave by wave so that they are never all on the driver."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map, spans
from kernmill.data.arrow import list_array, parquet_bytes, rows_array
from kernmill.data.predictions import Predictions, Scored, best_labels
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replacing, replacing_folder
from kernmill.targets.base import Target

_PER_LABEL = ("scores", "probabilities", "top_labels", "top_scores", "top_probabilities")
COLUMNS = ("row", "prediction", "score", "probability", *_PER_LABEL)


@dataclass(frozen=True)
class Tabulator:
    target: Target
    probabilities: bool
    top_k: int | None = None
    id_col: str | None = None

    def __post_init__(self) -> None:
        self.target.refuse_meaningless({"top_k": self.top_k})

    def table(self, scored: Scored, more_columns: dict[str, pa.Array] | None = None) -> pa.Table:
        block, predictions = scored
        columns = {"prediction": self.target.prediction_column(predictions)}
        if self.top_k:
            columns |= self._best(predictions, self.top_k)
        else:
            for name, values in self.target.score_columns(predictions, self.probabilities).items():
                columns[name] = pa.array(values) if values.ndim == 1 else rows_array(values)
        columns |= more_columns or {}
        if block.skipped is not None:  # a skipped row stays in the output, with nulls
            kept = pa.array(np.arange(len(block)), mask=block.skipped)
            columns = {name: column.take(kept) for name, column in columns.items()}
        identity = {"row": pa.array(block.rows)}
        if self.id_col in columns:
            raise InputError(f"--id-col {self.id_col!r} is the name of a prediction column. Rename it.")
        if self.id_col:
            identity[self.id_col] = block.ids
        return pa.table(identity | columns)

    def _best(self, predictions: Predictions, count: int) -> dict[str, pa.Array]:
        best = best_labels(predictions.ranking, count)
        labels = self.target.vocabulary.arrow().take(best.ravel())
        columns = {
            "top_labels": list_array(labels, np.arange(len(best) + 1) * best.shape[1]),
            "top_scores": rows_array(np.take_along_axis(self.target.scores_by_label(predictions), best, 1)),
        }
        if self.probabilities and predictions.probabilities is not None:
            columns["top_probabilities"] = rows_array(np.take_along_axis(predictions.probabilities, best, 1))
        return columns


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _json(column: pa.Array) -> pa.Array:
    """Each value as JSON text. NaN and infinity become null, and a whole float keeps its .0."""
    if pa.types.is_list(column.type):
        items = pa.ListArray.from_arrays(column.offsets, _json(column.values), mask=column.is_null())
        text = _joined("[", pc.binary_join(items, ","), "]")
    elif pa.types.is_struct(column.type):
        text = _json_objects([field.name for field in column.type], column.flatten())
    elif pa.types.is_floating(column.type):
        text = pc.if_else(pc.is_finite(column), column.cast(pa.string()), None)
        text = pc.if_else(pc.match_substring_regex(text, "[.e]"), text, _joined(text, ".0"))
    elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        text = column.cast(pa.string())
    else:
        text = pc.replace_substring_regex(column.cast(pa.string()), r'(["\\])', r"\\\1")
        if pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py():
            for code in range(32):
                text = pc.replace_substring(text, chr(code), f"\\u{code:04x}")
        text = _joined('"', text, '"')
    return text.fill_null("null")


def _json_objects(names: list[str], columns: list[pa.Array]) -> pa.Array:
    parts = []
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        opening = "," if position else "{"
        parts += [f"{opening}{json.dumps(name)}:", _json(column)]
    return _joined(*parts, "}")


def _lines(text: pa.Array) -> bytes:
    lines = _joined(text, "\n")
    as_one_list = list_array(lines, np.array([0, len(lines)]))
    [joined] = pc.binary_join(as_one_list, "")
    return bytes(joined.as_buffer())


def as_plain_text(columns: list[pa.ChunkedArray]) -> bytes:
    """One row a line, with tabs between its columns; an empty line for a skipped row."""
    return _lines(pc.binary_join_element_wise(*map(_plain_text, columns), "\t").fill_null(""))


def _plain_text(column: pa.ChunkedArray) -> pa.Array:
    """Label sets are joined by commas, and line breaks are escaped."""
    column = column.combine_chunks()
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    text = column.cast(pa.string())
    for line_break, escape in (("\n", "\\n"), ("\r", "\\r")):
        text = pc.replace_substring(text, line_break, escape)
    return text


def as_json_lines(table: pa.Table) -> bytes:
    return _lines(_json_objects(table.column_names, [column.combine_chunks() for column in table.columns]))


def _inert(text: pa.Array) -> pa.Array:
    """A spreadsheet would run text that starts like a formula, so an apostrophe goes before it."""
    formula = pc.match_substring_regex(text, r"^[=+\-@\t\r]")
    number = pc.match_substring_regex(text, r"^[+-](\d+(\.\d+)?)?$")
    return pc.if_else(pc.and_not(formula, number), _joined("'", text), text)


def as_csv(table: pa.Table, header: bool) -> bytes:
    """Lists are JSON arrays in one field."""
    from pyarrow import csv

    columns = []
    for column in (table[name].combine_chunks() for name in table.column_names):
        if pa.types.is_list(column.type):
            column = pc.if_else(column.is_null(), None, _json(column))
        elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            column = _inert(column.cast(pa.string()))
        columns.append(column)
    sink = pa.BufferOutputStream()
    names = _inert(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table(columns, names=names), sink, csv.WriteOptions(include_header=header))
    return bytes(sink.getvalue())


Waves = Iterator[Partitions[pa.Table]]  # in row order
_OUR_PART = re.compile(r"\.?(part-\d{13}\.kernmill\.parquet|_SUCCESS)(\.crc)?|\.DS_Store")
_TITLE = "Predicting"
_ROWS_OF_A_TASK = 8192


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

    def encode_in_spans(table: pa.Table) -> bytes:
        return b"".join(parallel_map(lambda span: encode(table[span]), spans(len(table), _ROWS_OF_A_TASK)))

    with replacing(target) as file:
        for tables in waves:
            for text in tables.map(encode_in_spans).stream(_TITLE):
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
