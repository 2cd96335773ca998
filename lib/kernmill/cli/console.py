"""The console: results on standard output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kernmill.data.schema import ColumnFacts
from kernmill.metrics.names import in_figures

_NAMES_SHOWN = 6


def as_text(value: object) -> str:
    return in_figures(value) if value is None or isinstance(value, float) else str(value)


def kinds_in_words(columns: Sequence[ColumnFacts]) -> str:
    names_by_kind: dict[str, list[str]] = {}
    for column in columns:
        names_by_kind.setdefault(column.kind, []).append(column.name)
    lines = ["Columns:"]
    for kind, names in names_by_kind.items():
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        lines.append(f"  {kind}: {', '.join(map(printable, names[:_NAMES_SHOWN]))}{more}")
    return "\n".join(lines)


def printable(name: str) -> str:
    """A name with a line break, or with no letters at all, is quoted."""
    return name if name and name.isprintable() else repr(name)


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        print(f"{name:<{width}}  {as_text(value)}")
