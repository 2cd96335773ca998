"""Earlier format versions as the present one."""

from __future__ import annotations

import math

from kernmill.core.arrays import Array
from kernmill.learner.parts import Json
from kernmill.targets.decision import Decision

ROWS = "rows"  # the part that has the shards of such a model
_SVM_METHODS = ("svm", "kmdr", "ss-kmdr")
_SCALING_ARRAYS = ("columns", "factors", "centre")


def upgraded(description: Json, arrays: dict[str, Array]) -> tuple[Json, dict[str, Array]]:
    return _with_links(*((description, arrays) if "parts" in description else _in_parts(description, arrays)))


def _with_links(description: Json, arrays: dict[str, Array]) -> tuple[Json, dict[str, Array]]:
    """Version 3 kept an SVM's calibration with its rows, and every blend was of `gp` and `logistic`."""
    parts, kind = dict(description["parts"]), description["kind"]
    if kind in ("svm", "cells") and "link" not in parts:
        settings = parts[ROWS]["settings"] | {"outputs": math.comb(len(description["labels"]), 2)}
        parts |= {ROWS: parts[ROWS] | {"settings": settings}, "link": {"kind": "votes", "settings": settings}}
    if kind == "blend" and "kinds" not in (settings := parts["members"]["settings"]):
        parts["members"] = parts["members"] | {"settings": settings | {"kinds": ["gp", "logistic"]}}
        arrays = arrays | {"members.class_weights": arrays["link.class_weights"]}
    return description | {"parts": parts}, arrays


def _in_parts(description: Json, arrays: dict[str, Array]) -> tuple[Json, dict[str, Array]]:
    """Versions 1 and 2 had one kernel, one scaling and one set of shards, found by the method."""
    method = description["method"]
    kind = "svm" if method in _SVM_METHODS else method.removesuffix("-ridge")
    settings = {"kernel": description["kernel"]} | description.get(kind, {})
    parts = {"scaling": {"kind": "scaling", "settings": description["scaling"]}}
    renamed = {f"scaling.{name}": arrays[f"scaling_{name}"] for name in _SCALING_ARRAYS}

    if kind == "logistic":
        parts[ROWS] = {"kind": "kernel_sum", "settings": settings}
        parts["constant"] = {"kind": "constant", "settings": {}}
        parts["link"] = {"kind": "link", "settings": {"slope": settings.get("slope", 1.0)}}
        renamed |= {"constant.intercepts": arrays["intercepts"], "link.class_weights": arrays["class_weights"]}
    else:
        settings |= {name: description[name] for name in ("ridge", "probe") if name in description}
        parts[ROWS] = {"kind": kind, "settings": settings, "keeps_partitions": kind != "svm"}
        renamed |= {f"{ROWS}.{name}": values for name, values in arrays.items()}

    at_least_one = description.get("ridge", {}).get("at_least_one", False)  # where version 1 kept it
    added = {
        "kind": kind,
        "task": "multilabel" if description["multilabel"] else "single",
        "parts": parts,
        "decision": description.get("decision", Decision(at_least_one=at_least_one).to_json()),
    }
    return description | added, arrays | renamed
