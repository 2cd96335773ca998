"""sml-ridge's sums Σ_j α_j·k(z, x_j), at a cost that follows the labels that each block holds."""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelExpansion, KernelValues, Sums
from kernmill.sml.model_block import ModelBlock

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
        for part, values, labels in self._blocks:
            assert part.coefficients is not None
            for rows, tile in values.tiles(Z, _QUERIES_PER_TILE):
                stop_if_abandoned()
                totals[rows, labels] += part.by_label(tile.T.astype(np.float32) @ part.coefficients)
        return Sums(totals / self._total_weight, np.zeros(len(totals)))
