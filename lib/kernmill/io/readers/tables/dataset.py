"""From a table of any kind to a data set. Training infers how each column is read; later input follows the model.

The first pass converts each batch as far as it can, and finds whether a second pass must follow. So a table of plain
numbers, or one that is written as its model's training data was, is read only once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import pyarrow as pa

from kernmill.core.errors import InputError, assume
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.data.columns.base import Column, gap_counts
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.numerals import MarkEvidence
from kernmill.data.encoding.surprises import encoded_with_warnings
from kernmill.data.schema import ColumnFacts, ReadRules, Schema
from kernmill.data.transform import Evidence, kinds_named, respelled
from kernmill.io.readers.chunks import Chunk, Survey
from kernmill.io.readers.dataset import Dataset, assemble
from kernmill.io.readers.options import Expectation, ReadOptions, gap_remedy, model_rules
from kernmill.io.readers.tables.chunks import TableConverter
from kernmill.io.readers.tables.columns import Columns, choose_columns, stated_kinds
from kernmill.io.readers.tables.kinds import Spellings, check_readings, infer_column, infer_time_column
from kernmill.io.readers.tables.label_checks import Fractions
from kernmill.io.readers.tables.profile import ColumnProfile, Profile, Profiler, TableProfile
from kernmill.io.readers.tables.table import Mergeable, Rows, Table, Unreadable, errors_at, listed, merged
from kernmill.targets.names import implied_target

T = TypeVar("T")
_Counts = tuple[int | None, int | None]  # a column's gaps and its distinct values


class _Converted(NamedTuple):
    chunks: Partitions[Chunk]
    converter: TableConverter
    counts: dict[str, _Counts] | None = None  # None if the features are one column of vectors


@dataclass(frozen=True)
class _Findings(Mergeable):
    """Of the first pass."""

    profile: TableProfile = field(default_factory=TableProfile)  # of training data
    gaps: Counter[str] = field(default_factory=Counter)  # by column, of data for a model
    is_unexpected: bool = False
    has_vectors: bool = False
    fractions: Fractions = Fractions()  # among the labels, while they may be quantities


def read_table(table: Table, name: str, options: ReadOptions, expected: Expectation) -> Dataset:
    """The rows come as features if the expected schema has an encoding, and otherwise as they were read."""
    if options.read == "sampled" or options.label_weights:
        raise InputError("--read sampled and --label-weights are for libsvm files. For tables, see --weight-col.")
    columns, trained = choose_columns(table, options, expected), expected.schema
    time = _time_column(table, columns, options)
    if trained:
        chunks, converter, counts = _for_model(table, columns, time, options, trained, expected.model_width)
    else:
        chunks, converter, counts = _for_training(table, columns, time, options, expected)
    columns, survey = converter.columns, Survey(chunks)
    totals = survey.totals()
    total_rows = [survey.first_rows[key] + row for key, rows in totals.items() for row in rows]
    if total_rows:
        survey = Survey(_second_pass(table, replace(converter, totals=totals)))
        place = survey.place_of_row(total_rows[0])
        others = f" So are the last rows of {len(total_rows) - 1:,} more files." if total_rows[1:] else ""
        assume(f"{place}: the last row is the sum of the others, so it is a total and is left out.{others}")
    if converter.quantity and columns.labels:
        expected = replace(expected, target_type=columns.labels.target_type)
    data = assemble(survey, name, replace(options, index_base="0"), expected, table.respread or options.partitions)
    schema = replace(
        columns.labels.remembered_in(data.schema) if columns.labels else data.schema,
        columns=columns.features,
        kinds=() if counts is None else converter.kinds,
        ignored_columns=columns.ignored,
        na_values=options.stated_gaps,
        dialect=table.dialect,
        label_decimal=converter.quantity.spelling if converter.quantity else None,
        weight_col=columns.weight,
        id_col=columns.id,
        time_col=columns.time,
        group_col=columns.group,
        index_base=0 if options.index_base == "0" else 1,  # for libsvm files met later
        index_base_assumed=options.index_base == "auto",
    )
    data = replace(
        data,
        schema=schema,
        columns=() if counts is None else _facts(table, converter, counts),
        bad_rows=data.bad_rows + len(total_rows),
        has_weights=columns.weight is not None,
        has_groups=columns.group is not None,
    )
    if trained and trained.encoding and schema.kinds:
        schema = replace(schema, encoding=trained.encoding, features=trained.features)
        schema = replace(schema, summaries=trained.summaries, last_dates=trained.last_dates)
        encoded = encoded_with_warnings(data.blocks, schema, data.has_gaps)
        return replace(data, blocks=encoded, unencoded=data.blocks, schema=schema)
    return data


def _for_training(
    table: Table, columns: Columns, time: Column | None, options: ReadOptions, expected: Expectation
) -> _Converted:
    stated = stated_kinds(table, options, columns.features)
    kinds = tuple(stated.get(name, NumberColumn(name, ".")) for name in columns.features)
    weight = NumberColumn(columns.weight, ".") if columns.weight else None
    rules = ReadRules(options.stated_gaps, gap_remedy(options, options.max_bad_rows), is_training=True)
    guess = TableConverter(columns, kinds, weight, _quantity(columns, "."), time, rules)
    categories = frozenset(name for name, column in stated.items() if column.kind == "category")
    profiler = Profiler(tuple(dict.fromkeys(column.name for column in guess.all_kinds)), options, categories)
    labels, has_semicolons = columns.labels, (table.dialect or {}).get("delimiter") == ";"
    most_fractions = expected.most_fractions(options) if labels and labels.target_type is None else None
    chunks, findings = _first_pass(table, guess, partial(_profiled, profiler, most_fractions))
    profile = findings.profile.by_name
    if labels and most_fractions is not None:
        marks = reduce(MarkEvidence.merge, (column.marks for column in profile.values()), MarkEvidence())
        with errors_at(table.place):
            fractions = findings.fractions.count(options.decimal or marks.mark, has_semicolons)
        if fractions > most_fractions:
            labels = replace(labels, target_type=implied_target(has_sets=False, has_fractions=True))
            return _for_training(table, replace(columns, labels=labels), time, options, expected)
    if findings.has_vectors:
        return _Converted(chunks, guess)

    with errors_at(table.place):
        if profile:
            kinds = _inferred_kinds(columns.features, stated, profile, options.max_bad_rows)
        kinds = tuple(replace(column, kept=options.kept_values) if column.is_string else column for column in kinds)
        settled = guess.with_all_kinds(Spellings(profile, replace(guess, kinds=kinds).all_kinds, options).settled())
        check_readings(settled.all_kinds, profile, has_semicolons)
    if findings.is_unexpected or _readings(settled) != _readings(guess):
        chunks = _second_pass(table, settled)
    if len(settled.kinds) == 1 and settled.kinds[0].is_vector:  # the others were left out, so it stands alone
        return _Converted(chunks, settled)
    strings = {column.name for column in settled.kinds if column.is_string}
    return _Converted(chunks, settled, {name: column.counts(name in strings) for name, column in profile.items()})


def _profiled(profiler: Profiler, most_fractions: int | None, guess: TableConverter, rows: Rows) -> Chunk:
    """The guess is that all features are numbers, and that no more labels than `most_fractions` have fractions."""
    has_vectors, labels, fractions = guess.is_of_vectors(rows.batch), guess.columns.labels, Fractions()
    with errors_at(rows.file):
        profile = TableProfile() if has_vectors else profiler.profile(rows.batch)
    if labels and most_fractions is not None:
        fractions = Fractions.of(rows.batch[labels.columns[0]], labels.from_text)
    has_others = any(column.others or column.has_vector_type for column in profile.others.values())
    is_unexpected = has_others or fractions.with_point > (most_fractions or 0)
    chunk = Chunk(rows.file, rows.order) if is_unexpected else guess.chunk(rows)
    return replace(chunk, findings=_Findings(profile, Counter(), is_unexpected, has_vectors, fractions))


def _inferred_kinds(
    features: tuple[str, ...], stated: dict[str, Column], profile: Profile, max_bad_rows: int
) -> tuple[Column, ...]:
    kinds = (stated.get(name) or infer_column(name, profile[name], max_bad_rows) for name in features)
    if kept := tuple(filter(None, kinds)):
        return kept
    raise InputError(
        "every feature column is empty or looks like an id. "
        "To use one all the same, name it with --categorical-col or --text-col."
    )


def _readings(converter: TableConverter) -> list[Column]:
    """A column that shows no mark is read by a point as it is by none."""
    return [replace(column, spelling=column.spelling or ".") for column in converter.all_kinds]


def _for_model(
    table: Table, columns: Columns, time: Column | None, options: ReadOptions, schema: Schema, width: int | None
) -> _Converted:
    kinds = kinds_named(schema, columns.features)
    converter = TableConverter(
        columns,
        kinds,
        NumberColumn(columns.weight, _shared_mark(kinds)) if columns.weight else None,
        _quantity(columns, schema.label_decimal),
        time,
        model_rules(schema, options, options.max_bad_rows),
        model_width=width if schema.takes_matrices else None,
        # A libsvm file is only as wide as its largest index, so there a size says nothing of how the rows were built.
        checks_sizes=bool(schema.columns) and not table.is_from_libsvm,
        takes_vectors=schema.takes_matrices and schema.features > 1,
    )
    chunks, findings = _first_pass(table, converter, _as_trained)
    if findings.has_vectors:
        if not schema.takes_matrices:
            raise InputError(
                f"{table.place}: the model encodes the columns of a table ({listed(schema.columns or ())}), and this "
                "input has only vectors. Give it those columns."
            )
        return _Converted(chunks, converter)
    if findings.is_unexpected:  # the table may be written in another way, on which every row has a say
        evidence_of = partial(Evidence.of, converter.all_kinds, rules=converter.rules)
        evidence = _summarized(table, columns, evidence_of, "Checking the spellings") or Evidence()
        if (other := converter.with_all_kinds(respelled(converter.all_kinds, evidence, table.place))) != converter:
            converter = other
            chunks, findings = _first_pass(table, converter, _as_trained)
    return _Converted(chunks, converter, {name: (findings.gaps[name], None) for name in columns.features})


def _as_trained(converter: TableConverter, rows: Rows) -> Chunk:
    chunk, kinds = converter.chunk(rows), converter.all_kinds
    if converter.is_of_vectors(rows.batch):
        return replace(chunk, findings=_Findings(has_vectors=True))
    if (block := chunk.block) is None:
        return chunk
    counts = zip(converter.kinds, gap_counts(block, converter.kinds).tolist(), strict=True)
    gaps, is_disputed = Counter({column.name: count for column, count in counts}), False
    if block.skipped is not None:
        is_disputed = Evidence.of(kinds, rows.batch.filter(block.skipped), converter.rules).disputes(kinds)
    return replace(chunk, findings=_Findings(gaps=gaps, is_unexpected=is_disputed))


def _shared_mark(kinds: tuple[Column, ...]) -> str | None:
    """A model stores no mark for its weights, so they take the one that all its numbers have."""
    marks = {column.spelling for column in kinds if column.is_plain}
    return marks.pop() if len(marks) == 1 else None


def _quantity(columns: Columns, mark: str | None) -> Column | None:
    labels = columns.labels
    if labels is None or labels.target_type is None or labels.target_type.has_names:
        return None
    return NumberColumn(labels.columns[0], mark)


def _time_column(table: Table, columns: Columns, options: ReadOptions) -> Column | None:
    """How the times are written. That takes a pass, since they need not be a feature."""
    if (name := columns.time) is None:
        return None
    found = _summarized(table, columns, Profiler((name,), options).profile, "Reading the times")
    profile = found.by_name if found else {}
    with errors_at(table.place):
        column = infer_time_column(name, profile.get(name, ColumnProfile()))
        return Spellings(profile, (column,), options).settled()[0]


def _summarized(table: Table, columns: Columns, summarize: Callable[[pa.RecordBatch], T], title: str) -> T | None:
    def summaries(rows: Rows | Unreadable) -> Iterator[T]:
        if isinstance(rows, Rows) and rows.count:
            with suppress(InputError):  # a column of the wrong type, which its chunk reports with the file
                yield summarize(rows.batch)

    return table.rows(columns.wanted).flat_map(summaries).fold(merged, title)


def _rows_for(table: Table, converter: TableConverter) -> Partitions[Rows | Unreadable]:
    """Sparse and null vectors grow when they are read, so their batches are cut by the size that they will have."""
    batches = table.rows(converter.columns.wanted)
    vector_bytes = sum(8 * column.slots for column in converter.kinds if column.is_vector)

    def cut(rows: Rows | Unreadable) -> Iterable[Rows | Unreadable]:
        if isinstance(rows, Unreadable) or rows.members:  # a batch of several small files stays whole
            return [rows]
        most_rows = max(1, 2 * BLOCK_BYTES // vector_bytes)  # a block of float32 arrays stays whole
        return (part for _, _, part in rows.parts(most_rows))

    return batches.flat_map(cut) if vector_bytes else batches


def _first_pass(
    table: Table, converter: TableConverter, with_findings: Callable[[TableConverter, Rows], Chunk]
) -> tuple[Partitions[Chunk], _Findings]:
    def chunk_of(rows: Rows | Unreadable) -> Chunk:
        return with_findings(converter, rows) if isinstance(rows, Rows) and rows.count else converter.chunk(rows)

    chunks = _rows_for(table, converter).map(chunk_of).cache("Reading the rows")
    return chunks, chunks.map(lambda chunk: chunk.findings or _Findings()).fold(_Findings.merge) or _Findings()


def _second_pass(table: Table, converter: TableConverter) -> Partitions[Chunk]:
    return _rows_for(table, converter).map(converter.chunk).cache("Converting each column to its kind")


def _facts(table: Table, converter: TableConverter, counts: dict[str, _Counts]) -> tuple[ColumnFacts, ...]:
    """Of every column but the labels and the weights."""
    columns = converter.columns
    kinds = {column.name.casefold(): column for column in converter.kinds}
    exact = {column.name: column for column in converter.kinds}
    others = {*(columns.labels.columns if columns.labels else ()), columns.weight}
    facts = []
    for name in table.names:
        if name not in others:
            column = exact.get(name) or (None if name in columns.ignored else kinds.get(name.casefold()))
            kind, read_as = (column.kind, column.name) if column else ("ignored", name)
            facts.append(ColumnFacts(name, kind, *counts.get(read_as, (None, None))))
    return tuple(facts)
