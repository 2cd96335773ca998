"""Models as a manifest and Parquet tables: format version 1. docs/model-format.md describes it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kernmill.core.blocks import Block
from kernmill.core.errors import InputError
from kernmill.core.kernels import Kernel
from kernmill.core.labels import Labels, Vocabulary
from kernmill.core.matrix import Array, csr, is_sparse
from kernmill.core.model import Model
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.core.scaling import Scaling
from kernmill.io.arrow import (
    arrow_array,
    list_array,
    numpy_array,
    parquet_bytes,
    parquet_table,
    ragged,
    rows_array,
    whole_column,
)
from kernmill.io.schema import Schema
from kernmill.sml.model import SmlModel
from kernmill.sml.rule import Ridge, SmlRule
from kernmill.svm.model import SvmModel
from kernmill.svm.rule import Rule

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Parts:
    """A model taken apart: what goes into the manifest, into the table of arrays, and into the shards."""

    description: dict[str, Any]
    arrays: dict[str, Array]
    blocks: Partitions[Block]


def take_apart(model: Model, schema: Schema) -> Parts:
    blocks: Partitions[Block]
    if isinstance(model, SvmModel):
        kernel, scaling, support = model.rule.kernel, model.scaling, model.rule.support
        own: dict[str, Any] = {"svm": {"slopes": model.slopes}}
        arrays = {"bias": model.rule.bias}
        blocks = LocalPartitions([Block(support.rows, support.X, support.labels, coefficients=model.rule.multipliers)])
    else:
        assert isinstance(model, SmlModel)
        rule, kernel, scaling, blocks = model.rule, model.rule.kernel, model.rule.scaling, model.rows
        own = {"sml": {name: getattr(rule, name) for name in ("norm", "label_set", "total_weight")}}
        own["sml"] |= {"rows_seen": model.rows_seen, "bytes": model.nbytes}
        arrays = {"sizes": rule.sizes, "label_weights": rule.label_weights}
        if rule.threshold is not None:
            arrays["threshold"] = rule.threshold
        if rule.ridge is not None:
            own["ridge"] = asdict(rule.ridge) | {"calibration": rule.ridge.calibration.tolist()}
    if kernel.function is not None:
        raise InputError("a model with a similarity function of your own cannot be stored: model folders hold no code.")
    description = {
        "method": model.params["method"],
        "labels": list(model.vocabulary.labels),
        "positive_label": model.vocabulary.positive,
        "multilabel": model.multilabel,
        "input": asdict(schema),
        "kernel": {name: value for name, value in asdict(kernel).items() if name != "function"},
        "scaling": {"name": scaling.name, "unseen": scaling.unseen},
        "params": model.params,
        "details": model.details,
    }
    arrays |= {"scaling_columns": scaling.columns, "scaling_factors": scaling.factors, "scaling_centre": scaling.centre}
    return Parts(description | own, arrays, blocks)


def put_together(parts: Parts) -> tuple[Model, Schema]:
    described, arrays = parts.description, parts.arrays
    vocabulary = Vocabulary(tuple(described["labels"]), described["positive_label"])
    kernel, columns = Kernel(**described["kernel"]), described["input"]["columns"]
    schema = Schema(**described["input"] | {"columns": columns and tuple(columns)})
    scaling = Scaling(
        columns=arrays["scaling_columns"],
        factors=arrays["scaling_factors"],
        centre=arrays["scaling_centre"],
        **described["scaling"],
    )
    params, details = described["params"], described["details"]
    if "svm" in described:
        (support,) = parts.blocks.collect()
        assert support.coefficients is not None
        rule = Rule(kernel, Block(support.rows, support.X, support.labels), support.coefficients, arrays["bias"])
        return SvmModel(vocabulary, scaling, rule, described["svm"]["slopes"], params, details), schema
    sml, ridge = described["sml"], described.get("ridge")
    similarity = SmlRule(
        vocabulary,
        described["multilabel"],
        scaling,
        sml["norm"],
        kernel,
        arrays["sizes"],
        arrays["label_weights"],
        sml["total_weight"],
        sml["label_set"],
        arrays.get("threshold"),
        ridge and Ridge(**ridge | {"calibration": np.array(ridge["calibration"])}),
    )
    return SmlModel(similarity, parts.blocks, sml["bytes"], sml["rows_seen"], params, details), schema


def encode_arrays(arrays: dict[str, Array]) -> bytes:
    return parquet_bytes(pa.Table.from_arrays([rows_array(array[None]) for array in arrays.values()], list(arrays)))


def decode_arrays(content: bytes) -> dict[str, Array]:
    table = parquet_table(content)
    return {name: ragged(whole_column(table, name))[0] for name in table.column_names}


def encode_shard(block: Block) -> bytes:
    X = block.X
    columns = {"row": arrow_array(block.rows), "labels": list_array(block.labels.codes, block.labels.pointers)}
    if is_sparse(X):
        columns |= {"indices": list_array(X.indices.astype(np.int32), X.indptr), "values": list_array(X.data, X.indptr)}
    else:
        columns["values"] = rows_array(X)
    if block.weights is not None:
        columns["weight"] = arrow_array(block.weights)
    shapes = {"width": int(X.shape[1]), "labels": block.labels.names}
    if block.coefficients is not None:
        columns["coefficients"], shapes["coefficients"] = rows_array(block.coefficients), block.coefficients.shape[1]
    metadata = {"kernmill": json.dumps(shapes)}
    return parquet_bytes(pa.Table.from_arrays(list(columns.values()), list(columns), metadata=metadata))


def decode_shard(content: bytes) -> Block:
    table = parquet_table(content)
    metadata, rows = json.loads(table.schema.metadata[b"kernmill"]), table.num_rows
    columns = {name: whole_column(table, name) for name in table.column_names}
    values, indptr = ragged(columns["values"])
    if "indices" in columns:
        X = csr(values, ragged(columns["indices"])[0], indptr, metadata["width"])
        X.check_format()  # compiled loops trust the indices
    else:
        X = values.reshape(rows, metadata["width"])
    coefficients = None
    if "coefficients" in columns:
        coefficients = ragged(columns["coefficients"])[0].reshape(rows, metadata["coefficients"])
    return Block(
        numpy_array(columns["row"]),
        X,
        Labels.ragged(metadata["labels"], *ragged(columns["labels"])),
        numpy_array(columns["weight"]) if "weight" in columns else None,
        coefficients=coefficients,
    )
