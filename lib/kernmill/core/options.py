"""Options declared as dataclass fields. Flags, TOML keys and estimator parameters all derive from these."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from kernmill.core.errors import InputError


@dataclass(frozen=True)
class Kind:
    """`convert` takes a flag's text or a Python value, and raises ValueError or TypeError on a bad one."""

    convert: Callable[[Any], Any]
    expected: str
    placeholder: str
    repeats: bool = False  # its flag may be given several times
    words: tuple[str, ...] = ()  # the names among its values


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Kind
    help: str
    methods: tuple[str, ...]

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def applies_to(self, method: str) -> bool:
        return not self.methods or method in self.methods

    def read(self, value: Any) -> Any:
        if value is None:
            return self.default
        try:
            return self.kind.convert(value)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{self.flag} ({self.name}) must be {self.kind.expected}, not {value!r}.") from None


def option(default: Any, kind: Kind, help: str, methods: str = "") -> Any:
    """A field. `methods` names those that use it, if not all do."""
    return field(default=default, metadata={"kind": kind, "help": help, "methods": tuple(methods.split())})


def same_option(declaration: Any, name: str) -> Any:
    """A field like another declaration's."""
    (original,) = (entry for entry in fields(declaration) if entry.name == name)
    return field(default=original.default, metadata=original.metadata)


def options_of(declaration: Any) -> list[Option]:
    return [Option(entry.name, entry.default, **entry.metadata) for entry in fields(declaration)]


@dataclass(frozen=True)
class Options:
    """Base of the declarations: converts and checks every field."""

    def __post_init__(self) -> None:
        for entry in options_of(self):
            object.__setattr__(self, entry.name, entry.read(getattr(self, entry.name)))


def _checked(value: Any, valid: object) -> Any:
    if not valid:
        raise ValueError
    return value


def choice(*names: str) -> Kind:
    def convert(value: Any) -> str:
        return str(_checked(value, str(value) in names))

    return Kind(convert, "one of " + ", ".join(names), "|".join(names), words=names)


def whole(minimum: int, maximum: int = 2**63 - 1) -> Kind:
    def convert(value: Any) -> int:
        number = int(_checked(value, not isinstance(value, bool)))
        return int(_checked(number, minimum <= number <= maximum and (isinstance(value, str) or number == value)))

    limit = "" if maximum == 2**63 - 1 else f" to {maximum:,}"
    return Kind(convert, f"a whole number from {minimum}{limit}", "N")


def real(expected: str, valid: Callable[[float], bool]) -> Kind:
    def convert(value: Any) -> float:
        number = float(_checked(value, not isinstance(value, bool)))
        return float(_checked(number, math.isfinite(number) and valid(number)))

    return Kind(convert, expected, "X")


def _items(value: Any) -> Iterable[Any]:
    return value.split(",") if isinstance(value, str) else [value] if isinstance(value, numbers.Number) else value


def _candidates(value: Any) -> float | tuple[float, ...]:
    values = tuple(sorted({POSITIVE.convert(item) for item in _items(value)}))
    return values[0] if len(_checked(values, values)) == 1 else values


def _size(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?", str(value).lower())
    if match is None:
        raise ValueError
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _class_weights(value: Any) -> str | dict[Any, float]:
    if isinstance(value, str) and value == "balanced":
        return value
    pairs = value.items() if isinstance(value, Mapping) else (item.rsplit("=", 1) for item in str(value).split(","))
    return {label.strip() if isinstance(label, str) else label: POSITIVE.convert(weight) for label, weight in pairs}


GAMMA_RULES = ("scale", "auto")
POSITIVE = real("a positive number", lambda number: number > 0)
NUMBER = real("a number", lambda number: True)
FRACTION = real("a number from 0 to 1", lambda number: 0 <= number <= 1)
CANDIDATES = Kind(_candidates, "a positive number, or several joined by commas", "X[,X...]")
SWITCH = Kind(lambda value: bool(_checked(value, value in (True, False))), "true or false", "")
TEXT = Kind(lambda value: _checked(value, isinstance(value, str) and value), "text", "NAME")
PATH = Kind(TEXT.convert, "a path", "PATH")
LABEL = Kind(lambda value: _checked(value, isinstance(value, str | numbers.Real)), "a label", "LABEL")
NAMES = Kind(lambda value: tuple(map(TEXT.convert, _items(value))), "names joined by commas", "NAME[,NAME...]")
REPEATED = Kind(
    lambda value: tuple(map(TEXT.convert, [value] if isinstance(value, str) else value)), "text", "TEXT", repeats=True
)
THREADS = Kind(
    lambda value: _checked(whole(-4096, 4096).convert(value), int(value)),
    "a number of threads, or -1 for all cores",
    "N",
)
GAMMAS = Kind(
    lambda value: value if isinstance(value, str) and value in GAMMA_RULES else _candidates(value),
    "a positive number, several joined by commas, scale or auto",
    "X[,X...]|scale|auto",
    words=GAMMA_RULES,
)
SIZE = Kind(_size, "a number of bytes, such as 1000000 or 64m", "BYTES")
CLASS_WEIGHTS = Kind(
    _class_weights, "balanced, or LABEL=WEIGHT pairs joined by commas", "balanced|LABEL=W,...", words=("balanced",)
)
