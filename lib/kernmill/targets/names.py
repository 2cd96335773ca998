"""The list of targets, by the value of --task. Each is named and not imported, so that `--help` loads no numba."""

from __future__ import annotations

from collections.abc import Collection
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernmill.targets.base import Target

TASKS = {
    "single": "kernmill.targets.classes:Classes",
    "multilabel": "kernmill.targets.label_sets:LabelSets",
    "regression": "kernmill.targets.numbers:Numbers",
}
NAMED_TASKS = ("single", "multilabel")

OF_LOSS = ("loss", "quantile", "tweedie_power")
_FOR_NUMBERS = ("prediction_interval", "epsilon", "exposure_col", *OF_LOSS)
_FOR_NAMES = (
    *("target_label", "threshold", "min_precision", "min_recall", "error_costs", "at_least_one"),
    *("class_weight", "probability", "positive_label", "label_separator", "top_k"),
)
MEANINGLESS_OPTIONS = {"single": _FOR_NUMBERS, "multilabel": _FOR_NUMBERS, "regression": _FOR_NAMES}  # by task


def target_type_of(task: str) -> type[Target]:
    return resolve_name(TASKS[task])


def implied_target(has_sets: bool, has_fractions: bool, tasks: Collection[str] = TASKS) -> type[Target]:
    """Where no task is stated: what the labels show, if that is among these tasks, and otherwise classes."""
    shown = {"regression": has_fractions, "multilabel": has_sets}
    return target_type_of(next((task for task, is_shown in shown.items() if is_shown and task in tasks), "single"))
