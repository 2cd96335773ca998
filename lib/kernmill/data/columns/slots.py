"""What every kind of column offers to a learner that wants few slots, each with a meaning of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

from kernmill.core.arrays import Array
from kernmill.data.encoding.pools import Pools, restored
from kernmill.data.encoding.slot_names import Slot

if TYPE_CHECKING:
    import pyarrow as pa

    from kernmill.data.columns.base import Unseen, Values
    from kernmill.data.columns.scores import Scores
    from kernmill.data.matrix import Matrix
    from kernmill.data.onnx_graph import Value


@dataclass(frozen=True)
class ColumnSlots(ABC):
    """What fitting has learned of one column."""

    @abstractmethod
    def named(self, column: str) -> list[Slot]: ...

    @abstractmethod
    def apply(self, values: Values, keys: Array | None) -> Array:
        """rows × slots. `keys` are for the rows that it was fitted on, and give their folds."""

    @property
    def level_places(self) -> Sequence[int]:
        """The slots that would tell a later row from an earlier one, if the column moves with time."""
        return range(len(self.named("")))

    @abstractmethod
    def onnx(self, given: Value, stated_gaps: tuple[str, ...]) -> Value:
        """The column's `read`, and `apply`, as a graph in float64."""

    def describe(self, pools: Pools) -> dict[str, Any]:
        return pools.described(self)

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: dict[str, Array]) -> Self:
        return cls(**restored(description, arrays))

    @property
    def categories(self) -> Sequence[str] | None:
        """The commonest of the values that have a code, if the column has such."""
        return None

    def matched(self, values: Values) -> Values:
        """The values, with a known category in place of each unseen one that nearly matches it."""
        return values

    def unseen(self, values: Values) -> Unseen | None:
        return None

    def value_names(self, codes: Array) -> list[str]:
        """For charts."""
        return [f"{code:g}" for code in codes.tolist()]


class TrainingColumn(Protocol):
    """What a column may ask about its training rows."""

    @property
    def rows(self) -> int: ...

    @property
    def sample(self) -> Values:
        """Uniform. That of a text has only nulls."""

    @property
    def counts(self) -> Any:
        """The merged results of the column's `count`."""

    def commonest(self) -> tuple[pa.Array, bool]:
        """Its values within the budget, the commonest first and with "" for a gap; and whether those are all."""

    @property
    def most_features(self) -> int:
        """That `fit_scores` can afford."""

    def fit_scores(self, features_of: Callable[[Values], Matrix], features: int) -> Scores:
        """A ridge regression of the label, on the rows that are no gaps. Tasks call `features_of`."""
