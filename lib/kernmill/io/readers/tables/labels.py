"""The labels of a table: one a row, sets in one field, or a 0/1 column for each."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError, quoted
from kernmill.data.columns.values import is_list, is_plain_number, is_text, lengths_of, mask_of
from kernmill.data.faults import Faults
from kernmill.data.labels import Labels, Name
from kernmill.data.schema import Schema
from kernmill.io.readers.chunks import Issue, IssueKind
from kernmill.io.readers.label_checks import RecordIssue, find_label_issues
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.label_columns import choose_label_columns, labels_of_columns
from kernmill.io.readers.tables.label_doubts import LabelDoubts, zero_one_lists
from kernmill.io.readers.tables.table import Table, matches
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets

_CODE = re.compile(rb"0\d+")
_BRACKETED = r"^(?s:\[.*\]|\{.*\}|\(.*\)|set\(\))$"  # a list, an array, a set or a tuple, as Python prints them


def arrow_labels(name: str, column: pa.Array, as_spelled: bool = False) -> Labels:
    """Nulls are no label. `as_spelled` is for text that may stand for numbers."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_list(column.type):
        values, indptr = column.flatten(), offsets(lengths_of(column))
    else:
        values, indptr = column, np.arange(len(column) + 1)
    kind = values.type
    if pa.types.is_null(kind):
        return Labels.absent(len(column))
    if pa.types.is_decimal(kind):
        values = values.cast(pa.float64())
    elif not (is_text(kind) or is_plain_number(kind)):
        raise InputError(f"the label column {name!r} holds {column.type}. Use numbers, text, or arrays of them.")
    encoded = values.drop_null().dictionary_encode()
    names = encoded.dictionary.cast(pa.binary()) if as_spelled else encoded.dictionary
    indptr_without_nulls = offsets(mask_of(values.is_valid()))[indptr]
    return Labels.ragged(names.to_pylist(), np.asarray(encoded.indices), indptr_without_nulls)


@dataclass(frozen=True)
class LabelReader:
    """`target_type` is None while the task is open."""

    columns: tuple[str, ...]
    from_text: bool
    target_type: type[Target] | None
    column_labels: tuple[str, ...]  # the label that each 0/1 column stands for; empty if one column holds the labels
    separator: str | None  # as stated, now or at training
    doubts: LabelDoubts

    @staticmethod
    def of(table: Table, options: ReadOptions, expected: Expectation) -> LabelReader:
        """Its columns need not be in the table, which may have no labels."""
        names, are_zero_one = choose_label_columns(table, options, expected)
        columns = tuple(next(iter(matches(name, table.names)), name) for name in names)
        column_labels: tuple[str, ...] = ()
        if are_zero_one:
            column_labels = names if expected.schema else columns  # a model's labels keep their spelling
        separator, target_type = _separator(options, expected), expected.task(options)
        if target_type is not None:
            target_type.refuse_meaningless({"label_separator": options.label_separator})
            if are_zero_one and not target_type.has_names:
                raise InputError(
                    "one quantity is predicted, and there are several label columns. Name one with --label-col."
                )
        if target_type is None and (are_zero_one or separator):
            target_type = LabelSets
        from_text = table.is_text or columns[0] in table.partition_columns
        doubts = LabelDoubts.of(options, expected, from_text)
        return LabelReader(columns, from_text, target_type, column_labels, separator, doubts)

    def remembered_in(self, schema: Schema) -> Schema:
        """The schema with what reads later files' labels in the same way."""
        return replace(
            schema, label_col=",".join(self.columns), label_columns=self.column_labels, label_separator=self.separator
        )

    def read(
        self, batch: pa.RecordBatch, faults: Faults, record_issue: RecordIssue
    ) -> tuple[Labels, dict[IssueKind, Issue]]:
        columns = [_plain(batch[name]) for name in self.columns]
        if self.column_labels:
            return self._read_zero_one_columns(columns, faults, record_issue)
        return self._read_one_column(self.columns[0], columns[0], faults, record_issue)

    def _read_zero_one_columns(
        self, columns: list[pa.Array], faults: Faults, record_issue: RecordIssue
    ) -> tuple[Labels, dict[IssueKind, Issue]]:
        labels = labels_of_columns(self.column_labels, columns, faults)
        sets = np.full(labels.rows, True) if self.target_type is LabelSets else np.diff(labels.pointers) > 1
        advice = "no label column holds a 1, and one label is expected. Set one, or train with --task multilabel."
        return labels, find_label_issues(labels, faults.bad, sets, record_issue, lambda row: advice)

    def _read_one_column(
        self, name: str, column: pa.Array, faults: Faults, record_issue: RecordIssue
    ) -> tuple[Labels, dict[IssueKind, Issue]]:
        holds_text = is_text(column.type)
        if holds_text and (self.from_text or self._splits_typed_text()):
            labels, sets = self._labels_of_text(name, column, faults)
        else:
            labels, sets = _typed_labels(name, column, faults)
        missing = self.doubts.refuse_missing(name, labels, faults)

        issues = self.doubts.of_missing(labels, ~faults.bad, record_issue)
        if holds_text and self.separator is None and self.target_type is not Classes:
            issues |= self.doubts.of_separators(labels, ~faults.bad, record_issue)
        if self.target_type is not Classes:
            issues |= zero_one_lists(labels, ~missing, record_issue)
        advice = f"the label column {name!r} is empty. Fill it in, or drop the row."
        if self.target_type is None:
            advice += " If rows have label sets, which may be empty, use --task multilabel or --label-separator."
        return labels, issues | find_label_issues(labels, faults.bad, sets, record_issue, lambda row: advice)

    def _splits_typed_text(self) -> bool:
        """Parquet could have held arrays, so its text is split only where label sets are expected."""
        if self.separator is not None:
            return True
        return self.target_type is LabelSets and not self.doubts.knows_label_with_comma

    def _labels_of_text(self, name: str, column: pa.Array, faults: Faults) -> tuple[Labels, Array]:
        """The labels, and a mask of the rows written as sets."""
        text = pc.ascii_trim_whitespace(column)
        if self.separator is not None:
            sets = np.full(len(text), True)
        elif self.target_type is Classes:
            sets = np.full(len(text), False)
        else:
            sets = written_as_sets(text)
        if self.target_type is None:
            faults.add(
                sets & may_be_one_label(text),
                lambda row: (
                    f"{quoted(text[row].as_py())} may be one label or several. Say --task single or multilabel."
                ),
            )
        parts = split_sets(text, self.separator or ",") if sets.any() else null_if_empty(text)
        labels = arrow_labels(name, parts, as_spelled=self.from_text)
        return replace(labels, names=tuple(map(_code_as_text, labels.names))), sets


def _separator(options: ReadOptions, expected: Expectation) -> str | None:
    stated = options.label_separator
    if stated is None or expected.needs_labels is False:
        return expected.schema.label_separator if expected.schema else None
    if expected.task(options) is Classes:
        cause = "the model" if expected.schema else "--task single"
        raise InputError(f"--label-separator is for label sets, and {cause} has one label a row. Leave it out.")
    return "\t" if stated in ("tab", "\\t") else stated


def _plain(column: pa.Array) -> pa.Array:
    """In a form that Arrow's text functions take."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column


def _code_as_text(name: Name) -> Name:
    """0420 is a code, and not the number 420. A model whose labels are numbers still reads it as one."""
    return name.decode() if isinstance(name, bytes) and _CODE.fullmatch(name) else name


def _typed_labels(name: str, column: pa.Array, faults: Faults) -> tuple[Labels, Array]:
    """The labels, and a mask of the rows that hold arrays."""
    labels, are_sets = arrow_labels(name, column), is_list(column.type)
    if are_sets:
        faults.add(
            mask_of(column.is_null()), lambda row: f"the column {name!r} is null. Use an empty array for no label."
        )
        distinct = labels.matrix().copy()
        distinct.sum_duplicates()
        faults.add(
            np.diff(distinct.indptr) < lengths_of(column),
            lambda row: (
                f"the column {name!r} repeats a label or holds a null. List each label once; no 0/1 indicators."
            ),
        )
    return labels, np.full(len(column), are_sets)


def written_as_sets(text: pa.Array) -> Array:
    return mask_of(pc.match_substring_regex(text, ",|" + _BRACKETED))


def may_be_one_label(text: pa.Array) -> Array:
    """Words with commas may be. Numbers with commas, and lists in brackets, are sets."""
    return ~mask_of(pc.match_substring_regex(text, r"^[\d, ]*$|" + _BRACKETED))


def null_if_empty(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, text)


def split_sets(text: pa.Array, separator: str) -> pa.ListArray:
    """Lists of labels, from text such as a|b. Where commas join them, ['a', 'b'] and [1 2] are lists too."""
    if separator == ",":
        text = _without_brackets(text)
    lists = pc.split_pattern(text.fill_null(""), separator)
    parts = pc.ascii_trim_whitespace(lists.values)
    return pa.ListArray.from_arrays(lists.offsets, null_if_empty(parts))


def _without_brackets(text: pa.Array) -> pa.Array:
    # numpy prints no commas: put them between quoted labels, and between numbers or booleans.
    bare = pc.replace_substring_regex(text, r"(['\"])\s+(['\"])", ",")
    spaced_values = pc.match_substring_regex(bare, r"^\[([-\d.\s]|True|False)*\]$")
    bare = pc.if_else(spaced_values, pc.replace_substring_regex(bare, r"\s+", ","), bare)
    # Drop the brackets and quotes. Text that had no brackets stays as it was written.
    bare = pc.replace_substring_regex(bare, r"^set\(|^[\[{(]|[\]})]$|['\"]", "")
    return pc.if_else(pc.match_substring_regex(text, _BRACKETED), bare, text)
