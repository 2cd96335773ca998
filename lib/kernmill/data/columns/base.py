"""What every kind of column offers.

A `Column` reads Arrow's values into a block: numbers go to `Block.X`, with NaN for a gap, and strings to
`Block.strings`. Reading needs only the column's own fields, which the model stores. Fitting gives a `ColumnEncoder`,
whose fields the model stores too, and which turns the values that were read into features. Its `ColumnSlots`
do the same for a learner that takes slots.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.blocks import Block
from kernmill.data.columns.slots import ColumnSlots, TrainingColumn
from kernmill.data.columns.values import mask_of, simplified, without_gaps
from kernmill.data.faults import Faults
from kernmill.data.matrix import Matrix, content_hashes, to_dense
from kernmill.data.schema import ColumnSummary, ReadRules
from kernmill.data.strings import text_hashes

if TYPE_CHECKING:
    from kernmill.data.encoding.rates import RateEncoder
    from kernmill.data.onnx_graph import Value

Values: TypeAlias = Any  # one column of a block: a NumPy array of numbers, or an Arrow array of strings


class OneHot(NamedTuple):
    """Features that are 1 at one place in each row, and otherwise 0."""

    places: Array
    width: int


class Unseen(NamedTuple):
    """How many of a column's values training did not have, and the first of them in words."""

    rows: int
    example: str


class OnnxInput(NamedTuple):
    name: str
    dtype: DTypeLike
    width: int = 1


class Counts(Protocol):
    """What fitting needs of all a column's rows, beyond a sample."""

    def merge(self, other: Self) -> Self: ...


@dataclass(frozen=True)
class ColumnEncoder(ABC):
    """What fitting has learned of one column. Its fields are arrays or JSON's values, and are stored by name."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def apply(self, values: Values) -> Matrix | OneHot: ...

    @property
    def level_places(self) -> Sequence[int]:
        """The features that would tell a later row from an earlier one, if the column moves with time."""
        return range(self.width)

    @property
    def categories(self) -> Sequence[str] | None:
        """The values that have a feature of their own, if the column has such."""
        return None

    def matched(self, values: Values) -> Values:
        """The values, with a known category in place of each unseen one that nearly matches it."""
        return values

    def unseen(self, values: Values) -> Unseen | None:
        return None


@dataclass(frozen=True)
class Column(ABC):
    """One column of a table. `spelling` is a decimal mark or a date format, if the training data showed one."""

    name: str
    kind: str = field(init=False)  # each subclass sets it
    spelling: str | None = None
    kept: tuple[str, ...] = ()  # spellings of a gap that are values in a column of strings

    encoder_class: ClassVar[type[ColumnEncoder]]
    slots_class: ClassVar[type[ColumnSlots]]
    is_string: ClassVar[bool] = False  # it goes to `Block.strings`, and not to `Block.X`
    is_plain: ClassVar[bool] = False  # its values can be a feature as they are
    has_words: ClassVar[bool] = False  # too long to sample or compare as a whole; its words explain it
    is_vector: ClassVar[bool] = False  # its numbers are one value, and its summary is their mean
    is_date: ClassVar[bool] = False  # its values are days since 1970
    can_drift: ClassVar[bool] = False  # new rows are expected to look like its summary

    # Reading

    @property
    def slots(self) -> int:
        """How many columns of `Block.X` it fills, or how many entries of `Block.strings`."""
        return 1

    @abstractmethod
    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> Values:
        """Each value depends on its own row alone. A row that cannot be read goes to `faults`."""

    def takes_plain_numbers(self, rules: ReadRules) -> bool:
        """Whether `read` gives 1.5 for "1.5", so that it may be read in a run with other columns."""
        return False

    def readings(self, written: pa.Array, rules: ReadRules) -> dict[str | None, Array]:
        """The values under its own spelling and under each other one, with NaN where a spelling reads none."""
        return {}

    def spelling_flag(self, spelling: str) -> str:
        """How a user states this spelling."""
        return spelling

    def as_text(self, value: object) -> str:
        """A Python value that stands among values of other types, as text that `read` takes for the same."""
        return str(value)

    def gaps(self, values: Values) -> Array:
        """A mask of the rows."""
        if self.is_string:
            return mask_of(values.is_null())
        is_gap = np.isnan(values)
        return np.asarray(is_gap if is_gap.ndim == 1 else is_gap.any(axis=1))

    def content_hashes(self, values: Values) -> Array:
        """64 bits of each value that is no gap."""
        return text_hashes(values) if self.is_string else content_hashes(values.reshape(len(values), self.slots))

    def _read_strings(self, written: pa.Array, rules: ReadRules, faults: Faults) -> pa.Array:
        """Trimmed, with a null for each gap. Numbers and moments keep their type."""
        written = simplified(self.name, written)
        present = without_gaps(written, rules.stated_gaps, self.kept)
        if present.null_count:
            self._check_gaps(written, mask_of(present.is_null()), rules, faults)
        return present

    def _check_gaps(self, written: pa.Array, is_gap: Array, rules: ReadRules, faults: Faults) -> None:
        def describe(row: int) -> str:
            value = written[row].as_py()
            spelled = "" if value is None or not str(value).strip() else f" ({quoted(str(value))})"
            return f"the column {self.name!r} is empty{spelled}. {rules.gap_remedy}"

        if rules.gap_remedy:
            faults.add(is_gap, describe)

    # Encoding

    def count(self, values: Values) -> Counts | None:
        """Of one block of the training rows."""
        return None

    @abstractmethod
    def fit_encoder(self, sample: Values, counts: Any, rows: int, has_gaps: bool) -> ColumnEncoder:
        """`counts` are the merged results of `count`, over all the `rows`."""

    @abstractmethod
    def fit_slots(self, training: TrainingColumn) -> ColumnSlots: ...

    def rate_keys(self, values: Values) -> Array | None:
        """A uint64 for each row, the same for equal values; None if this kind gets no rates."""
        return None

    # Export

    @abstractmethod
    def onnx_input(self) -> OnnxInput: ...

    @abstractmethod
    def onnx_features(
        self, given: Value, encoder: Any, rate: RateEncoder | None, stated_gaps: tuple[str, ...]
    ) -> tuple[list[Value], Value | None]:
        """`read` and the encoder's `apply` as a graph; and the rate, if the column has one."""

    # Warnings, drift and explanations

    def summary(self, sample: Values) -> ColumnSummary | None:
        """Its usual values. A kind that has them has `shown`, and if it can drift, `bins_of` and `bin_names`."""
        return None

    def bins_of(self, values: Values, usual: Sequence[Any]) -> Array:
        """Each row's bin. There is one for each of the usual values, then one for the others, then one for gaps."""
        raise NotImplementedError

    def bin_counts(self, values: Values, usual: Sequence[Any]) -> Array:
        return np.bincount(self.bins_of(values, usual), minlength=len(usual) + 2)

    def bin_names(self, usual: Sequence[Any]) -> list[str]:
        """Of the usual values, and then of the others."""
        raise NotImplementedError

    def shown(self, values: Values) -> pa.Array:
        """As text for the user."""
        raise NotImplementedError

    def sort_keys(self, values: Values) -> Array | None:
        """Numbers that bring like rows together, to see whether the column alone gives the label away."""
        return None

    def looks_like_id(self, sample: Values, rows: int) -> bool:
        return False

    def near_spellings(self, counts: Any) -> list[list[str]]:
        """Groups of values that may be meant as one."""
        return []


def first_slots(kinds: Sequence[Column]) -> list[int]:
    """Where each column starts: in `Block.strings` if it is of strings, and otherwise in `Block.X`."""
    starts, filled = [], {True: 0, False: 0}
    for column in kinds:
        starts.append(filled[column.is_string])
        filled[column.is_string] += column.slots
    return starts


def columns_of(block: Block, kinds: Sequence[Column]) -> list[Values]:
    """The columns of a block that is not yet encoded. One of several slots is a matrix."""
    X, columns = to_dense(block.X), []
    for column, start in zip(kinds, first_slots(kinds), strict=True):
        if column.is_string:
            columns.append(block.strings[start])
        else:
            columns.append(X[:, start] if column.slots == 1 else X[:, start : start + column.slots])
    return columns


def gap_counts(block: Block, kinds: Sequence[Column]) -> Array:
    """For each column of a block that is not yet encoded. A vector's gap shows in all its slots."""
    of_slots = np.isnan(to_dense(block.X)).sum(axis=0).tolist()
    pairs = zip(kinds, first_slots(kinds), strict=True)
    return np.array([block.strings[start].null_count if own.is_string else of_slots[start] for own, start in pairs])
