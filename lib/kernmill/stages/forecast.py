"""The sums of a row that is later than all those of training.

A fit gives any row a path: its sums f(x, t) at each time t of training. A later row gets Σₜ weight(t, horizon)·f(x, t),
with weights that sum to 1. That is f at the last time, and a change. The kernel is a product over the coordinates, so
the sum over t moves into the coefficients, and the change costs one more kernel sum whatever the number of times.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix, select_columns, to_dense
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.parts import Part
from kernmill.learner.terms import CentreSum, Constant, Term
from kernmill.stages.additive import Additive
from kernmill.stages.ids.effects import IdEffects

_LEAST_PART = 1e-6  # of weights that are about 1


@dataclass(frozen=True)
class Timeline:
    """The time, and the other features that only tell the time, at some moments of training."""

    features: Array  # the time is the first
    places: Array  # of those among the coordinates
    moments: Array  # their coordinates: moments × places, from the earliest to the last
    end: float  # the last time
    span: float  # from the first time to the last; negative for a feature that counts down

    def horizons(self, X: Matrix) -> Array:
        """How far each row lies beyond the end, in spans. It is 0 for an earlier row, and for one with no time."""
        times = to_dense(select_columns(X, self.features[:1]))[:, 0].astype(np.float64)
        return np.fmax((times - self.end) / self.span, 0)

    def at_end(self, Z: Array, is_moved: Array | slice = slice(None)) -> Array:
        """A copy of the coordinates, with those rows at the last moment."""
        Z = Z.copy()
        for place, value in zip(self.places, self.moments[-1], strict=True):
            Z[is_moved, place] = value
        return Z

    def combined(self, terms: Iterable[Term], weights: Array) -> list[Term]:
        """Terms with an output for each row of `weights`, which sums to 0, and each former one: Σₜ weights·f(x, t)."""
        return [own for term in terms for own in _combined(term, self, weights)]


@singledispatch
def _combined(term: Term, timeline: Timeline, weights: Array) -> list[Term]:
    """Σₜ weights·term(x, t), where each row of the weights sums to 0.

    So a constant gives nothing. Nor do cells, each of which knows only its own stretch of time.
    """
    return []


@_combined.register
def _of_centres(term: CentreSum, timeline: Timeline, weights: Array) -> list[Term]:
    kernel, places, coefficients = term.kernel, timeline.places, term.coefficients
    w, v, a = kernel.weights[:, places]
    of_time = LearnedKernel(w, v, a, 1.0, len(places))
    centres = np.ascontiguousarray(to_dense(term.shard.X)[:, places])
    joint, whole = (
        operator.values(own, centres, timeline.moments) @ weights.T for own in (of_time.joint_part(), of_time)
    )
    is_other = ~np.isin(np.arange(len(kernel.linear_weights)), places)
    w, v, a = kernel.joint_part().weights * is_other
    of_others = LearnedKernel(w, v, a, kernel.scale, kernel.numbers)
    combined = (joint[:, :, None] * coefficients[:, None]).reshape(len(centres), -1)
    return [
        CentreSum(of_others, replace(term.shard, coefficients=combined)),
        Constant(((whole - joint).T @ coefficients).ravel()),
    ]


@_combined.register
def _of_additive(term: Additive, timeline: Timeline, weights: Array) -> list[Term]:
    Z = np.zeros((len(timeline.moments), len(term.hats.starts) - 1), np.float32)
    Z[:, timeline.places] = timeline.moments
    return [Constant((weights @ term.values(Z)).ravel())]


@_combined.register
def _of_id_effects(term: IdEffects, timeline: Timeline, weights: Array) -> list[Term]:
    regressors = term.regressors
    if not np.isin(regressors.places, timeline.places).any():
        return []
    Z = np.zeros((len(timeline.moments), max(regressors.places.max(), timeline.places.max()) + 1), np.float32)
    Z[:, timeline.places] = timeline.moments
    levels = (weights @ regressors.values(Z)).astype(np.float32) @ term.effects
    return [IdEffects(term.place, regressors.only(np.arange(0)), levels.reshape(len(levels), 1, -1))]


@dataclass(frozen=True)
class Forecast:
    """What it holds for some horizons is interpolated between them, and stays as it is beyond the last."""

    timeline: Timeline
    horizons: Array  # ascending from 0, where nothing changes
    weights: Array  # the other horizons × moments
    noise_factors: Array  # on the size of an error, for each horizon

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """The change at any horizon is a mix of a few parts: horizons × parts, times parts × moments."""
        differences = np.pad(self.weights - np.eye(self.weights.shape[1])[-1], ((1, 0), (0, 0)))
        left, sizes, parts = np.linalg.svd(differences, full_matrices=False)
        count = max(np.count_nonzero(sizes > _LEAST_PART), 1)
        return (left * sizes)[:, :count], parts[:count]

    @property
    def shares(self) -> Array:
        """horizons × parts."""
        return self._factors[0]

    def changes(self, terms: Iterable[Term]) -> list[Term]:
        """With an output for each part and each former one."""
        return self.timeline.combined(terms, self._factors[1])

    def interpolated(self, changes: Array, horizons: Array) -> Array:
        """From the values of those terms, the change of each row's sums at its own horizon."""
        shares = np.array([np.interp(horizons, self.horizons, of_part) for of_part in self.shares.T])
        return np.asarray(np.einsum("pr,rpo->ro", shares, changes.reshape(len(horizons), len(shares), -1)))

    def noise_factors_at(self, horizons: Array) -> Array:
        return np.asarray(np.interp(horizons, self.horizons, self.noise_factors))

    @property
    def farthest_time(self) -> float:
        """Up to which a trend is continued."""
        return float(self.timeline.end + self.timeline.span * self.horizons[-1])

    def to_part(self) -> Part:
        line = self.timeline
        arrays = {"features": line.features, "places": line.places, "moments": line.moments.ravel()}
        arrays |= {"horizons": self.horizons, "weights": self.weights.ravel(), "noise_factors": self.noise_factors}
        return Part("forecast", {"end": line.end, "span": line.span}, arrays)

    @staticmethod
    def from_part(part: Part) -> Forecast:
        arrays = part.arrays
        moments = arrays["moments"].reshape(-1, len(arrays["places"]))
        timeline = Timeline(arrays["features"], arrays["places"], moments, **part.settings)
        return Forecast(
            timeline, arrays["horizons"], arrays["weights"].reshape(-1, len(moments)), arrays["noise_factors"]
        )
