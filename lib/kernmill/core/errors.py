"""The errors and warnings that are addressed to the user."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_rewording: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)
_records: ContextVar[tuple[list[str], ...]] = ContextVar("records", default=())
_is_trial: ContextVar[bool] = ContextVar("is_trial", default=False)


class InputError(ValueError):
    """Bad data or bad options. The message names the place, the cause and the remedy."""


class UnsureCommit(OSError):
    """The step that replaces a model has failed, and may yet take effect."""


class KernmillWarning(UserWarning):
    """The result is right, but the user should know something about it."""


class KernmillAssumption(KernmillWarning):
    """The input left a choice, and the evidence left one sensible reading of it."""


def warn(message: str) -> None:
    """Never for a result that is known to be wrong: mend that with `assume`, or raise InputError."""
    if not _is_trial.get():
        warnings.warn(_rewording.get()(message), KernmillWarning, stacklevel=2)


def assume(message: str) -> None:
    """`message` is one line, with the reading that was taken and the option that overrides it."""
    if _is_trial.get():
        return
    message = _rewording.get()(message)
    for record in _records.get():
        if message not in record:
            record.append(message)
    warnings.warn(message, KernmillAssumption, stacklevel=2)


@contextmanager
def recording_assumptions() -> Iterator[list[str]]:
    """Those of the enclosed work, each once."""
    record: list[str] = []
    token = _records.set((*_records.get(), record))
    try:
        yield record
    finally:
        _records.reset(token)


@contextmanager
def without_warnings() -> Iterator[None]:
    """The enclosed work's warnings and assumptions are neither shown nor recorded."""
    token = _is_trial.set(True)
    try:
        yield
    finally:
        _is_trial.reset(token)


def are_warnings_off() -> bool:
    """As they are for work whose result the user does not get."""
    return _is_trial.get()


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
