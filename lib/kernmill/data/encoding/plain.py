"""A table of numbers keeps its values, as LIBSVM would be given them. Only its gaps are filled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, OnnxInput
from kernmill.data.columns.number import onnx_numbers
from kernmill.data.encoding.pools import Pools, restored
from kernmill.data.encoding.table import TableEncoder
from kernmill.data.matrix import compact, is_sparse

if TYPE_CHECKING:
    from kernmill.data.onnx_graph import Value


@dataclass(frozen=True)
class PlainEncoder(TableEncoder):
    kind: ClassVar[str] = "plain"
    is_plain: ClassVar[bool] = True
    medians: Array

    @property
    def width(self) -> int:
        return len(self.medians)

    def apply(self, block: Block) -> Iterator[Block]:
        X = block.X
        if is_sparse(X) or not np.isnan(X).any():  # vectors have no gaps
            yield block
        else:
            yield block.with_features(compact(np.where(np.isnan(X), self.medians, X)))

    def level_features(self, place: int) -> list[int]:
        return [place]

    def describe(self, pools: Pools) -> dict[str, Any]:
        return {"plain": pools.described(self)}

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: dict[str, Array], kinds: tuple[Column, ...]) -> Self:
        return cls(**restored(description["plain"], arrays))

    def onnx_inputs(self) -> list[OnnxInput]:
        return [OnnxInput("X", np.float32, self.width)]

    def onnx_features(self, inputs: list[Value], stated_gaps: tuple[str, ...]) -> Value:
        X, is_gap = onnx_numbers(inputs[0], stated_gaps)
        return is_gap.choose(self.medians, X)
