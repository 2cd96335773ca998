"""From a table to chunks: a first look, the kinds that it settles, and a second pass if they are not as guessed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.schema import ColumnFacts, ColumnKind, Schema
from kernmill.io.readers.chunks import Chunk
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.chunks import TableConverter
from kernmill.io.readers.tables.columns import Columns, choose_columns, stated_kinds
from kernmill.io.readers.tables.fields import FieldReader
from kernmill.io.readers.tables.first_look import Findings, FirstLook, findings_of
from kernmill.io.readers.tables.kinds import Spellings, infer_kind
from kernmill.io.readers.tables.profile import Profile, Profiler
from kernmill.io.readers.tables.table import Table


@dataclass(frozen=True)
class Converted:
    chunks: Partitions[Chunk]
    columns: Columns
    kinds: tuple[ColumnKind, ...]  # none for a column of vectors
    facts: tuple[ColumnFacts, ...]


def convert(table: Table, options: ReadOptions, expected: Expectation) -> Converted:
    columns, schema = choose_columns(table, options, expected), expected.schema
    stated_gaps = options.stated_gaps + (schema.na_values if schema else ())
    stated = {} if schema else stated_kinds(table, options, columns.features)
    kinds = _guessed_kinds(columns.features, stated, schema)
    fields = FieldReader(kinds, stated_gaps, gap_remedy(options, schema), is_settled=schema is not None)
    weight = ColumnKind(columns.weight) if columns.weight else None
    guess = TableConverter(columns, fields, weight, _least_width(expected))

    profiled = [column.name for column in (*kinds, *filter(None, [weight])) if not (schema and column.is_string)]
    look = FirstLook(guess, Profiler(tuple(dict.fromkeys(profiled)), stated_gaps, _date_formats(options, kinds)))
    chunks = table.rows(columns).map(look.chunk).cache("Reading the rows")
    findings = chunks.map(findings_of).fold(Findings.merge) or Findings()
    if findings.has_vectors:
        if schema and not schema.takes_matrices:
            raise InputError(f"{table.place}: {needs_its_columns(schema)}")
        return Converted(chunks, columns, (), ())

    if schema is None and findings.profile:
        kinds = _inferred_kinds(table, kinds, stated, findings.profile, options)
    settled = _respelled(table, guess, kinds, findings.profile, options)
    if not findings.is_converted or _differ(settled, guess):
        chunks = table.rows(settled.columns).map(settled.chunk).cache("Converting each column to its kind")
    return Converted(chunks, settled.columns, settled.fields.kinds, _facts(table, settled, findings.profile))


def needs_its_columns(schema: Schema) -> str:
    names = ", ".join(map(repr, (schema.columns or ())[:8]))
    return (
        f"the model encodes the columns of a table ({names}), and this input has only vectors. Give it those columns."
    )


def _guessed_kinds(
    features: tuple[str, ...], stated: dict[str, ColumnKind], schema: Schema | None
) -> tuple[ColumnKind, ...]:
    if schema and len(schema.kinds) == len(features):
        return tuple(replace(column, name=name) for column, name in zip(schema.kinds, features, strict=True))
    return tuple(stated.get(name, ColumnKind(name)) for name in features)


def _date_formats(options: ReadOptions, kinds: tuple[ColumnKind, ...]) -> tuple[str, ...]:
    """The formats to try besides the usual ones."""
    stored = [column.spelling for column in kinds if column.kind == "date"]
    return tuple(dict.fromkeys(filter(None, [options.date_format, *stored])))


def _least_width(expected: Expectation) -> int | None:
    return expected.model_width if expected.schema and expected.schema.takes_matrices else None


def gap_remedy(options: ReadOptions, schema: Schema | None) -> str | None:
    """None if gaps are to be filled."""
    if schema and not schema.kinds:
        return "This model stores nothing to fill a gap with. Fill in a number, drop the row, or train again."
    if options.missing == "refuse" or (options.missing is None and options.max_bad_rows):
        return "Fill it in, drop the row, or use --missing impute."
    return None


def _inferred_kinds(
    table: Table, guessed: tuple[ColumnKind, ...], stated: dict[str, ColumnKind], profile: Profile, options: ReadOptions
) -> tuple[ColumnKind, ...]:
    kinds = []
    for column in guessed:
        if column.name in stated:
            kinds.append(column)
        elif kind := infer_kind(column.name, profile[column.name], options.max_bad_rows):
            kinds.append(ColumnKind(column.name, kind))
    if not kinds:
        raise InputError(
            f"{table.place}: every feature column is empty or looks like an id. "
            "To use one all the same, name it with --categorical-col or --text-col."
        )
    return tuple(kinds)


def _respelled(
    table: Table, guess: TableConverter, kinds: tuple[ColumnKind, ...], profile: Profile, options: ReadOptions
) -> TableConverter:
    """The converter for these kinds, as this table writes them."""
    weights = (guess.weight,) if guess.weight else ()
    try:
        spelled = Spellings(profile, kinds + weights, options.decimal, options.date_format).settled()
    except InputError as error:
        raise InputError(f"{table.place}: {error}") from None
    return TableConverter(
        guess.columns.keeping([column.name for column in kinds]),
        replace(guess.fields, kinds=spelled[: len(kinds)]),
        spelled[-1] if weights else None,
        guess.model_width,
    )


def _differ(left: TableConverter, right: TableConverter) -> bool:
    def readings(converter: TableConverter) -> list[tuple[str, str, str]]:
        columns = [*converter.fields.kinds, *filter(None, [converter.weight])]
        return [(column.name, column.kind, column.spelling or ".") for column in columns]

    return readings(left) != readings(right)


def _facts(table: Table, converter: TableConverter, profile: Profile) -> tuple[ColumnFacts, ...]:
    """Of every column but the labels and the weights."""
    columns = converter.columns
    kinds = {column.name.casefold(): column for column in converter.fields.kinds}
    exact = {column.name: column for column in converter.fields.kinds}
    others = {*(columns.labels.columns if columns.labels else ()), columns.weight}
    facts = []
    for name in table.names:
        if name not in others:
            column = exact.get(name) or (None if name in columns.ignored else kinds.get(name.casefold()))
            own = profile.get(column.name if column else name)
            distinct = min(own.distinct_others.count, own.others) if own and not own.numbers else None
            facts.append(ColumnFacts(name, column.kind if column else "ignored", own.gaps if own else None, distinct))
    return tuple(facts)
