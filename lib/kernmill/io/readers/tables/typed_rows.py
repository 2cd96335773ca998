"""Batches of Parquet files and DataFrames, in the few Arrow types that the rest of the reader knows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kernmill.io.readers.tables.table import LONG_FIELD, MAX_FIELD_BYTES, Rows, Unreadable, sized

_VIEW = pa.string_view()


def typed_rows(file: str, part: int, batches: Iterable[pa.RecordBatch]) -> Iterator[Rows | Unreadable]:
    """One part of a file, as batches of about a block. A row that holds text over the limit is marked as malformed."""
    for number, batch in enumerate(sized(map(_plain_batch, batches))):
        yield Rows(file, (part, number), batch, malformed=long_fields(batch))


def _plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not any(isinstance(kind, pa.DictionaryType) or kind.num_fields or kind == _VIEW for kind in batch.schema.types):
        return batch
    return pa.record_batch([plain_column(column) for column in batch.columns], batch.schema.names)


def plain_column(column: pa.Array) -> pa.Array:
    """Dictionaries and string views, as pandas and Polars write them, become ordinary values, in lists too."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain_column(column.dictionary).take(column.indices)
    if pa.types.is_string_view(kind):
        return column.cast(pa.string())
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if is_list and (pa.types.is_dictionary(kind.value_type) or pa.types.is_string_view(kind.value_type)):
        whole = pa.concat_arrays([column])  # `from_arrays` takes no mask with a slice's offsets
        return type(whole).from_arrays(whole.offsets, plain_column(whole.values), mask=whole.is_null())
    return column


def long_fields(batch: pa.RecordBatch) -> dict[int, str]:
    found: dict[int, str] = {}
    if batch.get_total_buffer_size() <= MAX_FIELD_BYTES:
        return found
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        if is_text and column.nbytes > MAX_FIELD_BYTES:
            rows = pc.indices_nonzero(pc.greater(pc.binary_length(column), MAX_FIELD_BYTES))
            found |= dict.fromkeys(rows.to_pylist(), f"in the column {name!r}, {LONG_FIELD}")
    return found
