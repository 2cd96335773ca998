"""How a model validated, in one sentence that the command, the HTML report and the estimators share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernmill.metrics.names import IN_LABEL_UNITS, METRICS, spoken


def validation_in_words(details: Mapping[str, Any]) -> str | None:
    if not (found := details.get("validation")):
        return None
    *firsts, last = (_figure(name, value) for name, value in found.items() if name in METRICS)
    figures = f"{', '.join(firsts)} and {last}" if firsts else last
    return f"Validation gave {figures}, on {found['rows']:,} {found['measured_on']}."


def _figure(metric: str, value: float) -> str:
    return f"{spoken(metric)} {value:,.6g}" if metric in IN_LABEL_UNITS else f"{spoken(metric)} {value:.3f}"
