"""A model whose logits are a sum of terms, and the two simplest terms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.data.origins import Origins
from kernmill.data.predictions import Predictions
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.model import Model, Scorer
from kernmill.learner.parts import KINDS, Contents, Part, Shard, class_of, kernel_as_json, kernel_from_json


class Term(ABC):
    kind: ClassVar[str]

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

    def to_part(self) -> Part:
        keys = np.arange(self.centres.shape[0])
        shard = Shard(keys, self.centres, self.labels, coefficients=self.coefficients, origins=self.origins)
        return Part(self.kind, {"kernel": kernel_as_json(self.kernel)}, shards=LocalPartitions([shard]))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        (shard,) = part.shards.collect()
        assert shard.coefficients is not None
        return cls(kernel_from_json(part.settings["kernel"]), shard.X, shard.coefficients, shard.labels, shard.origins)


def sum_of(terms: Iterable[Term], Z: Matrix) -> Array:
    return sum((term.values(Z) for term in terms), np.zeros((Z.shape[0], 1)))


class SumModel(Model):
    """predictions = link(Σ term(prepare(x)))."""

    terms: dict[str, Term]

    @abstractmethod
    def prepare(self, X: Matrix) -> Matrix:
        """The rows as the terms take them."""

    @abstractmethod
    def link(self, sums: Array) -> Predictions: ...

    def answer(self, Z: Matrix, sums: Array) -> Predictions:
        """`link`, unless the model has more to say of the prepared rows."""
        return self.link(sums)

    def scorer(self) -> Scorer:
        return self._predict

    def sums(self, Z: Matrix) -> Array:
        return sum_of(self.terms.values(), Z)

    def _predict(self, X: Matrix) -> Predictions:
        Z = self.prepare(X)
        return self.answer(Z, self.sums(Z))

    def term_parts(self) -> dict[str, Part]:
        return {name: term.to_part() for name, term in self.terms.items()}

    @staticmethod
    def terms_from(contents: Contents) -> dict[str, Term]:
        return {
            name: class_of(part.kind).from_part(part) for name, part in contents.parts.items() if part.kind in KINDS
        }
