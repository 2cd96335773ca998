"""Two encodings of one table side by side, for a model whose members take different features."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from scipy import sparse

from kernmill.data.blocks import Block
from kernmill.data.columns.base import OnnxInput, Unseen, Values
from kernmill.data.encoding.pools import Pools
from kernmill.data.encoding.table import TableEncoder, in_small_pieces
from kernmill.data.matrix import as_matrix, compact, stack, to_csr

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value


@dataclass(frozen=True)
class JointEncoder(TableEncoder):
    kind: ClassVar[str] = "joint"

    first: TableEncoder
    second: TableEncoder

    @property
    def width(self) -> int:
        return self.first.width + self.second.width

    def apply(self, block: Block) -> Iterator[Block]:
        for piece in in_small_pieces(block):
            halves = [to_csr(stack([own.X for own in half.apply(piece)])) for half in (self.first, self.second)]
            yield replace(piece, X=compact(as_matrix(sparse.hstack(halves))), strings=())

    def level_features(self, place: int) -> list[int]:
        return self.first.level_features(place) + [self.first.width + own for own in self.second.level_features(place)]

    def describe(self, pools: Pools) -> dict[str, Any]:
        return {"halves": [{"kind": half.kind} | half.describe(pools) for half in (self.first, self.second)]}

    def onnx_inputs(self) -> list[OnnxInput]:
        return self.first.onnx_inputs()

    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        return inputs[0].graph.side_by_side(
            [own.onnx_features(inputs, stated_gaps) for own in (self.first, self.second)]
        )

    def categories(self, place: int) -> Sequence[str] | None:
        return self.first.categories(place)

    def matched(self, place: int, values: Values) -> Values:
        return self.first.matched(place, values)

    def unseen(self, place: int, values: Values) -> Unseen | None:
        return self.first.unseen(place, values)
