"""The rows that a model keeps, and sml-ridge's sums Σ_j α_j·k(z, x_j) over them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import parallel_each, spans
from kernmill.data.blocks import Block, Origins
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelExpansion, KernelValues, Sums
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


_QUERIES_PER_TILE = 256


def all_weights(parts: list[ModelBlock], vocabulary: Vocabulary, total_weight: float) -> Array:
    """α as rows × all the labels."""
    weights, first = np.zeros((sum(map(len, parts)), len(vocabulary)), np.float32), 0
    for part in parts:
        assert part.coefficients is not None
        labels = vocabulary.places(part.block.labels.names)
        weights[first : first + len(part), labels] = part.by_label(part.coefficients) / total_weight
        first += len(part)
    return weights


def learned_sums(
    kernel: Kernel, centres: Matrix, parts: list[ModelBlock], vocabulary: Vocabulary, total_weight: float
) -> KernelExpansion | BlockSums:
    """Σ_j α_j·k(z, x_j) over the parts' rows, the `centres`. One table is faster, unless much of it would be zeros."""
    stored = sum(part.coefficient_bytes for part in parts) // 4
    if sum(map(len, parts)) * len(vocabulary) > 1.5 * stored:
        return BlockSums(kernel, parts, vocabulary, total_weight)
    return KernelExpansion(kernel, centres, all_weights(parts, vocabulary, total_weight))


class BlockSums:
    """The learned sums, at a cost that follows the labels that each block holds."""

    def __init__(self, kernel: Kernel, parts: list[ModelBlock], vocabulary: Vocabulary, total_weight: float) -> None:
        self._outputs, self._total_weight = len(vocabulary), total_weight
        self._blocks = [
            (part, KernelValues(kernel, part.block.X), vocabulary.places(part.block.labels.names)) for part in parts
        ]

    def sums(self, Z: Matrix) -> Sums:
        totals = np.zeros((Z.shape[0], self._outputs))

        def add(rows: slice) -> None:
            for part, values, labels in self._blocks:
                assert part.coefficients is not None
                ((_, tile),) = values.tiles(Z[rows], _QUERIES_PER_TILE)
                totals[rows, labels] += part.by_label(tile.T.astype(np.float32) @ part.coefficients)

        parallel_each(add, spans(Z.shape[0], _QUERIES_PER_TILE))
        return Sums(totals / self._total_weight, np.zeros(len(totals)))
