"""Models as a manifest and Parquet tables. docs/model-format.md describes it. Version 2 only adds to 1."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.arrow import (
    arrow_array,
    list_array,
    numpy_array,
    parquet_bytes,
    parquet_table,
    ragged,
    rows_array,
    whole_column,
)
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix, csr, is_sparse
from kernmill.data.origins import Origins, ids_as_text
from kernmill.data.scaling import Scaling
from kernmill.data.schema import ColumnKind, ColumnSummary, Schema
from kernmill.kernels.base import Kernel
from kernmill.kernels.custom import CustomKernel
from kernmill.kernels.names import kernel_class
from kernmill.learner.decision import Decision
from kernmill.learner.model import Json, Model, Parts, Shard
from kernmill.methods import METHODS
from kernmill.store.encodings import build_encoding, describe_encoding

FORMAT_VERSION = 2
_ARRAY_PREFIX = "array:"


_SHARED_KEYS = ("input", "kernel", "scaling", "params", "details", "decision", "arrays", "streams")


def describe(parts: Parts, schema: Schema) -> tuple[Json, dict[str, Array]]:
    """What the manifest says of the model itself, and the arrays that go with it."""
    described_input, input_arrays = _describe_schema(schema)
    kernel, scaling = parts.kernel, parts.scaling
    shared = {
        "method": parts.params["method"],
        "labels": list(parts.vocabulary.labels),
        "positive_label": parts.vocabulary.positive,
        "positive_is_distinct": parts.vocabulary.positive_is_distinct,
        "multilabel": parts.multilabel,
        "input": described_input,
        "kernel": {"name": kernel.name} | (asdict(kernel) if isinstance(kernel, Kernel) else {}),
        "scaling": {"name": scaling.name, "unseen": scaling.unseen},
        "params": parts.params,
        "details": parts.details,
        "decision": parts.decision.to_json(),
    }
    arrays = {"scaling_columns": scaling.columns, "scaling_factors": scaling.factors, "scaling_centre": scaling.centre}
    return shared | parts.sections, parts.arrays | arrays | input_arrays


def _describe_schema(schema: Schema) -> tuple[Json, dict[str, Array]]:
    described = asdict(replace(schema, encoding=None))
    if schema.encoding is None:
        return described, {}
    encoding, arrays = describe_encoding(schema.encoding)
    return described | {"encoding": encoding}, arrays


def schema_of(description: Json, arrays: dict[str, Array]) -> Schema:
    stored = description["input"]
    fields: Json = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    fields["kinds"] = tuple(ColumnKind(**column) for column in stored.get("kinds", ()))
    fields["summaries"] = tuple(
        ColumnSummary(own["name"], tuple(own["values"]), tuple(own["counts"])) for own in stored.get("summaries", ())
    )
    if stored.get("encoding"):
        fields["encoding"] = build_encoding(stored["encoding"], arrays, fields["kinds"])
    return Schema(**fields)


def build_model(
    description: Json, arrays: dict[str, Array], shards: Partitions[Shard], custom: CustomKernel | None = None
) -> Model:
    """The model that `describe` was given."""
    numbers = dict(description["kernel"])
    kernel = custom or kernel_class(numbers.pop("name"))(**numbers)
    scaling = Scaling(
        columns=arrays["scaling_columns"],
        factors=arrays["scaling_factors"],
        centre=arrays["scaling_centre"],
        **description["scaling"],
    )
    parts = Parts(
        Vocabulary(
            tuple(description["labels"]), description["positive_label"], description.get("positive_is_distinct", False)
        ),
        description["multilabel"],
        kernel,
        scaling,
        description["params"],
        description["details"],
        {name: value for name, value in description.items() if isinstance(value, dict) and name not in _SHARED_KEYS},
        arrays,
        shards,
    )
    return METHODS[description["method"]].from_parts(parts).with_decision(_decision_of(description))


def _decision_of(description: Json) -> Decision:
    if "decision" in description:
        return Decision.from_json(description["decision"])
    return Decision(at_least_one=description.get("ridge", {}).get("at_least_one", False))  # as version 1 kept it


def encode_arrays(arrays: dict[str, Array]) -> bytes:
    return parquet_bytes(pa.Table.from_arrays([rows_array(array[None]) for array in arrays.values()], list(arrays)))


def decode_arrays(content: bytes) -> dict[str, Array]:
    table = parquet_table(content)
    return {name: ragged(whole_column(table, name))[0] for name in table.column_names}


def encode_shard(shard: Shard) -> bytes:
    X = shard.X
    columns = {"row": arrow_array(shard.keys), "labels": list_array(shard.labels.codes, shard.labels.pointers)}
    if is_sparse(X):
        columns |= {"indices": list_array(X.indices.astype(np.int32), X.indptr), "values": list_array(X.data, X.indptr)}
    else:
        columns["values"] = rows_array(X)
    if shard.weights is not None:
        columns["weight"] = arrow_array(shard.weights)
    if shard.origins is not None:
        columns["source_row"] = arrow_array(shard.origins.rows)
        if shard.origins.ids is not None:
            columns["id"] = ids_as_text(shard.origins.ids, len(shard.keys))
    shapes = {"width": int(X.shape[1]), "labels": shard.labels.names}
    if shard.coefficients is not None:
        columns["coefficients"], shapes["coefficients"] = rows_array(shard.coefficients), shard.coefficients.shape[1]
    for name, values in shard.arrays.items():  # the first row holds all of it
        columns[_ARRAY_PREFIX + name] = list_array(values, np.append(0, np.full(len(shard.keys), len(values))))
    metadata = {"kernmill": json.dumps(shapes)}
    return parquet_bytes(pa.Table.from_arrays(list(columns.values()), list(columns), metadata=metadata))


def decode_shard(content: bytes, entry: Json | None = None) -> Shard:
    table = parquet_table(content)
    metadata, rows = json.loads(table.schema.metadata[b"kernmill"]), table.num_rows
    columns = {name: whole_column(table, name) for name in table.column_names}
    values, indptr = ragged(columns["values"])
    X: Matrix
    if "indices" in columns:
        X = csr(values, ragged(columns["indices"])[0], indptr, metadata["width"])
        X.check_format()  # compiled loops trust the indices
    else:
        X = values.reshape(rows, metadata["width"])
    coefficients = None
    if "coefficients" in columns:
        coefficients = ragged(columns["coefficients"])[0].reshape(rows, metadata["coefficients"])
    return Shard(
        numpy_array(columns["row"]),
        X,
        Labels.ragged(metadata["labels"], *ragged(columns["labels"])),
        numpy_array(columns["weight"]) if "weight" in columns else None,
        coefficients,
        entry,
        {
            name.removeprefix(_ARRAY_PREFIX): ragged(columns[name])[0]
            for name in columns
            if name.startswith(_ARRAY_PREFIX)
        },
        Origins(numpy_array(columns["source_row"]), columns.get("id")) if "source_row" in columns else None,
    )
