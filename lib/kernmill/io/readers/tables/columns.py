"""Which of a table's columns hold what. Settled once on the driver, and then matched by name in every file."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace

from kernmill.core.errors import InputError, assume, warn
from kernmill.data.columns.base import Column
from kernmill.data.columns.kinds import column_of
from kernmill.data.schema import Schema
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.labels import LabelReader
from kernmill.io.readers.tables.table import Table, Wanted, as_spelled, first_match, listed, matches, split_names
from kernmill.io.writing import COLUMNS


@dataclass(frozen=True)
class Columns:
    features: tuple[str, ...]
    labels: LabelReader | None
    weight: str | None
    id: str | None
    ignored: tuple[str, ...] = ()  # by the user's choice, or as ids
    is_csv: bool = False
    time: str | None = None
    group: str | None = None

    def keeping(self, features: list[str]) -> Columns:
        kept = set(features)
        left_out = tuple(name for name in self.features if name not in kept)
        return replace(self, features=tuple(features), ignored=self.ignored + left_out)

    @property
    def wanted(self) -> Wanted:
        others = {self.weight: "--weight-col", self.id: "--id-col", self.time: "--time-col", self.group: "--group-col"}
        flags = dict.fromkeys(self.labels.columns if self.labels else (), "--label-col")
        flags |= {name: flag for name, flag in others.items() if name is not None and name not in flags}
        return Wanted(list(dict.fromkeys([*self.features, *flags])), flags=flags, is_csv=self.is_csv)


def choose_columns(table: Table, options: ReadOptions, expected: Expectation) -> Columns:
    trained = expected.schema.columns if expected.schema else None
    place, present, labels = table.place, table.names, LabelReader.of(table, options, expected)
    label = labels.columns[0]
    time, group = (name and first_match(name, present) for name in (options.time_col, options.group_col))
    if expected.schema and not expected.is_split:
        time = group = None
    ignored = () if expected.schema else (*_named(table, options.ignore_col, "--ignore-col"), *filter(None, [group]))
    exposure = _exposure(table, options, expected.schema)
    named_features = _named(table, (*options.categorical_col, *options.text_col), None)
    optional = {*table.index_columns, *table.partition_columns, *table.label_columns} - {*named_features}
    id_col = options.id_col or _trained_id(present, options, expected.schema)
    carried = [match for name in (options.weight_col, id_col) if name is not None for match in matches(name, present)]
    no_features = {*labels.columns, *ignored, *optional, *carried}
    others = [name for name in present if name not in no_features]
    implied = ["features"] if "features" in others and "features" in table.vector_columns else others
    stated = options.features_col
    if stated and trained and set(stated) == set(trained):
        stated = trained  # the model's order holds
    features = tuple(name for name in stated or trained or implied if name not in ignored)
    features += tuple(name for name in exposure if name not in as_spelled(list(features), present))
    is_labelled = label in present if expected.needs_labels is None else expected.needs_labels
    weight = _weight_column(present, options, expected)
    is_csv = table.dialect is not None
    columns = Columns(features, labels if is_labelled else None, weight, id_col, ignored, is_csv, time, group)
    problem = columns.wanted.problem(present) or _misuse(columns, label) or _wrong_count(features, expected.schema)
    if problem:
        raise InputError(f"{place}: {problem}")
    if exposure and (exposure[0] in (*ignored, *carried, time) or len(features) == 1):
        raise InputError(
            f"{place}: --exposure-col names {exposure[0]!r}, which has another role, or is the only column. "
            "Give it no other option, and the table some features."
        )
    if not (options.features_col or trained):
        _tell_of_partition_columns(table, columns)
    if expected.schema:
        _warn_of_settled_kinds(table, options, expected.schema)
    if expected.schema and expected.may_grow:
        features_are_implied = trained and not options.features_col
        _warn_of_differences(columns, others if features_are_implied else [], expected.schema)
    return columns


def _exposure(table: Table, options: ReadOptions, schema: Schema | None) -> tuple[str, ...]:
    """It is read, and stored, among the features. So a model has it already."""
    if schema:
        if options.exposure_col and not matches(options.exposure_col, [schema.exposure_col or ""]):
            own = f"is the column {schema.exposure_col!r}" if schema.exposure_col else "is none"
            raise InputError(f"--exposure-col names {options.exposure_col!r}, and the model's {own}. Leave it out.")
        return ()
    names = _named(table, tuple(filter(None, [options.exposure_col])), "--exposure-col")
    if len(names) > 1:
        raise InputError(f"{table.place}: --exposure-col takes one column, and not {listed(names)}. Keep one.")
    return names


def _trained_id(present: list[str], options: ReadOptions, schema: Schema | None) -> str | None:
    """The id column that the model was trained with, if this table has it."""
    name = schema.id_col if schema else None
    return name if name and len(matches(name, present)) == 1 and name not in (options.features_col or ()) else None


def _named(table: Table, values: tuple[str, ...], flag: str | None) -> tuple[str, ...]:
    """The columns in a flag's values. With the `flag`, each must be there."""
    names = []
    for value in values:
        for name in split_names(value, table.names):
            found = matches(name, table.names)
            if flag and not found:
                raise InputError(
                    f"{table.place}: {flag} names {name!r}, and there is no such column, only {listed(table.names)}. "
                    "Check its spelling."
                )
            names += found
    return tuple(dict.fromkeys(names))


def _kind_options(options: ReadOptions) -> list[tuple[str, str, tuple[str, ...]]]:
    return [
        ("category", "--categorical-col", options.categorical_col),
        ("text", "--text-col", options.text_col),
        ("exposure", "--exposure-col", tuple(filter(None, [options.exposure_col]))),
    ]


def stated_kinds(table: Table, options: ReadOptions, features: tuple[str, ...]) -> dict[str, Column]:
    """Those that the file declares, and over them the user's."""
    feature_of = dict(zip(as_spelled(list(features), table.names), features, strict=True))
    stated: dict[str, str] = {}
    for kind, flag, values in _kind_options(options):
        for name in _named(table, values, flag):
            if name not in feature_of or name in stated:
                raise InputError(
                    f"{table.place}: {flag} names {name!r}, which other options give another role. Keep one."
                )
            stated[name] = kind
    declared: dict[str, str] = {name: "category" for name in table.category_columns if name in feature_of}
    return {feature_of[name]: column_of(feature_of[name], kind) for name, kind in (declared | stated).items()}


def _tell_of_partition_columns(table: Table, columns: Columns) -> None:
    for name in table.partition_columns:
        if name not in (*columns.wanted.names, *columns.ignored):
            flag = shlex.quote(name)
            assume(
                f"the partition column {name!r} is no feature. To use it, name it with --categorical-col {flag} or "
                "--features-col."
            )


def _warn_of_settled_kinds(table: Table, options: ReadOptions, schema: Schema) -> None:
    trained = {column.name: column.kind for column in schema.kinds} or dict.fromkeys(schema.columns or (), "number")
    for kind, flag, values in [*_kind_options(options), ("ignored", "--ignore-col", options.ignore_col)]:
        for name in _named(table, values, None):
            if trained.get(name, kind) != kind:
                warn(f"{flag} has no effect on {name!r}, which the model reads as a {trained[name]}. Train anew.")


def _weight_column(present: list[str], options: ReadOptions, expected: Expectation) -> str | None:
    """Labelled rows are weighed. Later ones have the model's column, or if they lack it, weigh the same."""
    trained = expected.schema.weight_col if expected.schema else None
    if not expected.needs_labels:
        return None
    if options.weight_col and (options.weight_col != trained or expected.may_grow):
        return options.weight_col
    return trained if trained and matches(trained, present) else None


def _wrong_count(features: tuple[str, ...], schema: Schema | None) -> str | None:
    """A single column may hold arrays, whose lengths are checked when they are read."""
    if schema is None or features == schema.columns:
        return None
    needed = len(schema.kinds) or schema.features
    if len(features) == needed or (len(features) <= 1 and schema.takes_matrices):
        return None
    return (
        f"the model has {needed} features, and the columns {listed(features)} are "
        f"{len(features)}. Name the right ones, in order, with --features-col."
    )


def _warn_of_differences(columns: Columns, candidates: list[str], schema: Schema) -> None:
    """Between the rows of an update and those that the model was trained on."""
    if schema.weight_col and not columns.weight:
        raise InputError(
            f"the model weighs rows by the column {schema.weight_col!r}, which the new rows lack. "
            "Add it, with 1 for a row of ordinary weight, or name theirs with --weight-col."
        )
    known = {name.casefold() for name in (*columns.wanted.names, *schema.ignored_columns)}
    if unused := [name for name in candidates if name.casefold() not in known]:
        assume(
            f"the columns {listed(unused)} are not among the model's features, and are left out. "
            "Train anew to use them, or state the model's columns with --features-col."
        )


def _misuse(columns: Columns, label: str) -> str | None:
    if not columns.features:
        return "there is no feature column. " + columns.wanted.advice("", [label])
    if "" in columns.features:
        return "a column has no name. Give it one, remove it, or list the features with --features-col."
    if columns.labels and (both := sorted(set(columns.labels.columns) & set(columns.features))):
        return f"the label column {both[0]!r} is also among the features. Take it out of --features-col."
    if columns.labels and (both := sorted(set(columns.labels.columns) & {columns.time or "", columns.group or ""})):
        return f"the label column {both[0]!r} cannot also be --time-col or --group-col. Name another."
    if columns.id in COLUMNS:
        return f"--id-col {columns.id!r} is the name of a prediction column. Rename it."
    return None
