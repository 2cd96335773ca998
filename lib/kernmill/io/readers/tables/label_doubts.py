"""Values in a label column that are no labels, or may be none: missing ones, joined ones and lists of 0 and 1."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.faults import Faults
from kernmill.data.labels import Labels, Name, as_number, as_text
from kernmill.io.readers.chunks import Issue, IssueKind
from kernmill.io.readers.label_checks import SKIP_THEM, RecordIssue
from kernmill.io.readers.options import Expectation, ReadOptions

_MISSING = frozenset(("?", "NULL", "\\N", "#N/A", "nan", "NaN"))
_PERHAPS_MISSING = frozenset(("NA", "N/A", "n/a", "<NA>", "null"))  # NA is also North America, and Namibia
_JOINED = re.compile(r"[^|;#]([|;#]+)[^|;#]")  # with text on both sides, since c# and #sale join nothing


@dataclass(frozen=True)
class LabelDoubts:
    missing: frozenset[str]
    perhaps_missing: frozenset[str]
    known: frozenset[str]  # the model's labels, which raise no doubt

    @staticmethod
    def of(options: ReadOptions, expected: Expectation, from_text: bool) -> LabelDoubts:
        known = frozenset(label for label in expected.labels if isinstance(label, str))
        known |= frozenset(options.kept_values)
        stated = frozenset(options.stated_gaps).union(expected.schema.na_values if expected.schema else ())
        if from_text:
            return LabelDoubts(stated | (_MISSING - known), _PERHAPS_MISSING, known)
        # A typed column has nulls for what is missing, so its ? may be meant.
        return LabelDoubts(stated, _PERHAPS_MISSING | _MISSING, known)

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

    def of_missing(self, labels: Labels, good: Array, record_issue: RecordIssue) -> dict[IssueKind, Issue]:
        rows, label_in = self._find_unknown(labels, self.perhaps_missing.__contains__)

        def describe(row: int) -> str:
            label = label_in(row)
            return (
                f"'{label}' is read as a label. If it stands for a missing one, say --na-values '{label}', "
                f"and {SKIP_THEM}."
            )

        return {IssueKind.DOUBTFUL_LABEL: record_issue(rows & good, describe)}

    def of_separators(self, labels: Labels, good: Array, record_issue: RecordIssue) -> dict[IssueKind, Issue]:
        joined, joined_in = self._find_unknown(labels, lambda label: bool(_JOINED.search(label)))
        spaced, spaced_in = self._find_unknown(labels, lambda label: " " in label)

        def describe_joined(row: int) -> str:
            label = joined_in(row)
            return _may_be_several(label, _JOINED.findall(label)[0])

        return {
            IssueKind.JOINED_LABEL: record_issue(joined & good, describe_joined),
            IssueKind.SPACED_LABEL: record_issue(spaced & good, lambda row: _may_be_several(spaced_in(row), " ")),
        }

    def _find_unknown(self, labels: Labels, is_doubtful: Callable[[str], bool]) -> tuple[Array, Callable[[int], str]]:
        return _find(labels, lambda name: _spelled(name) not in self.known and is_doubtful(_spelled(name)))


def _spelled(name: Name) -> str:
    """A label that is not UTF-8 is refused later, with its line."""
    return name.decode(errors="replace") if isinstance(name, bytes) else as_text(name)


def _find(labels: Labels, is_wanted: Callable[[Name], bool]) -> tuple[Array, Callable[[int], str]]:
    """A mask of the rows that have such a label, and a function that gives a row's first one."""

    def first_in(row: int) -> str:
        return _spelled(next(name for name in labels.names_in(row) if is_wanted(name)))

    return labels.count_by_row([is_wanted(name) for name in labels.names]) > 0, first_in


def _may_be_several(label: str, separator: str) -> str:
    return f"{quoted(label)} looks like several labels. To split it, say --label-separator '{separator}'."


def zero_one_lists(labels: Labels, chosen_rows: Array, record_issue: RecordIssue) -> dict[IssueKind, Issue]:
    """The evidence that rows such as [0, 1, 1] mark labels by position. Only the whole data set can tell."""
    sizes = np.diff(labels.pointers)
    zeros = labels.count_by_row([_is_value(name, 0, "false") for name in labels.names])
    ones = labels.count_by_row([_is_value(name, 1, "true") for name in labels.names])
    lists = chosen_rows & (sizes >= 2) & (zeros + ones == sizes)
    repeating = lists & (np.maximum(zeros, ones) > 1)
    others = chosen_rows & (sizes > 0) & ~lists

    def describe(row: int) -> str:
        values = ", ".join(map(_spelled, labels.names_in(row)))
        return (
            f"{quoted(f'[{values}]')} looks like a 0 or 1 for each label, and a label set lists the labels themselves. "
            "Write [1, 2] for [0, 1, 1], or give each label a 0/1 column and name those with --label-col a,b,c."
        )

    return {
        IssueKind.ZERO_ONE_LIST: record_issue(lists, describe),
        IssueKind.REPEATING_ZERO_ONE_LIST: Issue(int(repeating.sum()), []),
        IssueKind.OTHER_LIST: Issue(int(others.sum()), []),
    }


def _is_value(name: Name, number: int, word: str) -> bool:
    return as_number(name) == number or _spelled(name).lower() in (str(number), word)
