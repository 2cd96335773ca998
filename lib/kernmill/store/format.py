"""Models as a manifest and Parquet tables. docs/model-format.md describes it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
from kernmill.data.blocks import Origins, ids_as_text
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix, csr, is_sparse
from kernmill.data.schema import Schema
from kernmill.learner.model import Model, model_of
from kernmill.learner.parts import Contents, Json, Part, Shard
from kernmill.store.migration import upgraded
from kernmill.store.schemas import describe_schema
from kernmill.targets.decision import Decision
from kernmill.targets.names import target_type_of

FORMAT_VERSION = 4
_ARRAY_PREFIX = "array:"


def describe(contents: Contents, schema: Schema) -> tuple[Json, dict[str, Array]]:
    """What the manifest says of the model itself, and the arrays that go with it."""
    described_input, arrays = describe_schema(schema)
    parts = {}
    for name, part in contents.parts.items():
        parts[name] = {"kind": part.kind, "settings": part.settings, "keeps_partitions": part.keeps_partitions}
        arrays |= {f"{name}.{key}": values for key, values in part.arrays.items()}
    description = {
        "kind": contents.kind,
        "method": contents.params["method"],
        "task": contents.target_type.task,
        "labels": list(contents.vocabulary.labels),
        "positive_label": contents.vocabulary.positive,
        "positive_is_distinct": contents.vocabulary.positive_is_distinct,
        "input": described_input,
        "parts": parts,
        "params": contents.params,
        "details": contents.details,
        "decision": contents.decision.to_json(),
    }
    return description, arrays


def build_model(
    description: Json,
    arrays: dict[str, Array],
    shards_of: Callable[[str, bool], Partitions[Shard]],
    function: Callable[..., Any] | None = None,
) -> Model:
    """The model that `describe` was given, in any version.

    `shards_of` takes a part's name, and whether its shards are to stay on the engine.
    """
    description, arrays = upgraded(description, arrays)
    parts = {}
    for name, part in description["parts"].items():
        prefix, keeps_partitions = f"{name}.", part.get("keeps_partitions", False)
        of_part = {key.removeprefix(prefix): values for key, values in arrays.items() if key.startswith(prefix)}
        parts[name] = Part(part["kind"], part["settings"], of_part, shards_of(name, keeps_partitions), keeps_partitions)
    vocabulary = Vocabulary(
        tuple(description["labels"]), description["positive_label"], description.get("positive_is_distinct", False)
    )
    contents = Contents(
        description["kind"],
        target_type_of(description["task"]),
        vocabulary,
        description["params"],
        description["details"],
        parts,
        Decision.from_json(description["decision"]),
        function,
    )
    return model_of(contents)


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
    if shard.labels.numbers is not None:
        columns["number"] = arrow_array(shard.labels.numbers)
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
    labels, coefficients = Labels.ragged(metadata["labels"], *ragged(columns["labels"])), None
    if "coefficients" in columns:
        coefficients = ragged(columns["coefficients"])[0].reshape(rows, metadata["coefficients"])
    return Shard(
        numpy_array(columns["row"]),
        X,
        replace(labels, numbers=numpy_array(columns["number"])) if "number" in columns else labels,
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
