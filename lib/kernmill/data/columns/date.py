"""Columns of dates, read as days since 1970 and encoded as a trend and its cycles; and of times of day."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.columns.base import ColumnEncoder, OnnxInput, TrainingColumn
from kernmill.data.columns.date_formats import (
    FORMATS,
    ISO,
    NO_ZONE,
    SEVERAL,
    USUAL_FIRST_YEAR,
    count_dates,
    days_of_moments,
    read_dates,
    read_times_of_day,
)
from kernmill.data.columns.number import NumberColumn, NumberEncoder
from kernmill.data.columns.values import is_moment, is_text, mask_of, simplified, without_gaps
from kernmill.data.schema import DATE_SLOTS, YEAR, ReadRules

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_CYCLE_WEIGHT = 0.5
_MILLISECONDS = 86_400_000.0  # of a day
_PERIODS = np.array([YEAR, 7, 1])  # in days: the time of the year, of the week and of the day


class DateEncoder(NumberEncoder):
    """The date as a number, a point on a circle for each cycle, and a flag for the weekend."""

    @property
    def width(self) -> int:
        return super().width + 2 * len(_PERIODS) + 1

    @property
    def level_indices(self) -> Sequence[int]:
        """The date as a number, and the sine and the cosine of the year."""
        count = super().width
        return [*range(count), count, count + len(_PERIODS)]

    def apply(self, values: Array) -> Array:
        days = values.astype(np.float64)
        angles = 2 * np.pi * (days[:, None] / _PERIODS % 1)
        cycles = np.column_stack([np.sin(angles), np.cos(angles), _weekday(days) >= 5])
        return np.hstack([super().apply(values), _CYCLE_WEIGHT * np.where(np.isnan(cycles), 0, cycles)])

    def onnx(self, values: Value) -> Value:
        angles, is_weekend = values / _PERIODS * (2 * np.pi), _onnx_weekday(values) >= 5.0
        side_by_side = values.graph.side_by_side
        cycles = side_by_side([angles.then("Sin"), (angles + np.pi / 2).then("Sin"), is_weekend.astype(float)])
        return side_by_side([super().onnx(values), values.then("IsNaN").choose(0.0, _CYCLE_WEIGHT * cycles)])


class DateSlots(ColumnEncoder):
    """The days since 1970, the weekday, and the shares of the day and of the year that have passed."""

    width = 4
    slots = DATE_SLOTS
    level_indices = (0, 3)

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        return cls()

    def apply(self, values: Array) -> Array:
        days = values.astype(np.float64)
        years = days / YEAR
        # Rounded, so that one time of day is the same number on every day.
        time_of_day = np.round((days - np.floor(days)) * _MILLISECONDS) / _MILLISECONDS
        return np.column_stack([days, _weekday(days), time_of_day, years - np.floor(years)])

    def onnx(self, values: Value) -> Value:
        years = values / YEAR
        time_of_day = ((values - values.then("Floor")) * _MILLISECONDS).then("Round") / _MILLISECONDS
        return values.graph.side_by_side([values, _onnx_weekday(values), time_of_day, years - years.then("Floor")])


def _weekday(days: Array) -> Array:
    """From Monday's 0. Day 0 was a Thursday."""
    return np.asarray((np.floor(days) + 3) % 7)


def _onnx_weekday(days: Value) -> Value:
    shifted = days.then("Floor") + 3.0
    return shifted - 7.0 * (shifted / 7.0).then("Floor")


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """Its spelling is the date format. ISO's is always understood."""

    zone: str | None = None  # the one that training's times had, NO_ZONE or SEVERAL; None if that is unknown
    first_year: int = USUAL_FIRST_YEAR  # of the hundred that years of two digits stand for

    kind = "date"
    feature_encoder = DateEncoder
    slot_encoder = DateSlots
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
        subject = f"{quoted(value)} in the column {self.name!r}"
        if self.zone == SEVERAL and not np.isnan(self._days(pa.array([value]), rules, NO_ZONE)[0]):
            return (
                f"{subject} has no zone, and training's times have several, so it could be in any of them. "
                "Write its offset, as in 08:30+01:00, or train on times without zones."
            )
        as_words = f" If it holds words, pass --text-col {shlex.quote(self.name)}." if rules.is_training else ""
        return (
            f"{subject} is no date like {rules.date_format or self.spelling or ISO}. "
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

    def rate_keys(self, values: Array) -> None:
        return None

    def onnx_input(self) -> OnnxInput:
        return OnnxInput(self.name, np.float64)

    def onnx_read(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        days = given.astype(float)
        for gap_day in _gap_days(stated_gaps):
            days = days.then("Floor").equals(float(gap_day)).choose(np.nan, days)
        return days

    def shown(self, values: Array) -> pa.Array:
        seconds = pa.array(np.round(values.astype(np.float64) * 86_400), from_pandas=True).cast(pa.int64())
        return pc.replace_substring(seconds.cast(pa.timestamp("s")).cast(pa.string()), " 00:00:00", "")


class TimeColumn(NumberColumn):
    """Its values are seconds since midnight."""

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
