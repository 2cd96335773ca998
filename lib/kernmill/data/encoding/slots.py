"""A table as a narrow dense matrix, with one slot for each thing whose relevance a learner may weigh."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, OnnxInput, Unseen, Values, columns_of
from kernmill.data.columns.slots import ColumnSlots
from kernmill.data.encoding.pools import Pools
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.encoding.table import TableEncoder, in_small_pieces

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value


def fold_keys(block: Block, column: Column, values: Values) -> Array:
    """Rows with one key get their scores from a model that has seen none of them."""
    return column.content_hashes(values) if block.times is None and block.groups is None else block.row_units


@dataclass(frozen=True)
class SlotEncoder(TableEncoder):
    """Its matrix is float64. A category's slot holds codes, and any other holds numbers, with NaN for a gap."""

    kind: ClassVar[str] = "slots"
    kinds: tuple[Column, ...]
    encoders: tuple[ColumnSlots, ...]
    leaves_folds_out: bool = False

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        pairs = zip(self.kinds, self.encoders, strict=True)
        return tuple(slot for column, encoder in pairs for slot in encoder.named(column.name))

    @property
    def width(self) -> int:
        return len(self.slots)

    def value_names(self, slot: int, codes: Sequence[float] | Array) -> list[str]:
        """What these values of a slot stand for, for charts."""
        place = [column.name for column in self.kinds].index(self.slots[slot].column)
        return self.encoders[place].value_names(np.asarray(codes))

    def for_training(self) -> SlotEncoder:
        return replace(self, leaves_folds_out=True)

    def apply(self, block: Block) -> Iterator[Block]:
        has_words = any(column.has_words for column in self.kinds)  # whose features are large on the way
        for piece in in_small_pieces(block) if has_words else [block]:
            columns = zip(self.kinds, self.encoders, columns_of(piece, self.kinds), strict=True)
            parts = [encoder.apply(values, self._keys(piece, column, values)) for column, encoder, values in columns]
            yield replace(piece, X=np.ascontiguousarray(np.hstack(parts), np.float64), strings=())

    def _keys(self, block: Block, column: Column, values: Values) -> Array | None:
        """Only texts and vectors have scores, so no other column is hashed."""
        has_scores = column.has_words or column.is_vector
        return fold_keys(block, column, values) if self.leaves_folds_out and has_scores else None

    def level_features(self, place: int) -> list[int]:
        first = [slot.column for slot in self.slots].index(self.kinds[place].name)
        return [first + own for own in self.encoders[place].level_places]

    def categories(self, place: int) -> Sequence[str] | None:
        return self.encoders[place].categories

    def matched(self, place: int, values: Values) -> Values:
        return self.encoders[place].matched(values)

    def unseen(self, place: int, values: Values) -> Unseen | None:
        return self.encoders[place].unseen(values)

    def describe(self, pools: Pools) -> dict[str, Any]:
        return {"columns": [encoder.describe(pools) for encoder in self.encoders]}

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: dict[str, Array], kinds: tuple[Column, ...]) -> Self:
        pairs = zip(kinds, description["columns"], strict=True)
        return cls(kinds, tuple(column.slots_class.restore(stored, arrays) for column, stored in pairs))

    def onnx_inputs(self) -> list[OnnxInput]:
        return [column.onnx_input() for column in self.kinds]

    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        parts = [encoder.onnx(given, stated_gaps) for encoder, given in zip(self.encoders, inputs, strict=True)]
        return inputs[0].graph.side_by_side(parts)
