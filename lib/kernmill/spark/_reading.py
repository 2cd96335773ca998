"""libsvm files as a DataFrame."""

from __future__ import annotations

import os

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, DataType, DoubleType, LongType, StringType, StructField, StructType

from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.data.arrow import list_array
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Csr, to_csr
from kernmill.data.summary import training_rows
from kernmill.io.readers.formats import read_without_model
from kernmill.io.readers.tables.table import FROM_LIBSVM
from kernmill.spark._engine import engine_for
from kernmill.spark._frames import to_frame
from kernmill.workflows.estimator_options import in_python_words


@in_python_words()
def read_libsvm(
    spark: SparkSession,
    path: str | os.PathLike[str],
    multilabel: bool | None = None,
    *,
    n_features: int | None = None,
    index_base: int | str = "auto",
) -> DataFrame:
    """`features` as sparse ML vectors, and `label`: a double or text, or for label sets an array of them.

    The files are read and checked at once, so that bad input is reported here, with its line. They stay cached
    until the session ends. Give a test file the `index_base` of its training file.
    """
    with use_threads(None):
        data = read_without_model(engine_for(spark), os.fspath(path), multilabel, index_base)
        _, summary = training_rows(data.blocks)
    vocabulary = Vocabulary.of(summary.counts or [0])
    size = n_features or data.schema.features
    are_sets = not data.target_type.one_label_a_row
    if not data.schema.features <= size < 2**31:
        raise InputError(f"{path} has {data.schema.features} features, which do not fit vectors of size {size}.")

    def table(block: Block) -> pa.Table:
        return pa.table({"label": label_column(block), "features": _sparse_vectors(to_csr(block.X), size)})

    def label_column(block: Block) -> pa.Array:
        if block.labels.numbers is not None:
            return pa.array(block.labels.numbers)
        truth, _ = vocabulary.indicator(block.labels)
        label = pa.array(vocabulary.labels).take(truth.indices)
        return list_array(label, truth.indptr) if are_sets else label

    tables = data.blocks.map(table)
    # Frames derived from this one may be computed at any later time, so its caches stay until the session goes.
    vars(spark).setdefault("_kernmill_kept", []).append(tables)
    kind = _label_type(vocabulary)
    fields = [StructField("label", ArrayType(kind) if are_sets else kind), StructField("features", VectorUDT())]
    return to_frame(spark, tables, StructType(fields)).withMetadata("features", {FROM_LIBSVM: size})


def _label_type(vocabulary: Vocabulary) -> DataType:
    """Spark's evaluators want doubles, so numbers become those where that is exact."""
    if vocabulary.is_text:
        return StringType()
    largest = max(abs(int(label)) for label in vocabulary.labels)
    return DoubleType() if largest <= 2**53 else LongType()


def _sparse_vectors(X: Csr, size: int) -> pa.StructArray:
    """The rows as VectorUDT stores them."""
    rows = X.shape[0]
    parts = {
        "type": pa.array(np.zeros(rows, np.int8)),  # 0 is sparse
        "size": pa.array(np.full(rows, size, np.int32)),
        "indices": list_array(X.indices.astype(np.int32), X.indptr),
        "values": list_array(X.data.astype(np.float64), X.indptr),
    }
    fields = [pa.field(name, part.type, nullable=name != "type") for name, part in parts.items()]
    return pa.StructArray.from_arrays(list(parts.values()), fields=fields)
