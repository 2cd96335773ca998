"""From a table to chunks. Training infers how each column is read, and any later input is read as the model says."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.data.columns.base import Column
from kernmill.data.columns.number import NumberColumn
from kernmill.data.columns.numerals import MarkEvidence
from kernmill.data.respelling import Evidence, respelled
from kernmill.data.schema import ColumnFacts, ReadRules, Schema
from kernmill.data.transform import kinds_named
from kernmill.io.readers.chunks import Chunk, RowKey
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.chunks import TableConverter
from kernmill.io.readers.tables.columns import Columns, choose_columns, stated_kinds
from kernmill.io.readers.tables.first_look import Findings, FirstLook, findings_of
from kernmill.io.readers.tables.kinds import Spellings, check_readings, infer_column
from kernmill.io.readers.tables.profile import Profile, Profiler
from kernmill.io.readers.tables.rules import gap_remedy, model_rules
from kernmill.io.readers.tables.split_columns import time_column
from kernmill.io.readers.tables.table import Rows, Table, Unreadable
from kernmill.targets.names import implied_target


@dataclass(frozen=True)
class Converted:
    chunks: Partitions[Chunk]
    columns: Columns
    kinds: tuple[Column, ...]  # none for a column of vectors that stands alone
    facts: tuple[ColumnFacts, ...]
    converter: TableConverter

    def without(self, table: Table, totals: list[RowKey]) -> Partitions[Chunk]:
        """The chunks, read again with those rows skipped."""
        return _second_pass(table, replace(self.converter, totals=frozenset(totals)))


def convert(table: Table, options: ReadOptions, expected: Expectation) -> Converted:
    columns = choose_columns(table, options, expected)
    if expected.schema is None:
        return _for_training(table, columns, options, expected)
    return _for_model(table, columns, options, expected.schema, expected.model_width)


def _for_training(table: Table, columns: Columns, options: ReadOptions, expected: Expectation) -> Converted:
    stated = stated_kinds(table, options, columns.features)
    kinds = tuple(stated.get(name, NumberColumn(name, ".")) for name in columns.features)
    weight = NumberColumn(columns.weight, ".") if columns.weight else None
    rules = ReadRules(options.stated_gaps, gap_remedy(options, options.max_bad_rows), is_training=True)
    guess = TableConverter(columns, kinds, weight, rules, time=time_column(table, columns, options))
    guess = replace(guess, quantity=_quantity(columns, "."))
    names = tuple(dict.fromkeys(column.name for column in guess.all_kinds))
    date_formats = (options.date_format,) if options.date_format else ()
    categories = frozenset(name for name, column in stated.items() if column.kind == "category")
    profiler = Profiler(names, rules.stated_gaps, date_formats, categories, options.kept_values)
    is_task_open = columns.labels is not None and columns.labels.target_type is None
    most_fractions = expected.most_fractions(options) if is_task_open else None
    chunks, findings = _first_pass(table, FirstLook(guess, profiler, most_fractions))
    if most_fractions is not None and _has_quantities(table, findings, options, most_fractions):
        target_type = implied_target(has_sets=False, has_fractions=True)
        assert columns.labels is not None
        return _for_training(
            table, replace(columns, labels=replace(columns.labels, target_type=target_type)), options, expected
        )
    if findings.has_vectors:
        return Converted(chunks, columns, (), (), guess)

    profile = findings.profile.by_name
    if profile:
        kinds = _inferred_kinds(table, kinds, stated, profile, options)
    kinds = tuple(replace(column, kept=options.kept_values) if column.is_string else column for column in kinds)
    try:
        spelled = Spellings(profile, replace(guess, kinds=kinds).all_kinds, options.decimal, options.date_format)
        settled = guess.with_all_kinds(spelled.settled())
        check_readings(settled.all_kinds, profile, has_semicolons=(table.dialect or {}).get("delimiter") == ";")
    except InputError as error:
        raise InputError(f"{table.place}: {error}") from None
    if not findings.is_as_expected or _readings(settled) != _readings(guess):
        chunks = _second_pass(table, settled)
    if len(settled.kinds) == 1 and settled.kinds[0].is_vector:  # the others were left out, so it stands alone
        return Converted(chunks, settled.columns, (), (), settled)

    strings = {column.name for column in settled.kinds if column.is_string}

    def counts(name: str) -> tuple[int | None, int | None]:
        if (own := profile.get(name)) is None:
            return None, None
        gaps = own.gaps - own.kept if name in strings else own.gaps
        return gaps, None if own.numbers or own.lengths else min(own.distinct_others.count, own.others)

    return Converted(chunks, settled.columns, settled.kinds, _facts(table, settled, counts), settled)


def _for_model(table: Table, columns: Columns, options: ReadOptions, schema: Schema, width: int | None) -> Converted:
    kinds = kinds_named(schema, columns.features)
    weight = NumberColumn(columns.weight, _shared_mark(kinds)) if columns.weight else None
    rules = model_rules(schema, options, options.max_bad_rows)
    time = time_column(table, columns, options)
    converter = TableConverter(columns, kinds, weight, rules, width if schema.takes_matrices else None, time)
    # A libsvm file is only as wide as its largest index, so there a size says nothing of how the rows were built.
    checks_sizes = bool(schema.columns) and not table.is_from_libsvm
    converter = replace(converter, quantity=_quantity(columns, schema.label_decimal), checks_sizes=checks_sizes)
    converter = replace(converter, takes_vectors=schema.takes_matrices and schema.features > 1)
    chunks, findings = _first_pass(table, FirstLook(converter))
    if findings.has_vectors:
        if not schema.takes_matrices:
            raise InputError(f"{table.place}: {_needs_its_columns(schema)}")
        return Converted(chunks, columns, (), (), converter)

    if not findings.is_as_expected and (other := _as_the_table_is_written(table, converter)) != converter:
        converter = other
        chunks, findings = _first_pass(table, FirstLook(converter))
    features = set(columns.features)
    facts = _facts(table, converter, lambda name: (findings.gaps[name] if name in features else None, None))
    return Converted(chunks, columns, converter.kinds, facts, converter)


def _quantity(columns: Columns, mark: str | None) -> Column | None:
    labels = columns.labels
    if labels is None or labels.target_type is None or labels.target_type.has_names:
        return None
    return NumberColumn(labels.columns[0], mark)


def _has_quantities(table: Table, findings: Findings, options: ReadOptions, most_fractions: int) -> bool:
    marks = reduce(MarkEvidence.merge, (own.marks for own in findings.profile.by_name.values()), MarkEvidence())
    fractions, mark = findings.fractions, options.decimal or marks.mark
    if mark is None and fractions.may_have_decimal_commas:
        if (table.dialect or {}).get("delimiter") == ";":  # as programs write it where the comma marks decimals
            mark = ","
        elif fractions.are_hardly_sets:
            raise InputError(
                f"{table.place}: labels such as {fractions.example!r} may be numbers with a decimal comma, or sets of "
                "two labels. Say --task regression or --task multilabel."
            )
    return fractions.under(mark) > most_fractions


def _rows_for(table: Table, converter: TableConverter) -> Partitions[Rows | Unreadable]:
    """Sparse and null vectors grow when they are read, so their batches are cut by the size that they will have."""
    batches = table.rows(converter.columns)
    vector_bytes = sum(8 * column.slots for column in converter.kinds if column.is_vector)
    if not vector_bytes:
        return batches
    most_rows = max(1, 2 * BLOCK_BYTES // vector_bytes)  # a block of float32 arrays stays whole
    return batches.flat_map(lambda rows: rows.pieces(most_rows) if isinstance(rows, Rows) else [rows])


def _first_pass(table: Table, look: FirstLook) -> tuple[Partitions[Chunk], Findings]:
    chunks = _rows_for(table, look.converter).map(look.chunk).cache("Reading the rows")
    return chunks, chunks.map(findings_of).fold(Findings.merge) or Findings()


def _second_pass(table: Table, converter: TableConverter) -> Partitions[Chunk]:
    return _rows_for(table, converter).map(converter.chunk).cache("Converting each column to its kind")


def _as_the_table_is_written(table: Table, converter: TableConverter) -> TableConverter:
    """It takes a pass, since every row has a say."""
    kinds, rules = converter.all_kinds, converter.rules

    def evidence_of(rows: Rows | Unreadable) -> Iterator[Evidence]:
        if isinstance(rows, Rows) and len(rows.batch):
            with suppress(InputError):  # a column of the wrong type, which its chunk reports with the file
                yield Evidence.of(kinds, rows.batch, rules)

    evidence = table.rows(converter.columns).flat_map(evidence_of).fold(Evidence.merge, "Checking the spellings")
    return converter.with_all_kinds(respelled(kinds, evidence or Evidence(), table.place))


def _shared_mark(kinds: tuple[Column, ...]) -> str | None:
    """A model stores no mark for its weights, so they take the one that all its numbers have."""
    marks = {column.spelling for column in kinds if column.is_plain}
    return marks.pop() if len(marks) == 1 else None


def _needs_its_columns(schema: Schema) -> str:
    names = ", ".join(map(repr, (schema.columns or ())[:8]))
    return (
        f"the model encodes the columns of a table ({names}), and this input has only vectors. Give it those columns."
    )


def _inferred_kinds(
    table: Table, guessed: tuple[Column, ...], stated: dict[str, Column], profile: Profile, options: ReadOptions
) -> tuple[Column, ...]:
    kinds = []
    for column in guessed:
        if column.name in stated:
            kinds.append(column)
            continue
        try:
            inferred = infer_column(column.name, profile[column.name], options.max_bad_rows)
        except InputError as error:
            raise InputError(f"{table.place}: {error}") from None
        if inferred:
            kinds.append(inferred)
    if not kinds:
        raise InputError(
            f"{table.place}: every feature column is empty or looks like an id. "
            "To use one all the same, name it with --categorical-col or --text-col."
        )
    return tuple(kinds)


def _readings(converter: TableConverter) -> list[Column]:
    """A column that shows no mark is read by a point as it is by none."""
    return [replace(column, spelling=column.spelling or ".") for column in converter.all_kinds]


def _facts(
    table: Table, converter: TableConverter, counts: Callable[[str], tuple[int | None, int | None]]
) -> tuple[ColumnFacts, ...]:
    """Of every column but the labels and the weights. `counts` gives a column's gaps and its distinct values."""
    columns = converter.columns
    kinds = {column.name.casefold(): column for column in converter.kinds}
    exact = {column.name: column for column in converter.kinds}
    others = {*(columns.labels.columns if columns.labels else ()), columns.weight}
    facts = []
    for name in table.names:
        if name not in others:
            column = exact.get(name) or (None if name in columns.ignored else kinds.get(name.casefold()))
            kind, own_name = (column.kind, column.name) if column else ("ignored", name)
            facts.append(ColumnFacts(name, kind, *counts(own_name)))
    return tuple(facts)
