"""The rows that an SML model keeps, with the weights that sml-ridge learns for them."""

from __future__ import annotations

from dataclasses import dataclass

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.origins import Origins
from kernmill.learner.parts import Json, Shard


@dataclass(frozen=True)
class ModelBlock:
    """Scaled, normalised rows. What it holds besides is true of the whole block only, so a part is a plain Block.

    `coefficients` are sml-ridge's learned weights α, as rows × the block's labels. Where the labels outnumber the rows,
    they are the smaller rows × rows matrix M with α = M·Y.
    """

    block: Block
    coefficients: Array | None = None
    entry: Json | None = None  # the file that it was loaded from, which an update need not write again

    @staticmethod
    def from_shard(shard: Shard) -> ModelBlock:
        origins = shard.origins or Origins(shard.keys)
        block = Block(shard.keys, shard.X, shard.labels, shard.weights, origins.ids, source_rows=origins.rows)
        return ModelBlock(block, shard.coefficients, shard.entry)

    def to_shard(self) -> Shard:
        block = self.block
        return Shard(
            block.rows, block.X, block.labels, block.weights, self.coefficients, self.entry, origins=block.origins
        )

    def __len__(self) -> int:
        return len(self.block)

    def by_label(self, values: Array) -> Array:
        """From one column for each of the coefficients' to one for each of the block's labels."""
        labels = self.block.labels
        return values if values.shape[1] == len(labels.names) else values @ labels.matrix().astype(values.dtype)

    @property
    def first_row(self) -> int:
        return int(self.block.rows[0])

    @property
    def coefficient_bytes(self) -> int:
        return 0 if self.coefficients is None else self.coefficients.nbytes
