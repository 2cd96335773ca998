"""The kernel's additive part as sparse features: hat functions of each number, and one for each category value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from kernmill.core.arrays import Array, offsets
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_map, spans
from kernmill.data.matrix import Csr, Matrix, csr, to_dense
from kernmill.learner.parts import Part
from kernmill.learner.terms import Constant, Term

_FEW_ROWS = 16  # for which making a sparse matrix would take longer than its product
_LEAST_WEIGHT = 1e-9  # in place of 0, whose penalty would be infinite
_DENSE_HATS, _TASK_ROWS, _SEARCHES = 500, 4096, 32


def locate(values: Array, starts: Array, knots: Array) -> tuple[Array, Array]:
    """For each value, the knot below it and its share of the way to the next. Beyond the ends, it is at the end.

    Column j has the knots knots[starts[j]:starts[j + 1]], at least two.
    """
    below, shares = np.empty(values.shape, np.int32), np.empty(values.shape)
    arguments = (values, np.float64), (starts, np.int64), (knots, np.float64)  # each other type would compile anew
    _locate(*(np.require(array, dtype, ["C", "W"]) for array, dtype in arguments), below, shares)
    return below, shares


@jit
def _locate(values: Array, starts: Array, knots: Array, below: Array, shares: Array) -> None:
    """The binary searches of a column go side by side, so that none has a branch to mispredict."""
    for first_row in range(0, len(values), _SEARCHES):
        own, found = values[first_row:][:_SEARCHES], below[first_row:][:_SEARCHES]
        for column in range(values.shape[1]):
            found[:, column], spans = starts[column], starts[column + 1] - starts[column] - 1
            while spans > 1:
                half = spans >> 1
                for row in range(len(own)):
                    found[row, column] += half * (knots[np.uint64(found[row, column] + half)] <= own[row, column])
                spans -= half
            for row in range(len(own)):
                low, high = knots[found[row, column]], knots[found[row, column] + 1]
                share = (own[row, column] - low) / (high - low)
                shares[first_row + row, column] = 0.0 if share < 0 else 1.0 if share > 1 else share


@dataclass(frozen=True)
class Effects:
    """The features that a Nyström fit has beside those of its basis."""

    features: Callable[[Matrix], Matrix]
    penalty: Matrix
    is_dense: Array  # those whose Hessian is held whole, with that of the basis
    term: Callable[[Array], Term]  # from their weights


INTERCEPT = Effects(
    lambda X: np.ones((X.shape[0], 1)), np.zeros((1, 1)), np.zeros(1, bool), lambda weights: Constant(weights[0])
)
NO_EFFECTS = Effects(
    lambda X: np.ones((X.shape[0], 0)), np.zeros((0, 0)), np.zeros(0, bool), lambda weights: Constant(weights.sum(0))
)


@dataclass(frozen=True)
class Hats:
    """Coordinate j has the features starts[j]:starts[j + 1]. The numbers come first, with a feature for each knot."""

    starts: Array
    knots: Array

    @staticmethod
    def of(knots: list[Array], category_values: list[int]) -> Hats:
        return Hats(offsets([*map(len, knots), *category_values]), np.concatenate([np.empty(0), *knots]))

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def numbers(self) -> int:
        return int(np.searchsorted(self.starts, len(self.knots)))

    def knots_of(self, place: int) -> Array:
        return self.knots[self.starts[place] : self.starts[place + 1]]

    def features(self, Z: Matrix) -> Csr:
        values, places = self.entries(to_dense(Z))
        return csr(values.ravel(), places.ravel(), np.arange(len(values) + 1) * values.shape[1], self.size)

    def entries(self, Z: Array) -> tuple[Array, Array]:
        """Each row's values, and their features. A number is shared between the two knots around it.

        A code beyond those that are kept has the value 0.
        """
        numbers = self.numbers
        values = np.empty((len(Z), numbers + Z.shape[1]), np.float32)
        places = np.empty(values.shape, np.int32)
        below, shares = locate(Z[:, :numbers], self.starts, self.knots)
        values[:, :numbers], places[:, :numbers] = 1 - shares, below
        values[:, numbers : 2 * numbers], places[:, numbers : 2 * numbers] = shares, below + 1
        codes, counts = Z[:, numbers:].astype(np.int32), np.diff(self.starts[numbers:])
        values[:, 2 * numbers :] = codes < counts
        places[:, 2 * numbers :] = self.starts[numbers:-1] + np.minimum(codes, counts - 1)
        return values, places

    def penalty(self, additive_weights: Array) -> Csr:
        """The inverse of the covariance a·(1 − δ) among each coordinate's features.

        It is Σ (Δf)² / (2·a·h) + (f(0) + f(1))² / 2a for a number with knots h apart, and Σ f² / a for a category.
        """
        counts, firsts, lasts = np.diff(self.starts), self.starts[: self.numbers], self.starts[1 : self.numbers + 1] - 1
        weights, size = np.repeat(additive_weights, counts), self.size
        lower, codes = np.delete(np.arange(len(self.knots)), lasts), np.arange(len(self.knots), size)
        unit = sparse.eye_array(size, format="csr")
        squared = sparse.vstack([unit[lower + 1] - unit[lower], unit[firsts] + unit[lasts], unit[codes]])
        variances = [
            2 * weights[lower] * (self.knots[lower + 1] - self.knots[lower]),
            2 * weights[firsts],
            weights[codes],
        ]
        return sparse.csr_array(squared.T @ sparse.diags_array(1 / np.concatenate(variances)) @ squared)

    def effects(self, additive_weights: Array, sample: Array) -> Effects:
        """The dense hats are those that the rows say most about, beside their prior. A number's hats go together."""
        counts = np.diff(self.starts)
        of_numbers = np.repeat(len(sample) / counts[: self.numbers], counts[: self.numbers])
        codes = zip(sample[:, self.numbers :].T.astype(np.int64), counts[self.numbers :], strict=True)
        masses = np.concatenate(
            [of_numbers, *(np.bincount(column, minlength=count)[:count] for column, count in codes)]
        )
        needs = masses * np.repeat(additive_weights, counts)
        is_dense = needs > (np.sort(needs)[-_DENSE_HATS - 1] if len(needs) > _DENSE_HATS else -np.inf)
        penalty, has_effect = (
            self.penalty(additive_weights.clip(min=_LEAST_WEIGHT)),
            np.repeat(additive_weights > 0, counts),
        )
        return Effects(self.features, penalty, is_dense, lambda effects: Additive(self, effects * has_effect[:, None]))


@dataclass(frozen=True)
class Additive(Term):
    kind = "additive"

    hats: Hats
    effects: Array  # features × outputs

    def values(self, Z: Matrix) -> Array:
        if Z.shape[0] > _FEW_ROWS:
            parts = parallel_map(lambda span: self.hats.features(Z[span]) @ self.effects, spans(Z.shape[0], _TASK_ROWS))
            return np.concatenate(list(parts))
        values, places = self.hats.entries(to_dense(Z))
        return np.asarray((values[:, None] @ self.effects[places])[:, 0])

    def to_part(self) -> Part:
        arrays = {"starts": self.hats.starts, "knots": self.hats.knots, "effects": self.effects.ravel()}
        return Part(self.kind, arrays=arrays)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        hats = Hats(part.arrays["starts"], part.arrays["knots"])
        return cls(hats, part.arrays["effects"].reshape(hats.size, -1))
