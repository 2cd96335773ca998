"""The graph's inputs, and their encoding as features. It restates `data.encoding`."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.encoding.categories import CategoryEncoder
from kernmill.data.encoding.dates import CYCLE_WEIGHT, PERIODS, DateEncoder
from kernmill.data.encoding.numbers import VIEW_WEIGHT, NumberEncoder
from kernmill.data.encoding.rates import RateEncoder
from kernmill.data.encoding.table import FeatureEncoder, PlainEncoder
from kernmill.data.schema import Schema
from kernmill.data.strings import text_hashes
from kernmill.export.onnx.graph import Value
from kernmill.io.readers.tables.values import GAPS, gap_numbers

_INPUT_TYPES: dict[str, DTypeLike] = {"number": np.float32, "date": np.float64, "category": object}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DTypeLike
    width: int = 1


def inputs_of(schema: Schema) -> list[Input]:
    if schema.takes_matrices:
        return [Input("X", np.float32, schema.features)]
    if texts := [column.name for column in schema.kinds if column.kind == "text"]:
        raise InputError(
            f"ONNX cannot express the hashed words of the text columns {texts}. Serve this model with kernmill.load, "
            "or train it with those columns in --ignore-col or --categorical-col."
        )
    return [Input(column.name, _INPUT_TYPES[column.kind]) for column in schema.kinds]


def features(schema: Schema, inputs: list[Value]) -> Value:
    encoding = schema.encoding
    if isinstance(encoding, PlainEncoder):
        X, is_gap = _with_gaps(inputs[0], schema)
        return is_gap.choose(encoding.medians, X)
    if not isinstance(encoding, FeatureEncoder):
        return inputs[0].astype(float)
    parts, rates = [], []
    for column, encoder, rate, own in zip(schema.kinds, encoding.encoders, encoding.rates, inputs, strict=True):
        if isinstance(encoder, CategoryEncoder):
            places = _category_places(own, encoder, schema)
            known = places.at_most(encoder.width - 1)  # with no feature of its own, a gap counts as a rare value
            parts.append(known.equals(np.arange(encoder.width)).astype(float))
            rates += [own.graph.constant(_category_rates(column.name, encoder, rate)).take(places, 0)] if rate else []
        else:
            assert isinstance(encoder, NumberEncoder)
            values, is_gap = _with_gaps(own, schema if column.kind == "number" else None)
            parts += _number_features(values, is_gap, encoder)
            parts += [_date_cycles(values, is_gap)] if isinstance(encoder, DateEncoder) else []
            rates += [_number_rates(values, is_gap, rate)] if rate else []
    return inputs[0].graph.side_by_side(parts + rates).astype(np.float32).astype(float)


def _with_gaps(given: Value, schema: Schema | None) -> tuple[Value, Value]:
    values = given.astype(float)
    is_gap = values.then("IsNaN")
    for number in gap_numbers(schema.na_values if schema else ()):
        is_gap = is_gap | values.equals(float(np.float32(number)))
    return values, is_gap


def _number_features(given: Value, is_gap: Value, encoder: NumberEncoder) -> list[Value]:
    values = is_gap.choose(encoder.median, given)
    units, knots, ranks = (values - encoder.centre) / encoder.unit, encoder.knots, encoder.ranks
    if len(knots):
        squashed = units / (1.0 + units * units / 9.0).then("Sqrt")
        parts = [VIEW_WEIGHT * squashed, VIEW_WEIGHT * _interpolated(values, knots, ranks)]
    else:
        parts = [units.clip(-3.0, 3.0)]
    return [*parts, is_gap.astype(float)] if encoder.flags_gaps else parts


def _interpolated(values: Value, knots: Array, heights: Array) -> Value:
    """As a sum of ramps, one between each two knots."""
    if len(knots) == 1:
        return values * 0.0 + heights
    return ((values - knots[:-1]) / np.diff(knots)).clip(0.0, 1.0) @ np.diff(heights)[:, None] + heights[0]


def _date_cycles(days: Value, is_gap: Value) -> Value:
    angles = days / PERIODS * (2 * np.pi)
    weekday = days.then("Floor") + 3.0  # day 0 was a Thursday
    is_weekend = weekday - 7.0 * (weekday / 7.0).then("Floor") >= 5.0
    cycles = [angles.then("Sin"), (angles + np.pi / 2).then("Sin"), is_weekend.astype(float)]
    return is_gap.choose(0.0, CYCLE_WEIGHT * days.graph.side_by_side(cycles))


def _number_rates(values: Value, is_gap: Value, rate: RateEncoder) -> Value:
    keys = rate.keys.astype(np.uint32).view(np.float32)
    known = is_gap.choose(float(np.finfo(np.float32).max), values).astype(np.float32)
    table = {"keys_floats": np.nan_to_num(keys).tolist(), "values_floats": rate.log_odds[: len(keys)].tolist()}
    return known.then("LabelEncoder", domain="ai.onnx.ml", default_float=0.0, **table).astype(float)


def _spellings(value: str) -> set[str]:
    """The usual ones of those that the table reader takes for this category."""
    spellings = {value, unicodedata.normalize("NFC", value)}
    if value in ("true", "false"):
        spellings |= {value.title(), value.upper()}
    if value.removeprefix("-").isdecimal():
        spellings |= {f"{value}.0", *(value.zfill(digits) for digits in range(2, 13))}
    return spellings


def _category_places(given: Value, encoder: CategoryEncoder, schema: Schema) -> Value:
    """A common value's position; after those, one for any other value, and then one for a gap."""
    other = len(encoder.values)
    places = {spelling: place for place, value in enumerate(encoder.values) for spelling in _spellings(value)}
    places |= {value: place for place, value in enumerate(encoder.values)}
    places |= dict.fromkeys((*GAPS, *schema.na_values), other + 1)
    # Splitting no times only trims. The row of one letter keeps the result one wide where all the others are empty.
    padded = given.graph.apply("Concat", [["x"]], given, axis=0)
    trimmed, _ = given.graph.node("StringSplit", [padded], 2, maxsplit=0)
    table = {"keys_strings": list(places), "values_int64s": list(places.values())}
    found = trimmed.reshape(-1, 1).then("LabelEncoder", domain="ai.onnx.ml", default_int64=other, **table)
    return found.rows_between([1], [2**62])


def _category_rates(name: str, encoder: CategoryEncoder, rate: RateEncoder) -> Array:
    """By `_category_places`. The model keeps only hashes of the values that have no feature of their own."""
    values = pa.array([*encoder.values, None], pa.string())
    if not np.isin(rate.keys, text_hashes(values)).all():
        raise InputError(
            f"the column {name!r} has over {len(encoder.values):,} common values, and the model knows the rarer ones "
            "by their hashes, which ONNX cannot express. Serve it with kernmill.load, or train it with --ignore-col."
        )
    return np.insert(rate.apply(values, None)[:, 0], len(encoder.values), 0)
