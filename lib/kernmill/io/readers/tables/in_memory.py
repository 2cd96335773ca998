"""Frames, dicts and arrays through a model's transform."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from kernmill.core.errors import InputError
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.columns.values import gap_numbers
from kernmill.data.columns.vectors import vectors
from kernmill.data.faults import Faults
from kernmill.data.matrix import Matrix, as_matrix, is_sparse, stack, to_csr, to_dense
from kernmill.data.schema import Schema
from kernmill.data.transform import Transform
from kernmill.io.readers.options import ColumnOptions
from kernmill.io.readers.tables.chunks import too_short
from kernmill.io.readers.tables.frames import PLACE, arrow_batch, column_names, from_objects, is_frame
from kernmill.io.readers.tables.rules import model_rules
from kernmill.io.readers.tables.table import Wanted, sized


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
    return transform, transform.read(list(sized([batch])), PLACE)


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
