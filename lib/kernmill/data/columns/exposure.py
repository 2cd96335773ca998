"""The time or size over which a row's count or amount arose. It is read like a number, and is no feature."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.blocks import Faults
from kernmill.data.columns.number import NumberColumn, NumberSlot
from kernmill.data.schema import EXPOSURE, ReadRules

_REMEDY = "An exposure must be above 0. Correct it, or drop the row."


class ExposureSlot(NumberSlot):
    slots = (EXPOSURE,)


@dataclass(frozen=True)
class ExposureColumn(NumberColumn):
    kind = "exposure"
    slot_encoder = ExposureSlot
    is_plain = False

    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> Array:
        values = super().read(written, replace(rules, gap_remedy=_REMEDY), faults)
        is_bad = ~(values > 0)
        faults.add(
            is_bad & ~faults.bad,
            lambda row: f"the column {self.name!r} has {quoted(str(written[row].as_py()))}. {_REMEDY}",
        )
        return np.where(is_bad, 1, values)

    def _other_remedies(self, value: str, rules: ReadRules) -> str:
        return ""

    def sort_keys(self, values: Array) -> Array | None:
        return None
