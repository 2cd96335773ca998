"""Values in a label column that are not what they seem: gaps, joined labels, lists of 0 and 1, and quantities.

One batch only gives the evidence. The whole data set decides.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, quoted
from kernmill.data.blocks import Faults
from kernmill.data.columns.values import floats_of
from kernmill.data.labels import Labels, Name, as_number, as_text
from kernmill.io.readers.chunks import IssueKind, RowIssues
from kernmill.io.readers.labels import SKIP_THEM
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.table import Mergeable

_MISSING = frozenset(("?", "NULL", "\\N", "#N/A", "nan", "NaN"))
_PERHAPS_MISSING = frozenset(("NA", "N/A", "n/a", "<NA>", "null"))  # NA is also North America, and Namibia
_JOINED = re.compile(r"[^|;#]([|;#]+)[^|;#]")  # with text on both sides, since c# and #sale join nothing
_WITH_POINT = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?\s*$"
_WITH_COMMA = r"^\s*[+-]?\d+,\d*[1-9]\d*\s*$"
_PAIR = r"^\s*[+-]?\d+,\d+\s*$"


@dataclass(frozen=True)
class LabelChecks:
    missing: frozenset[str]
    perhaps_missing: frozenset[str]
    known: frozenset[str]  # the model's labels, which pass every check

    @staticmethod
    def of(options: ReadOptions, expected: Expectation, from_text: bool) -> LabelChecks:
        known = frozenset(label for label in expected.labels if isinstance(label, str))
        known |= frozenset(options.kept_values)
        stated = frozenset(options.stated_gaps).union(expected.schema.na_values if expected.schema else ())
        if from_text:
            return LabelChecks(stated | (_MISSING - known), _PERHAPS_MISSING, known)
        # A typed column has nulls for what is missing, so its ? may be meant.
        return LabelChecks(stated, _PERHAPS_MISSING | _MISSING, known)

    @cached_property
    def knows_label_with_comma(self) -> bool:
        return any("," in label for label in self.known)

    def refuse_missing(self, column_name: str, labels: Labels, faults: Faults) -> Array:
        """Makes bad rows of those with a missing label, and returns their mask."""

        def is_missing(name: Name) -> bool:
            number = as_number(name)  # so that -1 also stands for -1.0
            is_nan = isinstance(name, float) and math.isnan(name)
            return is_nan or _spelled(name) in self.missing or (number is not None and str(number) in self.missing)

        rows, label_in = _find(labels, is_missing)
        faults.add(
            rows,
            lambda row: (
                f"'{label_in(row)}' in the label column {column_name!r} stands for a missing label. "
                f"Fill it in, or {SKIP_THEM}. If it is a real label, name it with --keep-values."
            ),
        )
        return rows

    def note_perhaps_missing(self, labels: Labels, issues: RowIssues) -> None:
        def describe(label: str) -> str:
            remedy = f"say --na-values '{label}', and {SKIP_THEM}"
            return f"'{label}' is read as a label. If it stands for a missing one, {remedy}."

        self._note(IssueKind.PERHAPS_MISSING, labels, issues, self.perhaps_missing.__contains__, describe)

    def note_separators(self, labels: Labels, issues: RowIssues) -> None:
        def describe(label: str) -> str:
            separator = next(iter(_JOINED.findall(label)), " ")
            return f"{quoted(label)} looks like several labels. To split it, say --label-separator '{separator}'."

        self._note(IssueKind.JOINED_LABEL, labels, issues, _JOINED.search, describe)
        self._note(IssueKind.SPACED_LABEL, labels, issues, lambda label: " " in label, describe)

    def _note(
        self,
        kind: IssueKind,
        labels: Labels,
        issues: RowIssues,
        is_odd: Callable[[str], object],
        describe: Callable[[str], str],
    ) -> None:
        rows, label_in = _find(labels, lambda name: _spelled(name) not in self.known and bool(is_odd(_spelled(name))))
        issues.note(kind, rows & ~issues.bad, lambda row: describe(label_in(row)))


def _spelled(name: Name) -> str:
    """A label that is not UTF-8 is refused later, with its line."""
    return name.decode(errors="replace") if isinstance(name, bytes) else as_text(name)


def _find(labels: Labels, is_wanted: Callable[[Name], bool]) -> tuple[Array, Callable[[int], str]]:
    """A mask of the rows that have such a label, and a function that gives a row's first one."""

    def first_in(row: int) -> str:
        return _spelled(next(name for name in labels.names_in(row) if is_wanted(name)))

    return labels.count_by_row([is_wanted(name) for name in labels.names]) > 0, first_in


def note_zero_one_lists(labels: Labels, chosen_rows: Array, issues: RowIssues) -> None:
    """The evidence that rows such as [0, 1, 1] mark labels by position."""
    sizes = np.diff(labels.pointers)
    zeros = labels.count_by_row([_is_value(name, 0, "false") for name in labels.names])
    ones = labels.count_by_row([_is_value(name, 1, "true") for name in labels.names])
    lists = chosen_rows & (sizes >= 2) & (zeros + ones == sizes)

    def describe(row: int) -> str:
        values = ", ".join(map(_spelled, labels.names_in(row)))
        return (
            f"{quoted(f'[{values}]')} looks like a 0 or 1 for each label, and a label set lists the labels themselves. "
            "Write [1, 2] for [0, 1, 1], or give each label a 0/1 column and name those with --label-col a,b,c."
        )

    issues.note(IssueKind.ZERO_ONE_LIST, lists, describe)
    issues.note(IssueKind.REPEATING_ZERO_ONE_LIST, lists & (np.maximum(zeros, ones) > 1))
    issues.note(IssueKind.OTHER_LIST, chosen_rows & (sizes > 0) & ~lists)


def _is_value(name: Name, number: int, word: str) -> bool:
    return as_number(name) == number or _spelled(name).lower() in (str(number), word)


@dataclass(frozen=True)
class Fractions(Mergeable):
    """How many labels have a fraction, which shows whether they are quantities where no task is stated."""

    with_point: int = 0
    with_comma: int = 0  # or else they are sets of two labels
    rows: int = 0
    pairs: int = 0  # of whole numbers that a comma joins
    commas: int = 0  # labels with any
    example: str = ""  # of the pairs

    @staticmethod
    def of(column: pa.Array, from_text: bool) -> Fractions:
        """Text in a typed column is a name, however it looks."""
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            return Fractions(_count(column.cast(pa.float64())), 0, len(column))
        if not (from_text and pa.types.is_string(column.type)):
            return Fractions(rows=len(column))
        odd = column.filter(pc.invert(pc.ascii_is_decimal(column)))
        numbers = pc.ascii_trim_whitespace(odd.filter(pc.match_substring_regex(odd, _WITH_POINT)))
        pairs = odd.filter(pc.match_substring_regex(odd, _PAIR))
        with_comma, commas = pc.match_substring_regex(pairs, _WITH_COMMA), pc.match_substring(odd, ",")
        example = pairs[0].as_py()[:60] if len(pairs) else ""
        return Fractions(_count(numbers), with_comma.true_count, len(column), len(pairs), commas.true_count, example)

    def count(self, mark: str | None, has_semicolons: bool) -> int:
        """`mark` is the decimal mark of the table's other numbers."""
        if mark is None and 0 < self.pairs == self.commas:
            if has_semicolons:  # as programs write it where the comma marks decimals
                mark = ","
            # Sets differ in size. Of numbers with one decimal, nine in ten have a comma.
            elif self.rows >= 20 and self.pairs >= 0.75 * self.rows:
                raise InputError(
                    f"labels such as {self.example!r} may be numbers with a decimal comma, or sets of two labels. "
                    "Say --task regression or --task multilabel."
                )
        return self.with_point + (self.with_comma if mark == "," else 0)


def _count(numbers: pa.Array) -> int:
    values = floats_of(numbers)
    return int(np.count_nonzero(values > np.floor(values)))
