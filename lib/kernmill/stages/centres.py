"""A sum of the learned kernel over centres."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions
from kernmill.data.matrix import Matrix
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.parts import Part, Shard
from kernmill.learner.terms import Term


@dataclass(frozen=True)
class CentreSum(Term):
    """Σ_j coefficients[j] · k(z, centre_j), over the rows of the shard."""

    kind = "learned_kernel_sum"

    kernel: LearnedKernel
    shard: Shard

    @property
    def coefficients(self) -> Array:
        assert self.shard.coefficients is not None
        return self.shard.coefficients

    @cached_property
    def _expansion(self) -> KernelExpansion:
        return KernelExpansion(self.kernel, self.shard.X, self.coefficients)

    def values(self, Z: Matrix) -> Array:
        return self._expansion(Z)

    def to_part(self) -> Part:
        return Part(self.kind, *self.kernel.stored(), LocalPartitions([self.shard]))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        (shard,) = part.shards.collect()
        return cls(LearnedKernel.restored(part.settings, part.arrays), shard)
