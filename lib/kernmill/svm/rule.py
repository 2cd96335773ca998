"""One-vs-one decision rules, laid out as in `pairs`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.data.matrix import Csr, Matrix, csr
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.learner.model import SCORES_PER_BATCH
from kernmill.svm.examples import Examples
from kernmill.svm.many_classes import ManyClasses
from kernmill.svm.pairs import Pairs, pairs_of

_MANY_CLASSES = 128


def signed_weights(classes: Array, multipliers: Array) -> Csr:
    """rows × pairs: y·λ."""
    pairs, used = pairs_of(multipliers.shape[1] + 1), multipliers != 0
    signed = (multipliers * pairs.sign[classes])[used]
    return csr(signed, pairs.number[classes][used], offsets(used.sum(axis=1)), len(pairs))


@dataclass(frozen=True)
class Rule:
    """f_p(z) = Σ_j y_j·λ_j·k(z, x_j) + b_p for each pair p."""

    kernel: Kernel
    support: Examples
    multipliers: Array
    bias: Array
    exact: bool = False  # score in float64
    holds_vectors: bool = False  # its rows are the linear kernel's weight vectors, and no training rows

    @staticmethod
    def of(kernel: Kernel, rows: Examples, multipliers: Array, bias: Array) -> Rule:
        used = np.flatnonzero(multipliers.any(axis=1))
        return Rule(kernel, rows.take(used), multipliers[used], bias)

    @staticmethod
    def combination(rules: Sequence[Rule], factors: Sequence[float]) -> Rule:
        """Σ factor · rule, with each row's multipliers added up by key."""
        everything = Examples.concatenate([rule.support for rule in rules])
        keys, first = np.unique(everything.keys, return_index=True)
        multipliers = np.zeros((len(keys), rules[0].multipliers.shape[1]))
        for rule, factor in zip(rules, factors, strict=True):
            multipliers[np.searchsorted(keys, rule.support.keys)] += factor * rule.multipliers
        bias = np.asarray(factors) @ np.array([rule.bias for rule in rules])
        return Rule.of(rules[0].kernel, everything.take(first), multipliers, bias)

    @staticmethod
    def mean(rules: Sequence[Rule]) -> Rule:
        """The mean decision rule."""
        return Rule.combination(rules, [1 / len(rules)] * len(rules))

    def __len__(self) -> int:
        return len(self.support)

    @property
    def pairs(self) -> Pairs:
        return pairs_of(self.multipliers.shape[1] + 1)

    @property
    def batch_rows(self) -> int:
        return max(32, 2 * SCORES_PER_BATCH // len(self.bias))

    @property
    def signed_weights(self) -> Csr:
        return signed_weights(self.support.classes, self.multipliers)

    @cached_property
    def _expansion(self) -> KernelExpansion:
        return KernelExpansion(self.kernel, self.support.X, self.signed_weights, exact=self.exact)

    @cached_property
    def _by_class(self) -> ManyClasses | None:
        is_faster = self.support.class_count >= _MANY_CLASSES and len(self) and not self.holds_vectors
        return ManyClasses(self.kernel, self.support, self.multipliers) if is_faster else None

    def decisions(self, X: Matrix) -> Array:
        """rows × pairs."""
        return (self._by_class.in_all_pairs(X, self.pairs) if self._by_class else self._expansion(X)) + self.bias

    def margins(self, rows: Examples) -> Array:
        return self.signed_decisions(rows) if rows.goals is None else self.signed_decisions(rows) + rows.shifts

    def signed_decisions(self, rows: Examples) -> Array:
        """y·f of each row in each of its own pairs, laid out like the multipliers."""
        if self._by_class:
            return self._by_class.in_own_pairs(rows) + self.pairs.bias_terms(self.bias, rows.classes)
        parts = []
        for piece in rows.pieces(self.batch_rows):
            classes = piece.classes
            own = np.take_along_axis(self.decisions(piece.X), self.pairs.number[classes], axis=1)
            parts.append(own * self.pairs.sign[classes])
        return np.concatenate(parts)
