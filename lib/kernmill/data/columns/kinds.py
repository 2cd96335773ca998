"""The table of the kinds of column."""

from __future__ import annotations

from typing import Any

from kernmill.data.columns.base import Column
from kernmill.data.columns.category import CategoryColumn
from kernmill.data.columns.date import DateColumn, TimeColumn
from kernmill.data.columns.exposure import ExposureColumn
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.text import TextColumn
from kernmill.data.columns.vector import VectorColumn

_CLASSES = NumberColumn, DateColumn, TimeColumn, CategoryColumn, TextColumn, VectorColumn, ExposureColumn
KINDS = {kind.kind: kind for kind in _CLASSES}


def column_of(name: str, kind: str, **fields: Any) -> Column:
    """From its fields, as a model stores them."""
    return KINDS[kind](name, **fields)
