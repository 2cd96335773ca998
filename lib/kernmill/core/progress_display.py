"""Progress on standard error: bars on a terminal, and plain lines in a log or a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from kernmill.core.progress import Advance, Listener, listening

_SECONDS_BETWEEN_LINES = 30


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


def showing_progress(is_wanted: bool) -> AbstractContextManager[None]:
    if not is_wanted:
        return nullcontext()
    return listening(Bars() if sys.stderr.isatty() else PlainLines())
