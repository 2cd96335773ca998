"""From a table of any kind to a data set."""

from __future__ import annotations

from dataclasses import replace

from kernmill.core.errors import InputError, assume
from kernmill.io.readers.dataset import Dataset, assemble
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.survey import Survey
from kernmill.io.readers.tables.table import Table


def read_table(table: Table, name: str, options: ReadOptions, expected: Expectation) -> Dataset:
    """The rows come as features if the expected schema has an encoding, and otherwise as they were read."""
    from kernmill.data.encoding.surprises import encoded_with_warnings
    from kernmill.io.readers.tables.converting import convert

    if options.read == "sampled" or options.label_weights:
        raise InputError("--read sampled and --label-weights are for libsvm files. For tables, see --weight-col.")
    converted = convert(table, options, expected)
    columns, positional = converted.columns, replace(options, index_base="0")
    quantity, survey = converted.converter.quantity, Survey(converted.chunks)
    if totals := survey.totals():
        survey = Survey(converted.without(table, totals))
        file, order, row = totals[0]
        place = survey.place_of_row(survey.firsts[file, order][0] + row)
        others = f" So are the last rows of {len(totals) - 1:,} more files." if totals[1:] else ""
        assume(f"{place}: the last row is the sum of the others, so it is a total and is left out.{others}")
    if quantity and columns.labels:
        expected = replace(expected, target_type=columns.labels.target_type)
    data = assemble(survey, name, positional, expected, table.respread or options.partitions)
    base_assumed = options.index_base == "auto"
    schema = replace(
        data.schema,
        columns=columns.features,
        kinds=converted.kinds,
        ignored_columns=columns.ignored,
        na_values=options.stated_gaps,
        dialect=table.dialect,
        label_decimal=quantity.spelling if quantity else None,
        weight_col=columns.weight,
        id_col=columns.id,
        time_col=columns.time,
        group_col=columns.group,
        index_base=1 if base_assumed else int(options.index_base),  # for libsvm files met later
        index_base_assumed=base_assumed,
    )
    if columns.labels:
        schema = columns.labels.remembered_in(schema)
    data = replace(data, schema=schema, columns=converted.facts, bad_rows=data.bad_rows + len(totals))
    data = replace(data, has_weights=columns.weight is not None, has_groups=columns.group is not None)
    if expected.schema and expected.schema.encoding and converted.kinds:
        schema = replace(schema, encoding=expected.schema.encoding, features=expected.schema.features)
        schema = replace(schema, summaries=expected.schema.summaries, last_dates=expected.schema.last_dates)
        encoded = encoded_with_warnings(data.blocks, schema, data.has_gaps)
        return replace(data, blocks=encoded, unencoded=data.blocks, schema=schema)
    return data
