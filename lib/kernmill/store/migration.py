"""Format versions 1 and 2 as later ones. They had one kernel, one scaling and one set of shards, found by the method.

Version 3 needs no change: it lacks only fields and parts that are optional.
"""

from __future__ import annotations

from kernmill.core.arrays import Array
from kernmill.learner.parts import Json
from kernmill.targets.decision import Decision

ROWS = "rows"  # the part that has the shards of such a model
_SVM_METHODS = ("svm", "kmdr", "ss-kmdr")
_SCALING_ARRAYS = ("columns", "factors", "centre")


def upgraded(description: Json, arrays: dict[str, Array]) -> tuple[Json, dict[str, Array]]:
    if "parts" in description:
        return description, arrays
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
