"""A column of dates, read as days since 1970, and encoded as a trend and its cycles."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.columns.base import OnnxInput
from kernmill.data.columns.centuries import USUAL_FIRST_YEAR
from kernmill.data.columns.date_formats import FORMATS, ISO, count_dates, days_of_moments, read_dates
from kernmill.data.columns.number import NumberColumn, NumberEncoder, onnx_numbers
from kernmill.data.columns.slots import ColumnSlots, TrainingColumn
from kernmill.data.columns.values import is_moment, is_text, mask_of, simplified, without_gaps
from kernmill.data.columns.zones import NO_ZONE, SEVERAL
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.schema import ReadRules

if TYPE_CHECKING:
    from kernmill.data.encoding.rates import RateEncoder
    from kernmill.data.onnx_graph import Value

_CYCLE_WEIGHT = 0.5
_YEAR = 365.2425
_MILLISECONDS = 86_400_000.0  # of a day
_PERIODS = np.array([_YEAR, 7, 1])  # in days: the time of the year, of the week and of the day


@dataclass(frozen=True)
class DateEncoder(NumberEncoder):
    """The date as a number, a point on a circle for each cycle, and a flag for the weekend."""

    @staticmethod
    def fit(sample: Array, has_gaps: bool) -> DateEncoder:
        return DateEncoder(**vars(NumberEncoder.fit(sample, has_gaps)))

    @property
    def width(self) -> int:
        return super().width + 2 * len(_PERIODS) + 1

    @property
    def level_places(self) -> Sequence[int]:
        """The date as a number, and the sine and the cosine of the year."""
        count = super().width
        return [*range(count), count, count + len(_PERIODS)]

    def apply(self, values: Array) -> Array:
        days = values.astype(np.float64)
        angles = 2 * np.pi * (days[:, None] / _PERIODS % 1)
        is_weekend = (np.floor(days) + 3) % 7 >= 5  # day 0 was a Thursday
        cycles = np.column_stack([np.sin(angles), np.cos(angles), is_weekend])
        return np.hstack([super().apply(values), _CYCLE_WEIGHT * np.where(np.isnan(cycles), 0, cycles)])

    def onnx(self, given: Value, is_gap: Value) -> list[Value]:
        angles = given / _PERIODS * (2 * np.pi)
        weekday = given.then("Floor") + 3.0
        is_weekend = weekday - 7.0 * (weekday / 7.0).then("Floor") >= 5.0
        cycles = [angles.then("Sin"), (angles + np.pi / 2).then("Sin"), is_weekend.astype(float)]
        return [*super().onnx(given, is_gap), is_gap.choose(0.0, _CYCLE_WEIGHT * given.graph.side_by_side(cycles))]


@dataclass(frozen=True)
class DateSlots(ColumnSlots):
    """The days since 1970, the weekday from Monday's 0, and the shares of the day and of the year that have passed."""

    def named(self, column: str) -> list[Slot]:
        return [Slot(column, part) for part in (None, "weekday", "time of day", "time of year")]

    @property
    def level_places(self) -> Sequence[int]:
        return [0, 3]

    def apply(self, values: Array, keys: Array | None) -> Array:
        days = values.astype(np.float64)
        whole_days, years = np.floor(days), days / _YEAR
        weekday = (whole_days + 3) % 7  # day 0 was a Thursday
        # Rounded, so that one time of day is the same number on every day.
        time_of_day = np.round((days - whole_days) * _MILLISECONDS) / _MILLISECONDS
        return np.column_stack([days, weekday, time_of_day, years - np.floor(years)])

    def onnx(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        days = _onnx_days(given, stated_gaps)
        whole_days, years = days.then("Floor"), days / _YEAR
        weekday = (whole_days + 3.0) - 7.0 * ((whole_days + 3.0) / 7.0).then("Floor")
        time_of_day = ((days - whole_days) * _MILLISECONDS).then("Round") / _MILLISECONDS
        return given.graph.side_by_side([days, weekday, time_of_day, years - years.then("Floor")])


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """Its spelling is the date format. ISO's is always understood."""

    zone: str | None = None  # the one that training's times had, NO_ZONE or SEVERAL; None if that is unknown
    first_year: int = USUAL_FIRST_YEAR  # of the hundred that years of two digits stand for

    kind = "date"
    encoder_class = DateEncoder
    slots_class = DateSlots
    is_plain = False
    is_date = True
    can_drift = False  # new rows are expected to be later

    def _parse(self, written: pa.Array, rules: ReadRules) -> tuple[Array, Array]:
        present = without_gaps(written, rules.stated_gaps)
        days, is_gap = self._days(present, rules, self.zone), mask_of(present.is_null())
        if gap_days := _gap_days(rules.stated_gaps):  # as they are written, whatever the zone
            is_gap = is_gap | np.isin(np.floor(self._days(present, rules, NO_ZONE)), gap_days)
        return days, is_gap

    def _days(self, present: pa.Array, rules: ReadRules, zone: str | None) -> Array:
        if is_moment(present.type):
            return days_of_moments(present, zone)
        return read_dates(present.cast(pa.string()), *self._formats(rules), zone=zone, first_year=self.first_year)

    def _formats(self, rules: ReadRules) -> tuple[str | None, ...]:
        """A stated format may be meant for another column, so the stored one stays unless the two can be confused."""
        stated = rules.date_format
        if stated and self.spelling and _can_be_confused(stated, self.spelling):
            return (stated,)
        return stated, self.spelling

    def _describe_stray(self, value: str, rules: ReadRules) -> str:
        place = f"{quoted(value)} in the column {self.name!r}"
        if self.zone == SEVERAL and not np.isnan(self._days(pa.array([value]), rules, NO_ZONE)[0]):
            return (
                f"{place} has no zone, and training's times have several, so it could be in any of them. "
                "Write its offset, as in 08:30+01:00, or train on times without zones."
            )
        as_words = f" If it holds words, pass --text-col {shlex.quote(self.name)}." if rules.is_training else ""
        return (
            f"{place} is no date like {rules.date_format or self.spelling or ISO}. "
            f"Correct it, or state --date-format.{self._other_remedies(value, rules)}{as_words}"
        )

    def readings(self, written: pa.Array, rules: ReadRules) -> dict[str | None, Array]:
        written = simplified(self.name, written)
        if rules.date_format or not is_text(written.type):
            return {}
        text = without_gaps(written, rules.stated_gaps)
        readings: dict[str | None, Array] = dict.fromkeys(FORMATS, read_dates(text))
        for date_format in {self.spelling, *count_dates(text.drop_null(), ())[0]}:
            readings[date_format] = read_dates(text, date_format)
        return readings

    def spelling_flag(self, spelling: str) -> str:
        return f"--date-format {spelling!r}"

    def as_text(self, value: object) -> str:
        return str(value).removesuffix(".0")  # as in 20240131.0

    def fit_encoder(self, sample: Array, counts: None, rows: int, has_gaps: bool) -> DateEncoder:
        return DateEncoder.fit(sample, has_gaps)

    def fit_slots(self, training: TrainingColumn) -> DateSlots:
        return DateSlots()

    def rate_keys(self, values: Array) -> None:
        return None

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, np.float64)

    def onnx_features(
        self, given: Value, encoder: NumberEncoder, rate: RateEncoder | None, stated_gaps: tuple[str, ...]
    ) -> tuple[list[Value], None]:
        return encoder.onnx(*onnx_numbers(_onnx_days(given, stated_gaps), ())), None

    def shown(self, values: Array) -> pa.Array:
        seconds = pa.array(np.round(values.astype(np.float64) * 86_400), from_pandas=True).cast(pa.int64())
        return pc.replace_substring(seconds.cast(pa.timestamp("s")).cast(pa.string()), " 00:00:00", "")

    def looks_like_id(self, sample: Array, rows: int) -> bool:
        return False


def _onnx_days(given: Value, stated_gaps: tuple[str, ...]) -> Value:
    """With NaN on the days that stand for a gap."""
    days = given.astype(float)
    for gap_day in _gap_days(stated_gaps):
        days = days.then("Floor").equals(float(gap_day)).choose(np.nan, days)
    return days


@lru_cache(maxsize=64)
def _can_be_confused(stated: str, stored: str) -> bool:
    """Whether one format reads what the other writes, as %d/%m/%Y and %m/%d/%Y do."""
    written = datetime(2001, 2, 3, 4, 5).strftime(stored)
    return not np.isnan(read_dates(pa.array([written]), stated)[0])


@lru_cache(maxsize=64)
def _gap_days(stated_gaps: tuple[str, ...]) -> list[int]:
    """So that a stated 9999-12-31 stands for that day, however it is written."""
    days = []
    for spelling in stated_gaps:
        with suppress(ValueError):
            days.append((datetime.strptime(spelling, ISO) - datetime(1970, 1, 1)).days)
    return days
