"""One-vs-one decision rules in LIBSVM's layout. Two classes are the case of one pair.

A row of class c has one multiplier for each other class, in class order.
In the pair (a, b) with a < b, y = +1 for b.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.data.matrix import Csr, Matrix, csr
from kernmill.kernels.base import Kernel
from kernmill.kernels.expansion import KernelExpansion
from kernmill.learner.model import SCORES_PER_BATCH
from kernmill.svm.examples import Examples


@dataclass(frozen=True)
class Pairs:
    lower: Array
    upper: Array
    number: Array  # classes × (classes − 1): the pair of each multiplier
    sign: Array  # and its y

    def __len__(self) -> int:
        return len(self.lower)


@cache
def pairs_of(classes: int) -> Pairs:
    lower, upper = np.triu_indices(classes, 1)
    number, sign = np.empty((classes, classes - 1), np.int64), np.empty((classes, classes - 1))
    number[lower, upper - 1] = number[upper, lower] = np.arange(len(lower))
    sign[lower, upper - 1], sign[upper, lower] = -1, 1
    return Pairs(lower, upper, number, sign)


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
        return max(64, 2 * SCORES_PER_BATCH // len(self.bias))

    @property
    def signed_weights(self) -> Csr:
        return signed_weights(self.support.classes, self.multipliers)

    @cached_property
    def _expansion(self) -> KernelExpansion:
        return KernelExpansion(self.kernel, self.support.X, self.signed_weights, exact=self.exact)

    def decisions(self, X: Matrix) -> Array:
        """rows × pairs."""
        return self._expansion(X) + self.bias

    def margins(self, rows: Examples) -> Array:
        """y·f of each row in each of its own pairs, laid out like the multipliers."""
        parts = []
        for piece in rows.pieces(self.batch_rows):
            classes = piece.classes
            own = np.take_along_axis(self.decisions(piece.X), self.pairs.number[classes], axis=1)
            parts.append(own * self.pairs.sign[classes])
        return np.concatenate(parts)


def votes(pairs: Pairs, decisions: Array) -> Array:
    """rows × classes. As in LIBSVM, a decision of exactly 0 goes to the upper class."""
    return ((decisions >= 0)[:, pairs.number] == (pairs.sign > 0)).sum(axis=2)
