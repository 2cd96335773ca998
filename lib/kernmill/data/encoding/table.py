"""The fitted encoding of a whole table: from the columns as they were read to a learner's features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.columns.base import OnnxInput, Unseen, Values
from kernmill.data.encoding.pools import Pools
from kernmill.data.encoding.slot_names import Slot

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value

_BYTES_PER_COLUMN, _BYTES_PER_LETTER = 24, 20  # about what a field, and a byte of text, become as features


def in_small_pieces(block: Block) -> Iterator[Block]:
    """Pieces whose features will take about BLOCK_BYTES."""
    if len(block) == 1:
        return iter([block])
    fields = len(block) * (block.X.shape[1] + len(block.strings))
    encoded_bytes = _BYTES_PER_COLUMN * fields + _BYTES_PER_LETTER * sum(column.nbytes for column in block.strings)
    return block.pieces(max(1, len(block) * BLOCK_BYTES // max(encoded_bytes, 1)))


class TableEncoder(ABC):
    kind: ClassVar[str]  # the name that it is stored under; `store/encodings.py` lists them
    is_plain: ClassVar[bool] = False  # the features are the input's numbers as they are

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def apply(self, block: Block) -> Iterator[Block]:
        """The same rows with their features, in one or more blocks."""

    @abstractmethod
    def level_features(self, place: int) -> list[int]:
        """Those that would tell a later row from an earlier one, if the column at this place moves with time."""

    @abstractmethod
    def describe(self, pools: Pools) -> dict[str, Any]:
        """For the manifest. Its arrays go to `pools`. The class method `restore` undoes it."""

    @abstractmethod
    def onnx_inputs(self) -> list[OnnxInput]: ...

    @abstractmethod
    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        """`apply` as a graph, in float64."""

    @property
    def slots(self) -> tuple[Slot, ...]:
        """What its features stand for; none unless they are slots."""
        return ()

    def for_training(self) -> TableEncoder:
        """For the very rows that it was fitted on."""
        return self

    def categories(self, place: int) -> Sequence[str] | None:
        """The values that it tells apart in the column at this place, if that is of categories."""
        return None

    def matched(self, place: int, values: Values) -> Values:
        """The column at this place, with a known category in place of each unseen one that nearly matches it."""
        return values

    def unseen(self, place: int, values: Values) -> Unseen | None:
        """Of the column at this place."""
        return None
