"""What a model remembers of its training data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kernmill.data.columns.base import Column
    from kernmill.data.encoding.table import TableEncoder


class Slot(NamedTuple):
    """One column of the matrix that `gp` takes."""

    part: str | None = None  # what is derived from the column, such as "weekday"; None for its value itself
    categories: int = 0  # how many codes it has, 0 included; 0 for a number

    @property
    def is_unbounded(self) -> bool:
        """Whether a new row can lie far beyond the training range. Codes and a date's cycles cannot."""
        return not self.categories and self not in DATE_SLOTS[1:]


EXPOSURE, TIME_OF_YEAR = Slot("exposure"), Slot("time of year")
DATE_SLOTS = (Slot(), Slot("weekday"), Slot("time of day"), TIME_OF_YEAR)  # the days since 1970, and their cycles
YEAR = 365.2425  # days


class Clock(NamedTuple):
    """The features that only tell the time. The first is the time itself, or stands for it."""

    features: tuple[int, ...] = ()
    counts_down: bool = False  # the first one


WIDE_FROM = 1025  # features of a matrix, which is then not explained by their usual values


@dataclass(frozen=True)
class ReadRules:
    """What is stated about the rows at hand. A stated mark or format comes before a column's own."""

    stated_gaps: tuple[str, ...] = ()
    gap_remedy: str | None = None  # what to tell the user of a gap; None if gaps are to be filled
    decimal: str | None = None
    date_format: str | None = None
    is_training: bool = False  # a column's kind is still the user's to choose


@dataclass(frozen=True)
class ColumnSummary:
    """A column in a sample of the training rows. `counts` has one entry for each value, all others, and gaps."""

    name: str
    values: tuple[str, ...] | tuple[float, ...]  # its commonest categories, ascending quantiles, or a mean vector
    counts: tuple[int, ...]
    # The least and the greatest share that each count had on a day of training; empty unless days differed.
    lowest: tuple[float, ...] = ()
    highest: tuple[float, ...] = ()
    unseen_share: float | None = None  # of held-out rows, those with a category that the model would not have known


@dataclass(frozen=True)
class Schema:
    """`columns` names the table columns that the features came from, if they did."""

    features: int
    index_base: int = 1
    columns: tuple[str, ...] | None = None
    label_col: str | None = None
    label_columns: tuple[str, ...] = ()  # one 0/1 column for each label; `label_col` then has them joined by commas
    label_type: str | None = None  # in Spark's notation, for a model fitted on a DataFrame
    label_weights: bool = False
    weight_col: str | None = None
    index_base_assumed: bool = False  # the training data was no libsvm file, and no base was stated
    label_separator: str | None = None
    label_decimal: str | None = None  # the decimal mark of a label that is a quantity
    na_values: tuple[str, ...] = ()  # the spellings of a gap that the user added
    dialect: dict[str, str | int | bool] | None = None  # how the training file was written, if it was CSV
    ignored_columns: tuple[str, ...] = ()
    kinds: tuple[Column, ...] = ()  # of the columns, unless they were one of vectors
    encoding: TableEncoder | None = None  # of those kinds, once it is fitted
    summaries: tuple[ColumnSummary, ...] = ()
    id_col: str | None = None
    time_col: str | None = None
    group_col: str | None = None
    last_dates: dict[str, float] | None = None  # by column, in days since 1970; none if later rows validated the model

    def feature_name(self, index: int) -> str:
        """A libsvm file's features go by their indices, and an array's by their positions."""
        names = self.columns or ()
        if len(names) == self.features and index < len(names):
            return names[index]
        if len(names) == 1:
            return f"{names[0]}[{index}]"
        return str(index if self.index_base_assumed else index + self.index_base)

    @property
    def exposure_col(self) -> str | None:
        return next((column.name for column in self.kinds if column.kind == "exposure"), None)

    def watches(self, column: Column) -> bool:
        """For drift. New rows are expected to be later."""
        return column.can_drift and column.name != self.time_col

    @property
    def takes_matrices(self) -> bool:
        """Whether the model's features are its input's numbers as they are."""
        if self.encoding is not None:
            return self.encoding.is_plain
        return all(column.is_plain for column in self.kinds)


@dataclass(frozen=True)
class ColumnFacts:
    """What a report says of a table's column. A count is None where it was not taken."""

    name: str
    kind: str  # its kind's name, or ignored
    missing: int | None = None
    distinct: int | None = None
