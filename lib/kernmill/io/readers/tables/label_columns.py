"""Which columns hold the labels, and labels that have a 0/1 column each."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError, quoted, warn
from kernmill.data.columns.values import is_plain_number, is_text, mask_of
from kernmill.data.faults import Faults
from kernmill.data.labels import Labels
from kernmill.io.readers.label_checks import SKIP_THEM
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.table import Table, matches

_ZERO_DECIMALS = r"([.,]0*)?(e[+-]?0+)?"  # as in 1.0, 1,0 and numpy's 1.000e+00
_ONE = rf"(?i)^\s*(\+?1{_ZERO_DECIMALS}|true)\s*$"
_ZERO = rf"(?i)^\s*([+-]?0{_ZERO_DECIMALS}|false)\s*$"


class LabelColumns(NamedTuple):
    names: tuple[str, ...]
    are_zero_one: bool


def choose_label_columns(table: Table, options: ReadOptions, expected: Expectation) -> LabelColumns:
    """Those that the user names, else the model's, else those that the file declares, else the default."""
    remembered = _remembered(expected)
    if options.label_col:
        if remembered and options.label_col == ",".join(remembered.names):
            return remembered
        stated = _stated(options.label_col, table.names)
        if remembered and stated.are_zero_one and expected.needs_labels:
            _warn_of_unnamed(stated, remembered)
        return stated
    if remembered and (matches(remembered.names[0], table.names) or not table.label_columns):
        return remembered
    if table.label_columns:
        target_type = expected.task(options)
        is_one_label = len(table.label_columns) == 1 and target_type is not None and target_type.one_label_a_row
        return LabelColumns(table.label_columns, are_zero_one=not is_one_label)
    return LabelColumns(("label" if options.header else "_c0",), are_zero_one=False)


def _remembered(expected: Expectation) -> LabelColumns | None:
    schema = expected.schema
    if schema is None or not schema.label_col:
        return None
    return LabelColumns(schema.label_columns or (schema.label_col,), bool(schema.label_columns))


def _stated(label_col: str, present: list[str]) -> LabelColumns:
    names = tuple(name.strip() for name in label_col.split(",") if name.strip())
    if len(names) < 2 or matches(label_col, present):
        return LabelColumns((label_col,), are_zero_one=False)
    times_named = Counter(next(iter(matches(name, present)), name) for name in names)
    for name, times in times_named.items():
        if times > 1:
            raise InputError(f"--label-col names the column {name!r} more than once. Name it once.")
    return LabelColumns(names, are_zero_one=True)


def _warn_of_unnamed(stated: LabelColumns, remembered: LabelColumns) -> None:
    named = {name.casefold() for name in stated.names}
    unnamed = [name for name in remembered.names if name.casefold() not in named]
    if remembered.are_zero_one and unnamed:
        warn(
            f"--label-col leaves out {len(unnamed):,} of the model's label columns, such as {unnamed[0]!r}, "
            "so no row has those labels. Leave the option out to read them all."
        )


def labels_of_columns(names: tuple[str, ...], columns: list[pa.Array], faults: Faults) -> Labels:
    """A row has the names of the columns in which it holds a 1."""
    row_count = len(columns[0])
    rows_by_label = []
    for name, column in zip(names, columns, strict=True):
        is_one, is_zero = _ones_and_zeros(name, column)
        faults.add(~(is_one | is_zero), partial(_not_zero_or_one, name, column))
        rows_by_label.append(np.flatnonzero(is_one))
    rows = np.concatenate(rows_by_label)
    codes = np.repeat(np.arange(len(names)), [len(own) for own in rows_by_label])
    in_row_order = np.argsort(rows, kind="stable")
    return Labels.ragged(names, codes[in_row_order], offsets(np.bincount(rows, minlength=row_count)))


def _ones_and_zeros(name: str, column: pa.Array) -> tuple[Array, Array]:
    kind = column.type
    if is_text(kind):
        is_one, is_zero = mask_of(pc.equal(column, "1")), mask_of(pc.equal(column, "0"))
        if (is_one | is_zero).all():  # the usual spelling needs no pattern
            return is_one, is_zero
        return mask_of(pc.match_substring_regex(column, _ONE)), mask_of(pc.match_substring_regex(column, _ZERO))
    if not (is_plain_number(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)):
        raise InputError(f"the label column {name!r} holds {kind}, not 0 and 1. Take it out of --label-col.")
    numbers = column.cast(pa.float64(), safe=False)
    return mask_of(pc.equal(numbers, 1.0)), mask_of(pc.equal(numbers, 0.0))


def _not_zero_or_one(name: str, column: pa.Array, row: int) -> str:
    value = column[row].as_py()
    is_empty = value is None or not str(value).strip()
    found = "is empty" if is_empty else f"holds {quoted(str(value))}"
    return (
        f"the label column {name!r} {found}. Write 1 or true if the row has the label, and 0 or false if not; "
        f"or {SKIP_THEM}."
    )
