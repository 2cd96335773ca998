"""A column of times of day, read as seconds since midnight."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.columns.date_formats import read_times_of_day
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.values import mask_of, without_gaps
from kernmill.data.schema import ReadRules


class TimeColumn(NumberColumn):
    kind = "time"
    is_plain = False

    def _parse(self, written: pa.Array, rules: ReadRules) -> tuple[Array, Array]:
        present = without_gaps(written, rules.stated_gaps)
        return read_times_of_day(present.cast(pa.string())), mask_of(present.is_null())

    def _describe_stray(self, value: str, rules: ReadRules) -> str:
        return (
            f"{quoted(value)} in the column {self.name!r} is no time of day like 15:17. "
            f"Correct it.{self._other_remedies(value, rules)}"
        )

    def readings(self, written: pa.Array, rules: ReadRules) -> dict[str | None, Array]:
        return {}

    def shown(self, values: Array) -> pa.Array:
        seconds = pa.array(np.round(values), from_pandas=True).cast(pa.int32())
        return pc.cast(seconds.cast(pa.time32("s")), pa.string())

    def looks_like_id(self, sample: Array, rows: int) -> bool:
        return False
