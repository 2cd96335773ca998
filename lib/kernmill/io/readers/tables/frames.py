"""pandas and Polars frames, and Arrow tables, as tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.matrix import Matrix, stack
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ColumnOptions, Expectation, ReadOptions
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, as_spelled, sized

if TYPE_CHECKING:
    import pyarrow as pa

_PLACE = "X"


def is_frame(X: Any) -> bool:
    """A pandas frame whose columns are all sparse is a sparse matrix."""
    return hasattr(X, "columns") and not (_is_pandas(X) and hasattr(X, "sparse"))


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc")


def column_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", frame.columns))


def read_frame(frame: Any, options: ColumnOptions, schema: Schema | None = None) -> Dataset:
    """Rows without labels. Unless a schema names the features, every column is one."""
    table = _table(frame)
    reading = ReadOptions(**vars(options), features_col=None if schema else tuple(table.names))
    return read_table(table, _PLACE, reading, Expectation(schema, needs_labels=False))


def read_model_frame(frame: Any, schema: Schema, options: ColumnOptions) -> Dataset:
    """A model's columns, which are found by their names."""
    if not is_frame(frame):
        raise InputError(f"the model encodes named columns, so X must be a DataFrame that has {schema.columns}.")
    return read_frame(frame, options, schema)


def frame_features(frame: Any, schema: Schema, options: ColumnOptions) -> Matrix:
    return stack([block.X for block in read_model_frame(frame, schema, options).blocks.collect()])


def _table(frame: Any) -> Table:
    names = list(map(str, column_names(frame)))

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        place_of = {name: place for place, name in enumerate(names)}
        batch = arrow_batch(frame, [place_of[name] for name in as_spelled(wanted.names, names)], wanted.names)
        return LocalPartitions([Rows(_PLACE, (number,), part) for number, part in enumerate(sized([batch]))])

    kinds = map(str, getattr(frame, "dtypes", ()))
    categories = tuple(name for name, kind in zip(names, kinds, strict=False) if kind == "category")
    return Table(_PLACE, names, rows, category_columns=categories)


def arrow_batch(frame: Any, places: list[int], names: list[str]) -> pa.RecordBatch:
    """The columns at these places, under these names."""
    import pyarrow as pa

    if _is_pandas(frame):
        columns = [_from_pandas(frame.iloc[:, place]) for place in places]
    else:
        table = frame if isinstance(frame, pa.Table) else frame.to_arrow()
        columns = [table.column(place) for place in places]
    whole = [column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column for column in columns]
    return pa.record_batch(whole, names)


def _from_pandas(series: Any) -> pa.Array | pa.ChunkedArray:
    import pyarrow as pa

    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # numbers and text in one column
        return pa.array(series.astype("string"), from_pandas=True)
