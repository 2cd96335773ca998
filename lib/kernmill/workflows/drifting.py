"""Watching the rows that a model is applied to for drift, and stopping a run if there is too much."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernmill.core.errors import InputError, warn
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.workflows.gates import DriftRequirement, Rejected
from kernmill.workflows.runtime import Runtime

if TYPE_CHECKING:
    from kernmill.data.encoding.drift import Drift

_SHOWN = 6


def watch_for_drift(
    runtime: Runtime,
    data: Dataset,
    trained: Schema,
    requirements: Sequence[DriftRequirement] = (),
    subject: str = "the training data",
) -> None:
    """It takes one pass, for a model that has summaries of its columns. Raises Rejected if a requirement is missed."""
    check_watched(requirements, trained)
    drifts: list[Drift] = []
    if trained.summaries and trained.kinds and len(data.schema.kinds) == len(trained.kinds):
        from kernmill.data.encoding.drift import measure_drift

        drifts = measure_drift(data.as_read, trained)
        runtime.observer.drift_measured({drift.summary.name: drift.index for drift in drifts})
    if clear := [drift for drift in drifts if drift.is_clear]:
        warn(
            f"columns have drifted from {subject}: {_listed([drift.in_words() for drift in clear])}. Check how the "
            "data was made; if the change is real, the model may be less accurate until it is trained again."
        )
    if complaints := list(filter(None, (_complaint(requirement, drifts) for requirement in requirements))):
        raise Rejected("; ".join(dict.fromkeys(complaints)) + ".")


def check_watched(requirements: Sequence[DriftRequirement], schema: Schema) -> None:
    """Refuses a requirement that no rows could meet. The schema need not be fitted yet."""
    watched = [column.name for column in schema.kinds if schema.watches(column)]
    for requirement in requirements:
        if not watched:
            raise InputError(
                "drift is measured in a table's columns of numbers and categories, and this model has none. "
                "Remove the requirement."
            )
        if requirement.column is not None and requirement.column not in watched:
            raise InputError(
                f"drift[{requirement.column}] names none of the model's columns of numbers and categories "
                f"({_listed(list(map(repr, watched)))}). Correct it."
            )


def _complaint(requirement: DriftRequirement, drifts: Sequence[Drift]) -> str | None:
    from kernmill.data.encoding.drift import FEWEST_ROWS

    if not drifts:
        return f"drift is undefined, since it takes a table of at least {FEWEST_ROWS} rows"
    concerned = [drift for drift in drifts if requirement.column in (None, drift.summary.name)]
    if requirement.limit is None:
        names = [repr(drift.summary.name) for drift in concerned if drift.is_clear or drift.has_many_unseen]
        return f"{_listed(names)} drifted" if names else None
    over = [drift for drift in concerned if not requirement.limit.allows(drift.index)]
    figures = [f"drift[{drift.summary.name}] is {drift.index:.3g}" for drift in over]
    return f"{_listed(figures)}, not {requirement.limit}" if figures else None


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f", and {len(items) - _SHOWN} more" if items[_SHOWN:] else "")
