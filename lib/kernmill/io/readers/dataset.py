"""From chunks to numbered, checked blocks: the decisions that need to see every chunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from kernmill.core.errors import InputError, assume, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import MAX_LABELS, Labels, Name
from kernmill.data.matrix import csr, to_csr
from kernmill.data.schema import ColumnFacts, Schema
from kernmill.io.readers.chunks import PLACES_SHOWN, Chunk, Header, IssueKind, Survey
from kernmill.io.readers.labels import (
    badly_labelled,
    has_many_whole_labels,
    numbers_of,
    refuse_misread_sets,
    tell_of_ambiguous_labels,
)
from kernmill.io.readers.libsvm.parser import UnparsedRows
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.text import TABLE_HINT
from kernmill.targets.base import Target
from kernmill.targets.names import implied_target

_WEIGHT_OR_FEATURE = (
    " The model was trained with --label-weights, so this line's first pair may be a label and its weight. "
    "If it is a feature, state --no-label-weights."
)


def _row_in_words(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True)
class Dataset:
    """`rows` counts the skipped ones too. The blocks are cached, and come in row order."""

    blocks: Partitions[Block]
    rows: int
    schema: Schema
    target_type: type[Target]
    declared_labels: int = 0
    bad_rows: int = 0
    columns: tuple[ColumnFacts, ...] = ()  # of a table
    unencoded: Partitions[Block] | None = None  # the rows as they were read, if `blocks` are encoded
    has_many_whole_labels: bool = False
    has_text_labels: bool = False
    has_weights: bool = False
    has_groups: bool = False
    assumptions: tuple[str, ...] = ()  # made in reading it, for a model to store
    place_of: Callable[[int], str] = _row_in_words  # a row's file and line

    @property
    def as_read(self) -> Partitions[Block]:
        return self.blocks if self.unencoded is None else self.unencoded

    @property
    def has_gaps(self) -> bool:
        return any(column.missing for column in self.columns)

    @property
    def declared_names(self) -> tuple[Name, ...]:
        """The labels that a header or the label columns declare, whether or not a row has them."""
        if not self.target_type.one_label_a_row and self.schema.label_columns:
            return self.schema.label_columns
        return tuple(range(self.declared_labels))

    def with_added_label_columns(self, trained: Schema) -> Schema:
        """A model's schema after an update with these rows, which may bring the columns of new labels."""
        if trained.label_columns and set(self.schema.label_columns) > set(trained.label_columns):
            return replace(trained, label_col=self.schema.label_col, label_columns=self.schema.label_columns)
        return trained


def assemble(
    survey: Survey, name: str, options: ReadOptions, expected: Expectation, respread: int | None = None
) -> Dataset:
    """`respread` asks for a shuffle into that many partitions of consecutive rows."""
    headers = {chunk.file: chunk.header for chunk in survey.chunks if chunk.header}
    target_type = expected.task(options) or _implied_by(survey, options, expected, bool(headers))
    if expected.needs_labels is None:
        unlabelled = survey.count(IssueKind.NO_LABEL, IssueKind.BAD_ROW) == survey.rows
        expected = replace(expected, needs_labels=not unlabelled)
    if expected.schema and expected.schema.label_weights and options.label_weights is None:
        survey.refuse(IssueKind.NO_LABEL, remark=_WEIGHT_OR_FEATURE)
    refuse_misread_sets(survey, target_type, has_model=expected.schema is not None)
    bad_rows = _check_rows(survey, options, expected, target_type)
    if not survey.rows and not expected.may_be_empty:
        raise InputError(f"{name}: the input is empty; it has no data rows. Check the path, and the job that wrote it.")
    base = _settle_index_base(survey, expected.index_base(options), has_headers=bool(headers))
    width = max((chunk.width + chunk.index_base - base for chunk in survey.chunks if chunk.width), default=0)
    if not (width or expected.schema or options.read == "sampled" or expected.may_be_empty):
        raise InputError(f"{name}: no row has a feature. Write features as index:value.{TABLE_HINT}")
    _check_headers(survey, headers)
    _check_array_lengths(survey)
    _tell_of_oddities(survey, expected)
    tell_of_ambiguous_labels(survey, target_type)
    skip_by_label = bool(bad_rows and expected.needs_labels)
    blocks = _numbered(survey, base, skip_by_label, target_type)
    if respread and survey.rows and not blocks.is_spooled:
        blocks = _respread(blocks, survey.rows, respread, whole=options.read == "sampled")
    declared_features = max((header.features for header in headers.values()), default=0)
    declared_labels = max((header.labels for header in headers.values()), default=0)
    schema = Schema(max(width, declared_features), base, label_weights=bool(options.label_weights))
    return Dataset(
        blocks,
        survey.rows,
        schema,
        target_type,
        declared_labels,
        bad_rows,
        has_many_whole_labels=target_type.has_classes and has_many_whole_labels(survey),
        has_text_labels=bool(survey.count(IssueKind.TEXT_LABEL)),
        has_weights=bool(options.label_weights),
        place_of=_row_in_words if expected.schema else survey.place_of_row,
    )


def _implied_by(survey: Survey, options: ReadOptions, expected: Expectation, has_headers: bool) -> type[Target]:
    has_sets = has_headers or bool(survey.count(IssueKind.LABEL_SET))
    has_fractions = survey.count(IssueKind.FRACTION) > options.max_bad_rows
    return implied_target(has_sets, has_fractions, expected.tasks)


def _settle_index_base(survey: Survey, stated: int | None, has_headers: bool) -> int:
    """Unless it is stated, indices count from 1, or from 0 if there is a header or an index 0."""
    if stated is None:
        return 0 if has_headers or survey.count(IssueKind.INDEX_ZERO) else 1
    if stated == 1:
        survey.refuse(IssueKind.INDEX_ZERO)
    return stated


def _check_rows(survey: Survey, options: ReadOptions, expected: Expectation, target_type: type[Target]) -> int:
    """The number of bad rows, if they are few enough to skip."""
    bad_for_any_task = [IssueKind.BAD_ROW]
    bad_for_this_task = []
    if expected.needs_labels and not target_type.has_names:
        bad_for_any_task.append(IssueKind.NO_NUMBER)
    elif expected.needs_labels:
        bad_for_any_task.append(IssueKind.BAD_LABEL)
        if target_type.one_label_a_row:
            bad_for_this_task = [IssueKind.NO_LABEL, IssueKind.LABEL_SET]
    kinds = bad_for_any_task + bad_for_this_task
    count = survey.count(*kinds)
    if count > options.max_bad_rows:
        remark = f" There are more bad rows than --max-bad-rows {options.max_bad_rows}." if options.max_bad_rows else ""
        # Reading stops at a sure refusal, so rows that are bad only for this task may not be: name a sure one.
        survey.refuse(IssueKind.FATAL, *bad_for_any_task, remark=remark)
        survey.refuse(*kinds, remark=remark)
    survey.refuse(IssueKind.FATAL)
    if count:
        places = [f"{place}: {message}" for place, message in islice(survey.places(*kinds), PLACES_SHOWN)]
        noun = "row" if count == 1 else "rows"
        warn(f"skipped {count:,} bad {noun}. The first: " + " | ".join(places))
    return count


def _check_headers(survey: Survey, headers: dict[str, Header]) -> None:
    rows_in = Counter[str]()
    for chunk in survey.chunks:
        rows_in[chunk.file] += chunk.rows
    for file, header in headers.items():
        if header.labels > MAX_LABELS:
            raise InputError(f"{file}:1: the header declares {header.labels:,} labels; the limit is {MAX_LABELS:,}.")
        if header.rows != rows_in[file]:
            raise InputError(
                f"{file}:1: the header declares {header.rows:,} rows, but the file has {rows_in[file]:,}. "
                "It may be truncated; otherwise correct or remove the header."
            )


def _check_array_lengths(survey: Survey) -> None:
    seen = [(chunk, line, length) for chunk in survey.chunks for line, length in chunk.array_lengths]
    for chunk, line, length in seen:
        if length != (first_length := seen[0][2]):
            raise InputError(
                f"{survey.place(chunk, line)}: the feature array has {length} values, "
                f"and the first row's {first_length}. Give every row the same features."
            )


def _tell_of_oddities(survey: Survey, expected: Expectation) -> None:
    if expected.needs_labels is False and (blank := survey.count(IssueKind.BLANK)):
        place = survey.first_place(IssueKind.BLANK)
        assume(f"{place}: lines with no value ({blank:,}) are no rows, and get no prediction.")
    if wider := survey.count(IssueKind.WIDER):
        rows_have = "row has" if wider == 1 else "rows have"
        warn(
            f"{wider:,} {rows_have} features beyond the model's, first at {survey.first_place(IssueKind.WIDER)}. "
            "They count in distances and norms."
        )


def _numbered(survey: Survey, base: int, skip_by_label: bool, target_type: type[Target]) -> Partitions[Block]:
    """The chunks' blocks, with the data set's row numbers and index base."""
    first_rows, first_lines = survey.first_rows, survey.first_lines  # the tasks get these alone, not the survey
    surveyed = {chunk.key: (chunk.rows, chunk.checksum) for chunk in survey.chunks}

    def number(chunk: Chunk) -> Iterator[Block]:
        if chunk.block is None or not chunk.rows:
            return
        if surveyed.get(chunk.key) != (chunk.rows, chunk.label_checksum()):
            raise InputError(
                f"{chunk.file} was read again during the run, and gave other rows than before. Keep the input "
                "unchanged while a job runs. If it is a query or a view, write it to files first."
            )
        block = chunk.block
        X, skipped = block.X, block.skipped
        if isinstance(X, UnparsedRows):
            X = replace(X, first_line=first_lines[chunk.key])
        elif chunk.index_base != base:  # it assumed 1, and another chunk has a 0
            X = to_csr(X)
            X = csr(X.data, X.indices + 1, X.indptr, X.shape[1] + 1)
        if not target_type.has_names and block.labels.numbers is None:  # this chunk alone did not show that
            block = replace(block, labels=Labels.of_numbers(numbers_of(block.labels)))
        if skip_by_label:
            unfit = badly_labelled(block.labels) | target_type.misfits(block.labels)
            skipped = unfit if skipped is None else skipped | unfit
        yield replace(block, rows=block.rows + first_rows[chunk.key], X=X, skipped=skipped)

    return survey.whole_chunks.flat_map(number)


def _respread(blocks: Partitions[Block], rows: int, tasks: int, whole: bool) -> Partitions[Block]:
    """Row r goes to task ⌊r · tasks / rows⌋. With `whole`, a block is not cut, and goes where its first row does."""

    def route(block: Block) -> Iterator[tuple[int, Block]]:
        targets = block.rows * tasks // rows
        if whole or targets[0] == targets[-1]:
            yield int(targets[0]), block
        else:
            for target in np.unique(targets):
                yield int(target), block.take(targets == target)

    def in_row_order(group: tuple[int, list[Block]]) -> list[Block]:
        _, arrived = group
        return sorted(arrived, key=lambda block: block.rows[0])

    return blocks.flat_map(route).group(tasks).flat_map(in_row_order).cache()
