"""The filled cells of a sheet or of some JSON lines. Only the wanted ones ever become columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntFlag, auto
from functools import cached_property

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array


class Holds(IntFlag):
    """What a cell was typed as. A column holds whatever its cells do."""

    TEXT = auto()
    NUMBER = auto()
    TRUTH = auto()
    GAP = auto()
    WHOLE_LIST = auto()
    NUMBER_LIST = auto()
    TEXT_LIST = auto()
    ML_VECTOR = auto()
    NESTED = auto()  # any other object, or a list of lists
    UNSAVED = auto()  # a formula that was never calculated


@dataclass(frozen=True)
class Cells:
    """`rows`, `columns`, `types` and `text` have an entry for each cell, in the order of the rows."""

    file: str
    order: tuple[int, ...]
    names: list[str]
    rows: Array
    columns: Array  # places in `names`
    types: Array  # of `Holds`
    text: pa.Array  # as a CSV file would have it
    lines: Array  # this and the next three are as in `Rows`
    line_count: int
    blank_lines: tuple[int, ...] = ()
    malformed: dict[int, str] = field(default_factory=dict)
    header_line: int | None = None  # if a header declares the names; otherwise a name that is absent is a gap

    @cached_property
    def held(self) -> list[Holds]:
        """By each column."""
        held = np.zeros(len(self.names), np.uint16)
        np.bitwise_or.at(held, self.columns, self.types)
        return list(map(Holds, held.tolist()))
