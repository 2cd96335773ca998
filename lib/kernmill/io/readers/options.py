"""How data is read: the user's options, and what a model has already settled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kernmill.core.options import NAMES, REPEATED, SWITCH, TEXT, Options, choice, option, whole
from kernmill.data.schema import ReadRules, Schema
from kernmill.targets.names import TASKS, implied_target, target_type_of

if TYPE_CHECKING:
    from kernmill.targets.base import Target

FORMAT = choice("libsvm", "parquet", "csv", "arff", "jsonl", "excel", "delta", "table")


def _spellings(value: Any) -> tuple[str, ...]:
    """In Python and TOML, a value such as -999 may come as a number."""
    return tuple(map(str, value if isinstance(value, list | tuple | set) else [value]))


def _split(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(value.strip() for values in given for value in values.split(","))


_SPELLINGS = replace(REPEATED, convert=_spellings)


@dataclass(frozen=True)
class ColumnOptions(Options):
    """What a table's columns hold, where that is not to be inferred. KernelClassifier has these too."""

    ignore_col: tuple[str, ...] = option((), REPEATED, "Columns that are no features, joined by commas or repeated.")
    categorical_col: tuple[str, ...] = option((), REPEATED, "Columns of categories, even if they look like numbers.")
    text_col: tuple[str, ...] = option((), REPEATED, "Columns of free text.")
    time_col: str | None = option(
        None, TEXT, "A date or number that orders the rows. Whatever is measured is measured on later rows."
    )
    group_col: str | None = option(
        None, TEXT, "A column that is no feature. Rows of one group are never both fitted and measured."
    )
    exposure_col: str | None = option(
        None, TEXT, "Numbers: the time or size over which the label arose. Predictions are a rate times it."
    )
    missing: str | None = option(
        None,
        choice("impute", "refuse"),
        "Whether an empty feature is filled in, or a bad row. Unset: impute, unless bad rows may be skipped.",
    )
    na_values: tuple[str, ...] = option(
        (), _SPELLINGS, "More spellings of a missing value, joined by commas or repeated."
    )
    keep_values: tuple[str, ...] = option(
        (), _SPELLINGS, "Spellings of a gap that are real categories or labels here, such as NA for North America."
    )
    decimal: str | None = option(None, choice(".", ","), "The decimal mark. Unset: the one that the numbers show.")
    date_format: str | None = option(None, TEXT, "How dates are written, such as %d/%m/%Y. Unset: as the dates show.")

    @property
    def kept_values(self) -> tuple[str, ...]:
        return _split(self.keep_values)

    @property
    def stated_gaps(self) -> tuple[str, ...]:
        return _split(self.na_values)


@dataclass(frozen=True)
class ReadOptions(ColumnOptions):
    format: str | None = option(None, FORMAT, "Unset: by the file extension or a _delta_log folder, else libsvm.")
    task: str = option(
        "auto",
        choice("auto", *TASKS),
        "One class a row, label sets, or numbers. auto: numbers if labels have fractions.",
    )
    index_base: str = option(
        "auto", choice("auto", "0", "1"), "The first feature index. auto: 0 if the training data has a 0, else 1."
    )
    label_weights: bool | None = option(None, SWITCH, "Lines start with label:weight.")
    max_bad_rows: int = option(0, whole(0), "Skip up to this many bad rows.")
    read: str = option("all", choice("all", "sampled"), "sampled: parse only the rows that the subsamples draw.")
    features_col: tuple[str, ...] | None = option(
        None, NAMES, "The feature columns, of any kinds, vectors included. Unset: vectors named 'features', else all."
    )
    label_col: str | None = option(
        None, TEXT, "The label column, or one 0/1 column a label, joined by commas. Unset: the model's, or 'label'."
    )
    label_separator: str | None = option(None, TEXT, "What joins a label set in one field. Unset: a comma.")
    weight_col: str | None = option(None, TEXT, "A column of row weights.")
    id_col: str | None = option(None, TEXT, "A column that is no feature and is carried into predictions.")
    delimiter: str | None = option(None, TEXT, "The CSV separator, or tab. Unset: the one that the file shows.")
    header: bool = option(
        True, SWITCH, "A CSV file or a sheet names its columns. Otherwise they are _c0 (the label), _c1, ..."
    )
    encoding: str | None = option(None, TEXT, "The encoding of a table in text, such as cp1252. Unset: UTF-8.")
    skip_rows: int | None = option(None, whole(0), "How many lines come before the header of a CSV file or a sheet.")
    sheet: str | None = option(None, TEXT, "The name of an Excel workbook's sheet. Unset: the first visible table.")
    partitions: int | None = option(None, whole(1, 1_000_000), "How many parts the data is split into.")


@dataclass(frozen=True)
class Expectation:
    """What a model, or the caller, has already settled about the data."""

    schema: Schema | None = None
    target_type: type[Target] | None = None
    needs_labels: bool | None = True  # None: they must be sound, unless no row has any
    may_grow: bool = False  # features beyond the schema's are no surprise
    may_be_empty: bool = False
    is_split: bool = False  # the rows need their times and groups, as training rows do
    labels: tuple[int | str | bool, ...] = ()  # the model's, which are labels however odd they look

    tasks: tuple[str, ...] = tuple(TASKS)  # those that the labels may imply

    @property
    def model_width(self) -> int | None:
        return self.schema.features if self.schema and not self.may_grow else None

    def task(self, options: ReadOptions) -> type[Target] | None:
        """None if the data is to tell."""
        if options.task == "auto" or self.schema:
            return self.target_type
        return target_type_of(options.task)

    def most_fractions(self, options: ReadOptions) -> int | None:
        """If more labels than this have fractions, all are quantities; so few may be bad rows. None: they are names."""
        if target_type := self.task(options):
            return None if target_type.has_names else -1
        may_be_quantities = not implied_target(False, True, self.tasks).has_names
        return options.max_bad_rows if may_be_quantities and options.read == "all" else None

    def index_base(self, options: ReadOptions) -> int | None:
        if options.index_base != "auto":
            return int(options.index_base)
        if self.schema:
            return self.schema.index_base
        if options.read == "sampled":  # most rows are never parsed, so the data cannot tell
            return 1
        return None


TRAINING = Expectation()


_NOTHING_TO_FILL_WITH = "This model stores nothing to fill a gap with. Fill in a number, drop the row, or train again."


def gap_remedy(options: ColumnOptions, max_bad_rows: int) -> str | None:
    """None if gaps are to be filled."""
    if options.missing == "refuse" or (options.missing is None and max_bad_rows):
        return "Fill it in, drop the row, or use --missing impute."
    return None


def model_rules(schema: Schema, options: ColumnOptions, max_bad_rows: int = 0) -> ReadRules:
    """For the rows that a model is applied to."""
    remedy = gap_remedy(options, max_bad_rows) if schema.kinds else _NOTHING_TO_FILL_WITH
    return ReadRules(options.stated_gaps + schema.na_values, remedy, options.decimal, options.date_format)
