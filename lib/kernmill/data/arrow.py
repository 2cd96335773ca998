"""Between numpy's ragged arrays and Arrow's lists.

`pyarrow.array` and `to_numpy` import pandas, which takes longer than most fits; these functions do not.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array, offsets


def arrow_array(values: Array) -> pa.Array:
    values = np.ascontiguousarray(values).ravel()
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def numpy_array(array: pa.Array) -> Array:
    """Numbers without nulls."""
    if pa.types.is_floating(array.type):
        kind = "f"
    elif pa.types.is_unsigned_integer(array.type):
        kind = "u"
    else:
        kind = "i"
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if not len(array):
        return np.empty(0, dtype)
    _validity, data = array.buffers()
    return np.frombuffer(data, dtype, count=len(array), offset=array.offset * dtype.itemsize).copy()


def list_array(values: Array | pa.Array, indptr: Array) -> pa.ListArray:
    values = arrow_array(values) if isinstance(values, np.ndarray) else values
    return pa.ListArray.from_arrays(arrow_array(indptr.astype(np.int32)), values)


def rows_array(matrix: Array) -> pa.ListArray:
    return list_array(matrix, np.arange(len(matrix) + 1) * matrix.shape[1])


def whole_column(table: pa.Table, name: str) -> pa.Array:
    column = table[name]
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def ragged(lists: pa.ListArray) -> tuple[Array, Array]:
    """The values and the indptr of lists without nulls."""
    bounds = numpy_array(lists.offsets) if len(lists) else np.zeros(1, np.int64)
    first, last = bounds[0], bounds[-1]
    return numpy_array(lists.values.slice(first, last - first)), offsets(np.diff(bounds))


def parquet_bytes(table: pa.Table) -> bytes:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    repetitive = [f"{name}.list.element" for name in ("indices", "labels")] + ["prediction"]
    pq.write_table(table, sink, use_dictionary=repetitive, write_statistics=False)
    return bytes(sink.getvalue())


def parquet_table(content: bytes) -> pa.Table:
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
