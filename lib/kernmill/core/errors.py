"""The errors and warnings that are addressed to the user."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_rewording: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)


class InputError(ValueError):
    """Bad data or bad options. The message names the place, the cause and the remedy."""


class UnsureCommit(OSError):
    """The step that replaces a model has failed, and may yet take effect."""


class KernmillWarning(UserWarning):
    """The result stands, but the user should know something about it."""


def warn(message: str) -> None:
    warnings.warn(_rewording.get()(message), KernmillWarning, stacklevel=2)


@contextmanager
def reworded(reword: Callable[[str], str]) -> Iterator[None]:
    """Pass the enclosed work's warnings and input errors through `reword`."""
    token = _rewording.set(reword)
    try:
        yield
    except InputError as error:
        error.args = (reword(str(error)),)
        raise
    finally:
        _rewording.reset(token)


def quoted(text: bytes | str) -> str:
    text = text if isinstance(text, str) else text.decode(errors="replace")
    return repr(text if len(text) <= 60 else text[:57] + "...")
