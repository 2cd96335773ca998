"""Where the learners say what they are doing, and how the console shows it. By default nobody listens."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int, int], None]
_SECONDS_OF_A_LONG_STEP, _SECONDS_BETWEEN_LINES = 5, 30


class Listener:
    draws_bars = False

    def note(self, text: str) -> None:
        """One line worth keeping."""

    def status(self, text: str) -> None:
        """How far the work has come. It may go unsaid."""
        self.note(text)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        """A piece of work, which reports (done, total) to the yielded function."""
        yield lambda done, total: None


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)


def listener(title: str | None = "") -> Listener:
    """The current listener, or a silent one for work that has no title."""
    return _SILENT if title is None else _listener.get()


def step(title: str) -> AbstractContextManager[Advance]:
    """One line for a piece of work that takes several passes."""
    return _listener.get().step(title)


def note(text: str) -> None:
    _listener.get().note(text)


def status(text: str) -> None:
    _listener.get().status(text)


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)


class PlainLines(Listener):
    """Only a long step is named, and how far the work has come is said once in a while. A short run prints neither."""

    def __init__(self) -> None:
        self._printed = time.monotonic()
        self._named: set[str] = set()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def status(self, text: str) -> None:
        if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            self.note(text)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        naming = threading.Timer(_SECONDS_OF_A_LONG_STEP, self._name, [title])
        naming.daemon = True
        naming.start()
        try:
            yield lambda done, total: self.status(f"{title}: {done:,} of {total:,} parts are done")
        finally:
            naming.cancel()

    def _name(self, title: str) -> None:
        if title not in self._named:
            self._named.add(title)
            self.note(title)


class EveryStep(PlainLines):
    """For one who asks to be told: each step is named when it first starts."""

    def status(self, text: str) -> None:
        self.note(text)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        self._name(title)
        yield lambda done, total: PlainLines.status(self, f"  {done:,} of {total:,} parts are done")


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
        try:
            yield lambda done, total: self._bars.update(task, completed=done, total=total)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


def showing_progress(is_wanted: bool, lines: type[PlainLines] = EveryStep) -> AbstractContextManager[None]:
    if not is_wanted:
        return nullcontext()
    return listening(Bars() if sys.stderr.isatty() else lines())
