"""One-vs-one decision rules, laid out as in `pairs`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.threads import parallel_each, stop_if_abandoned
from kernmill.data.matrix import Csr, Matrix, content_hashes, csr
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelExpansion, KernelValues
from kernmill.learner.model import SCORES_PER_BATCH
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import Pairs, pairs_of

_MANY_CLASSES = 128
_VALUES_PER_TILE = 1 << 20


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
        everything = Examples.stacked([rule.support for rule in rules])
        _, first, places = np.unique(everything.keys, return_index=True, return_inverse=True)
        multipliers = np.zeros((len(first), rules[0].multipliers.shape[1]))
        for rule, factor, own in zip(rules, factors, np.split(places, np.cumsum(list(map(len, rules)))), strict=False):
            multipliers[own] += factor * rule.multipliers
        bias, used = np.asarray(factors) @ np.array([rule.bias for rule in rules]), multipliers.any(axis=1)
        return Rule(rules[0].kernel, everything.take(first[used]), multipliers[used], bias)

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
    def _by_class(self) -> _ByClass | None:
        is_faster = self.support.class_count >= _MANY_CLASSES and len(self) and not self.holds_vectors
        return _ByClass(self.kernel, self.support, self.multipliers) if is_faster else None

    def decisions(self, X: Matrix) -> Array:
        """rows × pairs."""
        return (self._by_class.in_all_pairs(X, self.pairs) if self._by_class else self._expansion(X)) + self.bias

    def margins(self, rows: Examples) -> Array:
        return self.signed_decisions(rows) if rows.goals is None else self.signed_decisions(rows) + rows.shifts

    def signed_decisions(self, rows: Examples) -> Array:
        """y·f of each row in each of its own pairs, laid out like the multipliers."""
        if self._by_class:
            return self._by_class.in_own_pairs(rows) + self.pairs.bias_terms(self.bias, rows.classes)
        if rows.goals is not None:  # a regression's row may be here twice, once for each side
            _, first, copy_of = np.unique(content_hashes(rows.X), return_index=True, return_inverse=True)
            return np.asarray(self.pairs.sign[rows.classes] * self.decisions(rows.X[first])[copy_of])
        parts = []
        for piece in rows.pieces(self.batch_rows):
            classes = piece.classes
            decisions = np.take_along_axis(self.decisions(piece.X), self.pairs.number[classes], axis=1)
            parts.append(decisions * self.pairs.sign[classes])
        return np.concatenate(parts)


class _ByClass:
    """A rule's sums among many classes, class by class in float64, since a support vector counts in few of the pairs.

    The margin of a row z of class a against class c is  Σ_{j in a} λ_j[c]·k(z, x_j) − Σ_{j in c} λ_j[a]·k(z, x_j).
    """

    def __init__(self, kernel: Kernel, support: Examples, multipliers: Array) -> None:
        order = np.argsort(support.classes, kind="stable")
        self._values = KernelValues(kernel, support.X[order])
        self._multipliers, self._order = multipliers, order
        self._starts = offsets(np.bincount(support.classes, minlength=support.class_count))
        self._classes = support.classes[order]
        self._step = max(16, _VALUES_PER_TILE // len(order))

    def in_all_pairs(self, X: Matrix, pairs: Pairs) -> Array:
        """rows × pairs: the decision values without the bias."""
        result = np.zeros((len(pairs), X.shape[0]))
        for piece, tile in self._values.tiles(X, self._step):
            stop_if_abandoned()
            for code, (first, last) in enumerate(pairwise(self._starts)):
                sums = self._multipliers[self._order[first:last]].T @ tile[first:last]
                result[pairs.number[code], piece] += pairs.sign[code, :, None] * sums
        return result.T

    def in_own_pairs(self, rows: Examples) -> Array:
        """The margins without the bias, laid out like the multipliers."""
        result = np.zeros((len(rows), self._multipliers.shape[1]))

        def of_class(group: tuple[int, Array]) -> None:
            code, members = group
            inside, against = slice(*self._starts[code : code + 2]), self._against(code)
            multipliers = self._multipliers[self._order[inside]]
            for piece, tile in self._values.tiles(rows.X[members], min(self._step, len(members))):
                stop_if_abandoned()
                result[members[piece]] = tile[inside].T @ multipliers - np.delete(against @ tile, code, axis=0).T

        parallel_each(of_class, list(positions_by_value(rows.classes)))
        return result

    def _against(self, code: int) -> Csr:
        """classes × support vectors: each one's multiplier in its pair with this class. The class's own are no use."""
        columns = np.where(self._classes < code, code - 1, code).clip(max=self._multipliers.shape[1] - 1)
        return csr(self._multipliers[self._order, columns], np.arange(len(columns)), self._starts, len(columns))
