"""Effects that only rise, or only fall. No other term may depend on their coordinates, so the sums do likewise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from scipy.optimize import isotonic_regression

from kernmill.core.arrays import Array, offsets
from kernmill.data.matrix import Matrix, to_dense
from kernmill.learner.parts import Part
from kernmill.learner.terms import Term
from kernmill.stages.additive import Additive
from kernmill.stages.stage import Fit, Stage, TrainingRows


@dataclass(frozen=True)
class Monotone(Term):
    """Σⱼ of the piecewise linear function of the coordinate places[j], through its `knots` and `heights`."""

    kind = "monotone"

    places: Array
    starts: Array  # of each one's knots
    knots: Array
    heights: Array

    def values(self, Z: Matrix) -> Array:
        Z, sums = to_dense(Z), np.zeros((Z.shape[0], 1))
        for place, start, stop in zip(self.places, self.starts, self.starts[1:], strict=False):
            sums[:, 0] += np.interp(Z[:, place], self.knots[start:stop], self.heights[start:stop])
        return sums

    def to_part(self) -> Part:
        return Part(self.kind, arrays=vars(self))

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(**part.arrays)


def monotone_stage(rises: Mapping[int, bool], unconstrained: Stage, rows: TrainingRows, earlier: Fit) -> Fit:
    """The nearest monotone effects to the additive ones of another stage. `rises` is by coordinate.

    Later stages fit the other columns again, around these. They have few steps, so a row is not left out of them.
    """
    additive, sample = cast(Additive, unconstrained(rows, earlier).terms["additive"]), rows.sample
    hats, heights = additive.hats, []
    masses = hats.features(sample.X).T @ sample.weights + 1e-3
    for place, is_rising in rises.items():
        own = slice(*hats.starts[place : place + 2])
        found = isotonic_regression(additive.effects[own, 0], weights=masses[own], increasing=is_rising).x
        heights.append(found - np.average(found, weights=masses[own]))
    knots = list(map(hats.knots_of, rises))
    term = Monotone(
        np.array(list(rises)), offsets(list(map(len, knots))), np.concatenate(knots), np.concatenate(heights)
    )
    return Fit({"monotone": term}, term.values(rows.measured.X))
