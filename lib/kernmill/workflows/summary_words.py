"""How a model validated, in one sentence that the command, the HTML report and the estimators share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernmill.metrics.names import IN_LABEL_UNITS, METRICS, spoken


def validation_in_words(details: Mapping[str, Any]) -> str | None:
    if not (found := details.get("validation")):
        return None
    figures = " and ".join(
        f"{spoken(name)} {value:{',.5g' if name in IN_LABEL_UNITS else '.3f'}}"
        for name, value in found.items()
        if name in METRICS
    )
    return f"Validation gave {figures}, on {found['rows']:,} {found['measured_on']}."
