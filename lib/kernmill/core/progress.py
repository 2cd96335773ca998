"""Where the learners say what they are doing. The command line listens; by default nobody does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int, int], None]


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
