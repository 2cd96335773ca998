"""The terms that a model adds up, and the link from their sums to predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Origins
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.kernels.base import Kernel
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import AnyKernel, KernelExpansion
from kernmill.learner.parts import NO_SHARDS, Part, Shard, kernel_as_json, kernel_from_json
from kernmill.targets.base import Target
from kernmill.targets.decision import Interval


class Term(ABC):
    kind: ClassVar[str]
    has_copies: ClassVar[bool] = False  # its shards may hold one training row under several keys

    def training_rows(self) -> tuple[AnyKernel, Partitions[Shard]] | None:
        """Those that it keeps, and the kernel that says how near they are."""
        return None

    @abstractmethod
    def values(self, Z: Matrix) -> Array:
        """rows × outputs, for rows as the model has prepared them."""

    @abstractmethod
    def to_part(self) -> Part: ...

    @classmethod
    @abstractmethod
    def from_part(cls, part: Part) -> Self: ...


@dataclass(frozen=True)
class Constant(Term):
    kind = "constant"

    intercepts: Array

    def values(self, Z: Matrix) -> Array:
        return np.broadcast_to(self.intercepts, (Z.shape[0], len(self.intercepts)))

    def to_part(self) -> Part:
        return Part(self.kind, arrays={"intercepts": self.intercepts})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(part.arrays["intercepts"])


@dataclass(frozen=True)
class KernelSum(Term):
    """Σ_j coefficients[j] · k(z, centre_j)."""

    kind = "kernel_sum"

    kernel: Kernel
    centres: Matrix
    coefficients: Array
    labels: Labels  # of the centres
    origins: Origins | None  # None if the centres are no training rows

    @cached_property
    def _expansion(self) -> KernelExpansion:
        return KernelExpansion(self.kernel, self.centres, self.coefficients)

    def values(self, Z: Matrix) -> Array:
        return self._expansion(Z)

    def training_rows(self) -> tuple[AnyKernel, Partitions[Shard]]:
        holds_vectors = self.kernel.is_linear and self.origins is None
        return self.kernel, NO_SHARDS if holds_vectors else self.to_part().shards

    def to_part(self) -> Part:
        keys = np.arange(self.centres.shape[0])
        shard = Shard(keys, self.centres, self.labels, coefficients=self.coefficients, origins=self.origins)
        return Part(self.kind, {"kernel": kernel_as_json(self.kernel)}, shards=LocalPartitions([shard]))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        (shard,) = part.shards.collect()
        assert shard.coefficients is not None
        return cls(kernel_from_json(part.settings["kernel"]), shard.X, shard.coefficients, shard.labels, shard.origins)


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

    def training_rows(self) -> tuple[AnyKernel, Partitions[Shard]]:
        return replace(self.kernel.joint_part(), scale=1.0), LocalPartitions([self.shard])

    def to_part(self) -> Part:
        return Part(self.kind, *self.kernel.stored(), LocalPartitions([self.shard]))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        (shard,) = part.shards.collect()
        return cls(LearnedKernel.restored(part.settings, part.arrays), shard)


def sum_of(terms: Iterable[Term], Z: Matrix) -> Array:
    return sum((term.values(Z) for term in terms), np.zeros((Z.shape[0], 1)))


class Link(ABC):
    @property
    def has_probabilities(self) -> bool:
        """Whether they are calibrated."""
        return True

    def values_per_row(self, labels: int) -> int:
        """About how many it holds at once."""
        return 2 * labels + 2

    @abstractmethod
    def predictions(self, sums: Array, target: Target, Z: Matrix) -> Predictions:
        """`Z` has the rows as the terms took them."""

    def limited(self, sums: Array) -> Array:
        """Before a forecast changes them."""
        return sums

    def with_noise(self, factors: Array) -> Self:
        """For rows whose labels stray so many times as far from their sums. Only a model that forecasts needs it."""
        raise NotImplementedError

    def with_exposures(self, exposures: Array | None) -> Self:
        """For rows that have these. Only numbers do."""
        return self

    def interval_holding(self, share: float) -> Interval:
        """For numbers."""
        raise NotImplementedError

    @abstractmethod
    def to_parts(self) -> dict[str, Part]:
        """One of them is named `link`."""

    @classmethod
    @abstractmethod
    def from_parts(cls, parts: dict[str, Part]) -> Self: ...


@dataclass(frozen=True)
class Logits(Link):
    """The sums are logits. Calibration finds the slope, and the class weights to take out of the probabilities."""

    class_weights: Array
    slope: float = 1.0

    def predictions(self, sums: Array, target: Target, Z: Matrix | None = None) -> Predictions:
        return target.predictions(sums, self.class_weights, self.slope)

    def to_parts(self) -> dict[str, Part]:
        return {"link": Part("link", {"slope": self.slope}, {"class_weights": self.class_weights})}

    @classmethod
    def from_parts(cls, parts: dict[str, Part]) -> Self:
        return cls(parts["link"].arrays["class_weights"], parts["link"].settings["slope"])
