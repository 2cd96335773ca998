"""What every kind of column offers, and what each of its encoders does.

A `Column` reads Arrow's values into a block: numbers go to `Block.X`, with NaN for a gap, and strings to
`Block.strings`. A fitted `ColumnEncoder` turns those into numbers for a learner. Each kind names two encoders: one
gives *features*, which are scaled for a fixed kernel, and one gives *slots*, which are few and unscaled, for `gp`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block, Faults
from kernmill.data.columns.scores import RateEncoder, Scores
from kernmill.data.columns.values import mask_of, simplified, without_gaps
from kernmill.data.matrix import Matrix, content_hashes, to_dense
from kernmill.data.schema import ColumnSummary, ReadRules, Slot
from kernmill.data.strings import text_hashes

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

T = TypeVar("T")

_ROWS_OF_A_TASK = 4096

Values: TypeAlias = Any  # one column of a block: a NumPy array of numbers, or an Arrow array of strings


class OneHot(NamedTuple):
    """Features that are 1 at one index in each row, and otherwise 0."""

    indices: Array
    width: int


class OnnxInput(NamedTuple):
    name: str
    dtype: DTypeLike
    width: int = 1


class Counts(Protocol):
    """What fitting needs of all a column's rows, beyond a sample."""

    def merge(self, other: Self) -> Self: ...


@dataclass(frozen=True)
class TrainingColumn:
    """What an encoder is fitted on."""

    sample: Values  # uniform; that of a text has only nulls
    rows: int
    has_gaps: bool = False
    counts: Any = None  # the merged results of the column's `count`
    # The rest is only for slots.
    commonest: tuple[pa.Array, bool] | None = None  # a category's values, with "" for a gap; and whether those are all
    fit_scores: Callable[[Callable[[Values], Matrix], int], Scores] | None = None  # on these features, of this width
    most_features: int = 0  # that `fit_scores` can afford


@dataclass(frozen=True)
class ColumnEncoder(ABC):
    """What fitting has learned of one column. The model stores its fields by name."""

    @classmethod
    @abstractmethod
    def fit(cls, training: TrainingColumn) -> Self: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def apply(self, values: Values) -> Matrix | OneHot: ...

    def apply_out_of_fold(self, values: Values, fold_keys: Callable[[], Array]) -> Matrix | OneHot:
        """For the rows that it was fitted on. It differs only if the encoder has seen their labels."""
        return self.apply(values)

    def onnx(self, values: Value) -> Value:
        """`apply` as a graph in float64, on the result of the column's `onnx_read`."""
        raise NotImplementedError

    def aligned_with(self, earlier: Self) -> Self:
        """With outputs that mean what those of an earlier fit did, so that its learned kernel suits them."""
        return self

    @property
    def level_indices(self) -> Sequence[int]:
        """The outputs that would tell a later row from an earlier one, if the column moves with time."""
        return range(self.width)

    @property
    def slots(self) -> tuple[Slot, ...]:
        """What each output holds; none if they are features."""
        return ()

    def __getstate__(self) -> dict[str, object]:
        """Tasks make the cached tables anew, since those are far larger than the fields."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True)
class Column(ABC):
    """One column of a table. `spelling` is a decimal mark or a date format, if the training data showed one."""

    name: str
    kind: str = field(init=False)  # each subclass sets it
    spelling: str | None = None
    kept: tuple[str, ...] = ()  # spellings of a gap that are values in a column of strings

    feature_encoder: ClassVar[type[ColumnEncoder]]
    slot_encoder: ClassVar[type[ColumnEncoder]]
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

    def fold_keys(self, values: Values, block: Block) -> Array:
        """Rows with one key share a fold: those of a group or a period, or else those with the same value."""
        return self.content_hashes(values) if block.times is None and block.groups is None else block.row_units

    def rate_keys(self, values: Values) -> Array | None:
        """A uint64 for each row, the same for equal values; None if this kind gets no rates."""
        return None

    # Export

    @abstractmethod
    def onnx_input(self) -> OnnxInput: ...

    def onnx_read(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        """`read` as a graph. A gap is NaN, or the empty string."""
        raise NotImplementedError

    def onnx_rates(self, values: Value, rates: RateEncoder, encoder: Any) -> Value:
        """`rate_keys` and the rates' `apply` as a graph."""
        raise NotImplementedError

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
    is_gap = np.isnan(to_dense(block.X))
    of_slots = np.bincount(np.flatnonzero(is_gap) % max(is_gap.shape[1], 1), minlength=is_gap.shape[1]).tolist()
    pairs = zip(kinds, first_slots(kinds), strict=True)
    return np.array([block.strings[start].null_count if kind.is_string else of_slots[start] for kind, start in pairs])


def map_columns(function: Callable[..., T], rows: int, *arguments: Iterable[Any]) -> list[T]:
    """As `map`, over columns of so many rows. Long ones are a task each; short ones are mostly Python's own work."""
    calls = list(zip(*arguments, strict=True))
    return list((parallel_map if rows >= _ROWS_OF_A_TASK else map)(lambda call: function(*call), calls))
