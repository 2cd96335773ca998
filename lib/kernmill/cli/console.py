"""The console: results on standard output, and progress on standard error, as bars on a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from kernmill.core.progress import Advance, Listener
from kernmill.data.schema import ColumnFacts

_SECONDS_BETWEEN_LINES = 30
_NAMES_SHOWN = 6


class PlainLines(Listener):
    """A step is named when it first starts. One that takes long then says how far it is."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        printed = time.monotonic()

        def advance(done: int, total: int) -> None:
            nonlocal printed
            if time.monotonic() - printed > _SECONDS_BETWEEN_LINES and done < total:
                printed = time.monotonic()
                self.note(f"  {done:,} of {total:,} parts are done")

        if title not in self._named:
            self._named.add(title)
            self.note(title)
        yield advance


class Bars(PlainLines):
    draws_bars = True

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        super().__init__()
        self._bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        self._bars.start()
        task = self._bars.add_task(title, total=None)
        with super().step(title):
            try:
                yield lambda done, total: self._bars.update(task, completed=done, total=total)
            finally:
                self._bars.remove_task(task)
                if not self._bars.tasks:
                    self._bars.stop()


def listener_for(quiet: bool) -> Listener:
    if quiet:
        return Listener()
    return Bars() if sys.stderr.isatty() else PlainLines()


def as_text(value: object, float_format: str) -> str:
    if value is None:
        return "undefined"
    return format(value, float_format) if isinstance(value, float) else str(value)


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
        print(f"{name:<{width}}  {as_text(value, '.4f')}")
