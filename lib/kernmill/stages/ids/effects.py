"""The term of one category: for a row of value v, effects[v] · (1, a₁, a₂, …), where a are standardised numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.data.matrix import Matrix, to_dense
from kernmill.learner.parts import Part
from kernmill.learner.terms import Term
from kernmill.stages.additive import locate

_TAIL = 0.002  # of the rows at each end, whose numbers are clipped; one outlier would otherwise set its id's slope


@dataclass(frozen=True)
class Regressors:
    """1, and some numbers on their own scales, which the coordinates have warped.

    Number j is the piecewise linear function of the coordinate places[j] through its `knots` and `heights`.
    """

    places: Array
    starts: Array  # of each one's knots
    knots: Array
    heights: Array

    @staticmethod
    def of(warps: Sequence[tuple[Array, Array]], sample: Array) -> Regressors:
        """`warps` lead from the numbers to the first coordinates. Each is inverted, and standardised on the sample."""
        knots, heights = [], []
        for place, (numbers, warped) in enumerate(warps):
            own, firsts = np.unique(warped, return_index=True)
            numbers = (numbers[firsts] - numbers[0]) / (numbers[-1] - numbers[0])  # squares could overflow
            low, high = np.quantile(np.interp(sample[:, place], own, numbers), [_TAIL, 1 - _TAIL])
            numbers = numbers.clip(low, high) if low < high else numbers
            seen = np.interp(sample[:, place], own, numbers)
            knots.append(own)
            heights.append((numbers - seen.mean()) / (seen.std() or 1))
        return Regressors._joined(np.arange(len(warps)), knots, heights)

    @staticmethod
    def _joined(places: Array, knots: list[Array], heights: list[Array]) -> Regressors:
        none = np.empty(0)
        starts = offsets(np.array(list(map(len, knots)), np.int64))
        return Regressors(places, starts, np.concatenate([none, *knots]), np.concatenate([none, *heights]))

    @property
    def count(self) -> int:
        return 1 + len(self.places)

    def only(self, numbers: Array) -> Regressors:
        own = [slice(*self.starts[number : number + 2]) for number in numbers]
        return self._joined(self.places[numbers], [self.knots[at] for at in own], [self.heights[at] for at in own])

    def values(self, Z: Array) -> Array:
        below, shares = locate(Z[:, self.places], self.starts, self.knots)
        result = np.ones((len(Z), self.count), np.float32)
        result[:, 1:] = self.heights.take(below) + shares * np.diff(self.heights).take(below)
        return result


def codes_of(Z: Array, place: int, count: int) -> Array:
    """A value beyond the first `count` is taken as an unseen one, whose code is 0."""
    codes = Z[:, place].astype(np.int32)
    return np.where(codes < count, codes, 0)


@dataclass(frozen=True)
class IdEffects(Term):
    kind = "id_effects"

    place: int  # of the category among the coordinates
    regressors: Regressors
    effects: Array  # values × regressors × outputs, with zeros for the code 0

    def values(self, Z: Matrix) -> Array:
        Z = to_dense(Z)
        own = self.effects[codes_of(Z, self.place, len(self.effects))]
        return np.asarray(np.einsum("ij,ijk->ik", self.regressors.values(Z), own))

    def to_part(self) -> Part:
        settings = {"place": self.place, "outputs": self.effects.shape[2]}
        return Part(self.kind, settings, vars(self.regressors) | {"effects": self.effects.ravel()})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        arrays = dict(part.arrays)
        effects, regressors = arrays.pop("effects"), Regressors(**arrays)
        return cls(part.settings["place"], regressors, effects.reshape(-1, regressors.count, part.settings["outputs"]))
