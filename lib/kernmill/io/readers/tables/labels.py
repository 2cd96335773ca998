"""The labels of a table: one a row, sets in one field, or a 0/1 column for each."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError, quoted, warn
from kernmill.data.blocks import Faults
from kernmill.data.columns.values import is_list, is_plain_number, is_text, lengths_of, mask_of
from kernmill.data.labels import Labels, Name
from kernmill.data.schema import Schema
from kernmill.io.readers.chunks import RowIssues
from kernmill.io.readers.labels import SKIP_THEM, note_label_issues
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.label_checks import LabelChecks, note_zero_one_lists
from kernmill.io.readers.tables.table import Table, first_match, matches, split_names
from kernmill.io.readers.tables.typed_rows import plain_column
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets

_CODE = re.compile(rb"0\d+")
_BRACKETED = r"^(?s:\[.*\]|\{.*\}|\(.*\)|set\(\))$"  # a list, an array, a set or a tuple, as Python prints them
_ZERO_DECIMALS = r"([.,]0*)?(e[+-]?0+)?"  # as in 1.0, 1,0 and numpy's 1.000e+00
_ONE = rf"(?i)^\s*(\+?1{_ZERO_DECIMALS}|true)\s*$"
_ZERO = rf"(?i)^\s*([+-]?0{_ZERO_DECIMALS}|false)\s*$"


def arrow_labels(name: str, column: pa.Array, as_spelled: bool = False) -> Labels:
    """Nulls are no label. `as_spelled` is for text that may stand for numbers."""
    column = plain_column(column)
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
    checks: LabelChecks

    @staticmethod
    def of(table: Table, options: ReadOptions, expected: Expectation) -> LabelReader:
        """Its columns need not be in the table, which may have no labels."""
        names, are_zero_one = _choose_label_columns(table, options, expected)
        columns = tuple(first_match(name, table.names) for name in names)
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
        checks = LabelChecks.of(options, expected, from_text)
        return LabelReader(columns, from_text, target_type, column_labels, separator, checks)

    def remembered_in(self, schema: Schema) -> Schema:
        """The schema with what reads later files' labels in the same way."""
        return replace(
            schema, label_col=",".join(self.columns), label_columns=self.column_labels, label_separator=self.separator
        )

    def read(self, batch: pa.RecordBatch, issues: RowIssues) -> Labels:
        columns = [plain_column(batch[name]) for name in self.columns]
        if self.column_labels:
            labels = _labels_of_columns(self.column_labels, columns, issues)
            sets = np.full(labels.rows, True) if self.target_type is LabelSets else np.diff(labels.pointers) > 1
            advice = "no label column holds a 1, and one label is expected. Set one, or train with --task multilabel."
        else:
            labels, sets = self._read_one_column(self.columns[0], columns[0], issues)
            advice = f"the label column {self.columns[0]!r} is empty. Fill it in, or drop the row."
            if self.target_type is None:
                advice += " If rows have label sets, which may be empty, use --task multilabel or --label-separator."
        note_label_issues(labels, sets, issues, lambda row: advice)
        return labels

    def _read_one_column(self, name: str, column: pa.Array, issues: RowIssues) -> tuple[Labels, Array]:
        """The labels, and a mask of the rows that are written as sets."""
        holds_text = is_text(column.type)
        if holds_text and (self.from_text or self._splits_typed_text()):
            labels, sets = self._labels_of_text(name, column, issues)
        else:
            labels, sets = _typed_labels(name, column, issues)
        missing = self.checks.refuse_missing(name, labels, issues)
        self.checks.note_perhaps_missing(labels, issues)
        if self.target_type is not Classes:
            note_zero_one_lists(labels, ~missing, issues)
            if holds_text and self.separator is None:
                self.checks.note_separators(labels, issues)
        return labels, sets

    def _splits_typed_text(self) -> bool:
        """Parquet could have held arrays, so its text is split only where label sets are expected."""
        if self.separator is not None:
            return True
        return self.target_type is LabelSets and not self.checks.knows_label_with_comma

    def _labels_of_text(self, name: str, column: pa.Array, faults: Faults) -> tuple[Labels, Array]:
        text = pc.ascii_trim_whitespace(column)
        if self.separator is not None or self.target_type is Classes:
            sets = np.full(len(text), self.separator is not None)
        else:
            sets = mask_of(pc.match_substring_regex(text, ",|" + _BRACKETED))
        if self.target_type is None:  # numbers with commas, and lists in brackets, are sets; words may be one label
            remedy = "Say --task single or multilabel."
            faults.add(
                sets & ~mask_of(pc.match_substring_regex(text, r"^[\d, ]*$|" + _BRACKETED)),
                lambda row: f"{quoted(text[row].as_py())} may be one label or several. {remedy}",
            )
        parts = _split_sets(text, self.separator or ",") if sets.any() else _null_if_empty(text)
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


def _null_if_empty(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, text)


def _split_sets(text: pa.Array, separator: str) -> pa.ListArray:
    """Lists of labels, from text such as a|b. Where commas join them, ['a', 'b'] and [1 2] are lists too."""
    if separator == ",":
        text = _without_brackets(text)
    lists = pc.split_pattern(text.fill_null(""), separator)
    parts = pc.ascii_trim_whitespace(lists.values)
    return pa.ListArray.from_arrays(lists.offsets, _null_if_empty(parts))


def _without_brackets(text: pa.Array) -> pa.Array:
    # numpy prints no commas: put them between quoted labels, and between numbers or booleans.
    bare = pc.replace_substring_regex(text, r"(['\"])\s+(['\"])", ",")
    spaced_values = pc.match_substring_regex(bare, r"^\[([-\d.\s]|True|False)*\]$")
    bare = pc.if_else(spaced_values, pc.replace_substring_regex(bare, r"\s+", ","), bare)
    # Drop the brackets and quotes. Text that had no brackets stays as it was written.
    bare = pc.replace_substring_regex(bare, r"^set\(|^[\[{(]|[\]})]$|['\"]", "")
    return pc.if_else(pc.match_substring_regex(text, _BRACKETED), bare, text)


def _choose_label_columns(table: Table, options: ReadOptions, expected: Expectation) -> tuple[tuple[str, ...], bool]:
    """Those that the user names, else the model's, else those that the file declares; and whether they hold 0 and 1."""
    schema, stated = expected.schema, options.label_col
    if schema and schema.label_col:
        trained = schema.label_columns or (schema.label_col,)
        is_usable = matches(trained[0], table.names) or not table.label_columns
        if stated == ",".join(trained) or (is_usable and not stated):
            return trained, bool(schema.label_columns)
    if stated:
        names = tuple(filter(None, split_names(stated, table.names)))
        if len(names) < 2:
            return (stated,), False
        _check_stated(names, table.names, schema.label_columns if schema and expected.needs_labels else ())
        return names, True
    if table.label_columns:
        target_type = expected.task(options)
        is_one_label = len(table.label_columns) == 1 and target_type is not None and target_type.one_label_a_row
        return table.label_columns, not is_one_label
    return ("label" if options.header else "_c0",), False


def _check_stated(names: tuple[str, ...], present: list[str], trained: tuple[str, ...]) -> None:
    for name, times in Counter(first_match(name, present) for name in names).items():
        if times > 1:
            raise InputError(f"--label-col names the column {name!r} more than once. Name it once.")
    named = {name.casefold() for name in names}
    if unnamed := [name for name in trained if name.casefold() not in named]:
        warn(
            f"--label-col leaves out {len(unnamed):,} of the model's label columns, such as {unnamed[0]!r}, "
            "so no row has those labels. Leave the option out to read them all."
        )


def _labels_of_columns(names: tuple[str, ...], columns: list[pa.Array], faults: Faults) -> Labels:
    """A row has the names of the columns in which it holds a 1."""
    row_count = len(columns[0])
    rows_by_label = []
    for name, column in zip(names, columns, strict=True):
        is_one, is_zero = _ones_and_zeros(name, column)
        faults.add(~(is_one | is_zero), partial(_not_zero_or_one, name, column))
        rows_by_label.append(np.flatnonzero(is_one))
    rows = np.concatenate(rows_by_label)
    codes = np.repeat(np.arange(len(names)), list(map(len, rows_by_label)))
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
