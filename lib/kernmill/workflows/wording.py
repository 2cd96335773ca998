"""Messages are written with flags. For a caller in Python, these become the parameters that they stand for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import _GeneratorContextManager
from functools import partial

from kernmill.core.errors import reworded
from kernmill.core.options import SWITCH, Option, options_of
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.methods import LEARNER_OPTIONS

_FLAG = re.compile(
    r"(?<![\w'\"/-])--(?P<flag>[A-Za-z][\w-]*)(?P<repeat> \(\w+\))?(?: (?P<word>\d(?:[\d,.]*\d)?|[\w-]+))?"
)
_PARAMETERS = LEARNER_OPTIONS | {entry.name: entry for entry in options_of(ColumnOptions)}
_PARAMETERS |= {entry.name: entry for entry in options_of(ReadOptions) if entry.name == "index_base"}
_OF_EVERY_ESTIMATOR = ("threads", "n_jobs", "broadcast_limit")


def as_python(text: str, **other_names: str) -> str:
    """`other_names` are for the options whose parameter is not their flag in snake_case."""
    names = {name: name for name in (*_PARAMETERS, *_OF_EVERY_ESTIMATOR)} | other_names
    return _FLAG.sub(partial(_as_parameter, names), text)


def in_python_words(**other_names: str) -> _GeneratorContextManager[None]:
    """For the enclosed or decorated work's errors and warnings."""
    return reworded(partial(as_python, **other_names))


def _as_parameter(names: Mapping[str, str], match: re.Match[str]) -> str:
    """--scale standard becomes scale="standard", and --probability becomes probability=True."""
    key, word = match["flag"].replace("-", "_"), match["word"]
    if key not in names:
        return match[0]
    name, entry = names[key], _PARAMETERS.get(key)
    if word and entry and (value := _literal(entry, word)):
        return f"{name}={value}"
    if match["repeat"] not in (None, f" ({key})"):
        name += match["repeat"]
    elif entry and entry.kind is SWITCH and not match["repeat"]:
        name += "=True"
    return f"{name} {word}" if word else name


def _literal(entry: Option, word: str) -> str | None:
    """The word after a flag as Python would give it, if it is the flag's value."""
    if word[0].isdigit():
        return word.replace(",", "_")
    return f'"{word}"' if word in entry.kind.words else None
