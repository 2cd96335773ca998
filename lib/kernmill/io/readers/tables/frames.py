"""pandas and Polars frames, Arrow tables, dicts and arrays: as a table for a fit, or through a model's transform."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Block, Faults, even_spans
from kernmill.data.columns.base import Column
from kernmill.data.columns.values import GAPS, gap_numbers
from kernmill.data.columns.vectors import vectors
from kernmill.data.matrix import Matrix, as_matrix, is_sparse, stack, to_csr, to_dense
from kernmill.data.schema import Schema
from kernmill.data.transform import Transform
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ColumnOptions, Expectation, ReadOptions, model_rules
from kernmill.io.readers.tables.chunks import too_short
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, sized

PLACE = "X"
_ROWS_OF_A_TASK = 1 << 14


def is_frame(X: Any) -> bool:
    """A pandas frame whose columns are all sparse is a sparse matrix."""
    if not _is_pandas(X):
        return hasattr(X, "columns")
    import pandas as pd

    return X.ndim == 2 and not (X.shape[1] and all(isinstance(array.dtype, pd.SparseDtype) for array in _arrays_of(X)))


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc")


def _arrays_of(frame: Any) -> Iterable[Any]:
    """A pandas frame's columns. Making a series of each would take longer than reading a row."""
    if hasattr(frame, "_iter_column_arrays"):
        return frame._iter_column_arrays()
    return (series.array for _, series in frame.items())


def column_names(frame: Any) -> list[Any]:
    if _is_pandas(frame):
        return list(frame.columns.tolist())
    return list(getattr(frame, "column_names", frame.columns))


def read_frame(frame: Any, options: ColumnOptions, schema: Schema | None = None) -> Dataset:
    """Rows for a fit, without labels. Unless a schema names the features, every column is one."""
    table = _table(frame)
    reading = ReadOptions(**vars(options), features_col=None if schema else tuple(table.names))
    return read_table(table, PLACE, reading, Expectation(schema, needs_labels=False))


def _table(frame: Any) -> Table:
    names = list(map(str, column_names(frame)))

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        batch = arrow_batch(frame, wanted.indices(names, PLACE), wanted.names)
        return LocalPartitions([Rows(PLACE, (number,), part) for number, part in enumerate(sized([batch]))])

    kinds = map(str, getattr(frame, "dtypes", ()))
    categories = tuple(
        name for name, kind in zip(names, kinds, strict=False) if kind.startswith(("category", "period", "interval"))
    )
    return Table(PLACE, names, rows, category_columns=categories)


def arrow_batch(
    frame: Any, indices: Sequence[int], names: Sequence[str], kinds: Sequence[Column] | None = None
) -> pa.RecordBatch:
    """The columns at these indices, under these names. `kinds` are a model's, for the same columns."""

    if _is_pandas(frame):
        arrays = list(_arrays_of(frame))
        spellers: list[Callable[[object], str]] = (
            [column.as_text for column in kinds] if kinds else [str] * len(indices)
        )
        columns = [_from_pandas(arrays[index], as_text) for index, as_text in zip(indices, spellers, strict=True)]
    else:
        table = frame if isinstance(frame, pa.Table) else frame.to_arrow()
        columns = [table.column(index) for index in indices]
    return pa.RecordBatch.from_arrays(list(map(_in_one_piece, columns)), list(names))


def _in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not hasattr(column, "chunks"):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _from_pandas(array: Any, as_text: Callable[[object], str]) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    dtype = array.dtype.categories.dtype if isinstance(array.dtype, pd.CategoricalDtype) else array.dtype
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):  # spelled as pandas writes them to CSV
        coded = pd.Categorical(array)
        spellings = pa.array(list(map(str, coded.categories)), pa.string())
        return spellings.take(pa.array(coded.codes, mask=coded.codes < 0))
    if hasattr(array, "__arrow_array__"):
        return array.__arrow_array__()
    if isinstance(array.dtype, pd.CategoricalDtype | pd.DatetimeTZDtype):
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # categories of several types
            return pa.array(pd.Series(array), from_pandas=True)
    values = np.asarray(array)
    return from_objects(values, as_text) if values.dtype == object else pa.array(values, from_pandas=True)


def from_objects(values: Sequence[Any] | Array, as_text: Callable[[object], str]) -> pa.Array | pa.ChunkedArray:
    """Python's values. Those of mixed types become text, since Arrow would bend each to its neighbours' type.

    But if most are vectors, they become lists of float64.
    """
    import pandas as pd

    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, TypeError):
        column = pa.array(values, from_pandas=True)
        if len(values) == 1 or not (pa.types.is_temporal(column.type) or pa.types.is_floating(column.type)):
            return column
        types = set(map(type, values)) - {type(None), type(pd.NaT), type(pd.NA)}
        if len(types) == 1 or types == {int, float}:
            return column
    present = [None if pd.isna(value) is True else value for value in values]
    if 2 * sum(map(_is_vector, present)) >= max(1, sum(value is not None for value in present)):
        with suppress(ValueError, TypeError):  # they hold something other than numbers
            return pa.array(list(map(_as_floats, present)), pa.list_(pa.float64()))
    return pa.array([None if value is None else as_text(value) for value in present], pa.string())


def _is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) or hasattr(value, "toArray")  # as Spark ML's vectors have


def _as_floats(value: Any) -> Array | None:
    """A value that is no vector and no gap becomes an empty one, so that its row is refused."""
    if _is_vector(value):
        return np.asarray(value.toArray() if hasattr(value, "toArray") else value, np.float64).ravel()
    return None if value is None or (isinstance(value, str) and value.strip() in GAPS) else np.empty(0)


def is_records(X: Any) -> bool:
    """One dict, or a list of them, which may be empty."""
    return isinstance(X, Mapping) or (isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)))


def table_features(X: Any, schema: Schema, options: ColumnOptions) -> Matrix:
    """The features of a frame or of records, whose columns are found by name."""
    return _features(_model_batch(X, schema), schema, options)


def table_blocks(X: Any, schema: Schema, options: ColumnOptions) -> list[Block]:
    """The same rows as they were read, and not encoded."""
    transform, blocks = _read(_model_batch(X, schema), schema, options)
    transform.warn_of_surprises(blocks)
    return blocks


def vector_features(X: Any, schema: Schema) -> Matrix:
    """Of a frame, for a model of one column of vectors."""
    (name,) = names = list(schema.columns or ())
    batch = arrow_batch(X, _indices(names, column_names(X)), names)
    if not len(batch):
        return np.empty((0, schema.features))
    faults = Faults(np.zeros(len(batch), bool))
    matrix, lengths = vectors(name, batch[name], faults)
    faults.add((lengths >= 0) & (lengths != schema.features), lambda row: too_short(lengths[row], schema.features))
    if faults.bad.any():
        row = int(faults.bad.argmax())
        raise InputError(f"{PLACE} row {row + 1}: {faults.describe(row)}")
    return matrix


def with_gaps_filled(X: Matrix, schema: Schema, options: ColumnOptions) -> Matrix:
    """A matrix that stands for a table of plain numbers has the table's gaps: NaN, and the stated values."""
    if X.shape[1] != len(schema.kinds):
        return X
    values, stated = X.data if is_sparse(X) else X, gap_numbers(options.stated_gaps + schema.na_values)
    has_stated_gaps = bool(stated) and (np.isin(values.astype(np.float64), stated).any() or 0 in stated)
    if not (has_stated_gaps or np.isnan(values).any()):
        return X
    return _features(_matrix_batch(X, schema), schema, options)


def _matrix_batch(X: Matrix, schema: Schema) -> pa.RecordBatch:
    """Its columns are the model's, by position."""
    return pa.RecordBatch.from_arrays(list(map(pa.array, to_dense(X).T)), [column.name for column in schema.kinds])


def _features(batch: pa.RecordBatch, schema: Schema, options: ColumnOptions) -> Matrix:
    if not len(batch):
        return to_csr(np.empty((0, schema.features), np.float32))
    transform, blocks = _read(batch, schema, options)
    return stack(list(transform.encode(blocks)))


def _read(batch: pa.RecordBatch, schema: Schema, options: ColumnOptions) -> tuple[Transform, list[Block]]:
    transform = Transform(schema, model_rules(schema, options))
    parts = [batch] if len(batch) == 1 else sized(batch[span] for span in even_spans(len(batch), _ROWS_OF_A_TASK))
    return transform, transform.read(list(parts), PLACE)


def _model_batch(X: Any, schema: Schema) -> pa.RecordBatch:
    names = [column.name for column in schema.kinds]
    if is_records(X):
        return _records_batch([X] if isinstance(X, Mapping) else X, schema.kinds)
    if not is_frame(X) and all(column.is_plain for column in schema.kinds) and np.shape(X)[1:] == (len(names),):
        return _matrix_batch(as_matrix(X if sparse.issparse(X) else np.asarray(X)), schema)
    if not is_frame(X):
        raise InputError(
            f"the model encodes named columns, so X must be a DataFrame, a dict or a list of dicts with {names}."
        )
    return arrow_batch(X, _indices(names, column_names(X)), names, schema.kinds)


def _records_batch(records: Sequence[Any], kinds: Sequence[Column]) -> pa.RecordBatch:
    names = [column.name for column in kinds]
    rows = [_record_values(record, names, number) for number, record in enumerate(records, 1)]
    columns = [from_objects([row[index] for row in rows], column.as_text) for index, column in enumerate(kinds)]
    return pa.RecordBatch.from_arrays(columns, names)


def _record_values(record: Any, names: list[str], number: int) -> list[Any]:
    if not isinstance(record, Mapping):
        raise InputError(f"{PLACE} row {number}: it is a {type(record).__name__}. Give every row as a dict.")
    if all(map(record.__contains__, names)):
        return [record[name] for name in names]
    values = list(record.values())
    return [values[index] for index in _indices(names, record, f"{PLACE} row {number}")]


def _indices(names: list[str], labels: Iterable[Any], place: str = PLACE) -> list[int]:
    """Where each name stands among an input's column labels, as in a file: spelled just so, or in another case."""
    return Wanted(names, "Add it, with None where its value is missing.").indices(list(map(str, labels)), place)
