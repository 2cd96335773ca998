"""The list of targets, by the value of --task. Each is named and not imported, so that `--help` loads no numba."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernmill.targets.base import Target

TASKS = {
    "single": "kernmill.targets.classes:Classes",
    "multilabel": "kernmill.targets.label_sets:LabelSets",
}


def target_type_of(task: str) -> type[Target]:
    return resolve_name(TASKS[task])
