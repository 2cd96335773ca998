"""Version 0.1.0 pickled its private objects as they stood. This reads their attributes as format version 1.

The objects are only bags of attributes here (see `kernmill._moved`), so today's classes are free to change.
"""

from __future__ import annotations

from typing import Any

from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Labels
from kernmill.data.schema import Schema
from kernmill.learner.model import Model
from kernmill.learner.parts import Json, Shard
from kernmill.store.format import build_model


def schema_from_object(schema: object) -> Schema | None:
    return None if schema is None else Schema(**vars(schema))


def model_from_objects(pickled: object) -> Model:
    model = vars(pickled)
    rule = vars(model["rule"])
    if "support" in rule:
        scaling, sections, arrays = model["scaling"], {"svm": {"slopes": model["slopes"]}}, {"bias": rule["bias"]}
        shards = [_shard(rule["support"], rule["multipliers"])]
    else:
        scaling, sections = rule["scaling"], _sml_sections(model, rule)
        arrays = {name: rule[name] for name in ("sizes", "label_weights", "threshold") if rule[name] is not None}
        shards = [_shard(block, block.coefficients) for block in vars(model["rows"])["_sources"]]
    kernel = dict(vars(rule["kernel"]))
    function = kernel.pop("function")
    description = {
        "method": model["params"]["method"],
        "labels": model["vocabulary"].labels,
        "positive_label": model["vocabulary"].positive,
        "multilabel": model.get("multilabel", False),
        "kernel": kernel,
        "scaling": {"name": scaling.name, "unseen": scaling.unseen},
        "params": model["params"],
        "details": model["details"],
    }
    arrays |= {f"scaling_{name}": getattr(scaling, name) for name in ("columns", "factors", "centre")}
    return build_model(description | sections, arrays, lambda *_: LocalPartitions(shards), function)


def _sml_sections(model: Json, rule: Json) -> dict[str, Json]:
    sml = {name: rule[name] for name in ("norm", "label_set", "total_weight")}
    sections = {"sml": sml | {"rows_seen": model["rows_seen"], "bytes": model["nbytes"]}}
    if rule["ridge"] is not None:
        sections["ridge"] = dict(vars(rule["ridge"]))
    return sections


def _shard(block: Any, coefficients: Any) -> Shard:
    return Shard(block.rows, block.X, Labels(**vars(block.labels)), block.weights, coefficients)
