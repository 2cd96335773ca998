"""From a model's sums to numbers, and to intervals around them.

The intervals are conformal (Lei et al. 2018): errors on rows that were not fitted are divided by each row's spread,
and the quantiles of those ratios say how many spreads an interval must reach.
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.data.summary import effective_count, weighted_quantile
from kernmill.learner.held_out import HeldOut
from kernmill.learner.parts import Json, Part
from kernmill.learner.problem import Problem
from kernmill.learner.terms import CentreSum, Link
from kernmill.targets.base import Target
from kernmill.targets.decision import Interval
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import Numbers, predicted_numbers

_KNOT_SHARES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_MOST_RATIOS = 1999
_PENALTIES = (1e9, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0)
_SPREAD_ROUNDS, _LEAST_SLOPE = 4, 0.5
_SMALL_ERROR = 0.3  # of the spread; it keeps the logarithm of an error of 0 finite


@dataclass(frozen=True)
class NumberLink(Link):
    """rate = slope · scale.undo(sum) + bias, and spread = exp(interp(sum; knots, heights) + the row's own term).

    With an exposure, the number is the rate times that, and the spread grows as its square root.
    """

    scale: LabelScale
    least: float | None  # 0 where no training label was negative
    slope: float = 1.0
    bias: float = 0.0
    shift: float = 0.0  # in spreads, from the mean to the median; like the bias, only models of format 3 have one
    knots: Array = field(default_factory=lambda: np.zeros(1))
    heights: Array = field(default_factory=lambda: np.zeros(1))
    ratios: Array = field(default_factory=lambda: np.zeros(1))  # of errors to spreads: their quantiles at i / (n + 1)
    spread: CentreSum | None = None  # the row's own term
    zero_limits: Array = field(default_factory=lambda: np.zeros(0))  # of predictions, ascending
    zero_shares: Array = field(default_factory=lambda: np.zeros(0))  # of the labels that are 0 up to each; they fall
    noise_factors: Array | float = 1.0  # on the spreads of the rows at hand
    exposures: Array | None = None  # of those

    @property
    def has_probabilities(self) -> bool:
        return False

    @staticmethod
    def starting(problem: Problem, target: Target) -> NumberLink:
        assert isinstance(target, Numbers) and problem.summary.numbers
        return NumberLink(target.scale, 0.0 if problem.summary.numbers.least >= 0 else None)

    def numbers(self, sums: Array, spreads: Array | float = 0.0) -> Array:
        numbers = self.slope * self.scale.undo(sums) + self.bias + self.shift * spreads
        numbers = numbers if self.least is None else np.maximum(numbers, self.least)
        return numbers if self.exposures is None else numbers * self.exposures

    def limited(self, sums: Array) -> Array:
        return sums if self.scale.largest_sum is None else np.minimum(sums, self.scale.largest_sum)

    def with_exposures(self, exposures: Array | None) -> Self:
        return self if exposures is self.exposures else replace(self, exposures=exposures)

    @property
    def _spread_factors(self) -> Array | float:
        return self.noise_factors if self.exposures is None else self.noise_factors * np.sqrt(self.exposures)

    def with_noise(self, factors: Array) -> Self:
        return replace(self, noise_factors=factors)

    def predictions(self, sums: Array, target: Target, Z: Matrix) -> Predictions:
        return self.predictions_at(sums[:, 0], self.spread.values(Z)[:, 0] if self.spread else 0.0)

    def predictions_at(self, sums: Array, own_terms: Array | float = 0.0) -> Predictions:
        spreads = np.exp(np.interp(sums, self.knots, self.heights) + own_terms) * self._spread_factors
        return predicted_numbers(self.numbers(sums, spreads), spreads, self.exposures)

    def interval_holding(self, share: float) -> Interval:
        if share > (most := 1 - 2 / (len(self.ratios) + 1)):
            raise InputError(
                f"too few rows were measured for an interval of {share:g}. "
                f"Ask for at most {math.floor(1000 * most) / 1000:g}, or train on more rows."
            )
        below, above = self._ratios_at([(1 - share) / 2, (1 + share) / 2])
        # Rows with the label 0 have nearly one ratio, so a bound that cut through them would hold or miss them all.
        limits = self.zero_limits[self.zero_shares > (1 - share) / 2].tolist()
        return Interval(share, min(below, 0.0), max(above, 0.0), self.least, max(limits, default=None))

    def _ratios_at(self, shares: list[float]) -> list[float]:
        return list(np.interp(shares, _levels(len(self.ratios)), self.ratios).tolist())

    # Fitting. Each step takes predictions for rows that were not fitted.

    def at_quantile(self, sums: Array, labels: Labels, weights: Array, quantile: float | None) -> NumberLink:
        """Shifted so that this share of the labels lies below it. A fit's rounded loss only comes near that."""
        if quantile is None:
            return self
        scale = self.scale
        shift = weighted_quantile(scale.apply(labels.rates) - sums, labels.exposed(weights), quantile)
        return replace(self, scale=replace(scale, centre=scale.centre + scale.unit * shift))

    def with_spreads(self, sums: Array, errors: Array, weights: Array) -> tuple[NumberLink, Array]:
        """Also what is left of each error's logarithm, for a term of the row's own."""
        sizes, knots = (
            np.abs(errors) / self._spread_factors + 1e-9 * self.scale.size,
            np.unique(np.quantile(sums, _KNOT_SHARES)),
        )
        hats = np.column_stack([np.interp(sums, knots, unit) for unit in np.eye(len(knots))])
        level, heights = np.log(np.average(sizes, weights=weights)), np.zeros(len(knots))

        def unexplained() -> Array:
            """Newton's step on the logarithm of each row's spread."""
            ratios = sizes / np.exp(level + hats @ heights)
            logarithms, slope = (
                np.log(ratios + _SMALL_ERROR),
                np.average(ratios / (ratios + _SMALL_ERROR), weights=weights),
            )
            return (logarithms - np.average(logarithms, weights=weights)) / max(slope, _LEAST_SLOPE)

        for _ in range(_SPREAD_ROUNDS):
            heights = ridge(hats, hats @ heights + unexplained(), weights)[0]
            level = np.log(np.average(sizes / np.exp(hats @ heights), weights=weights))
        return replace(self, knots=knots, heights=level + heights), unexplained()

    def measured_on(self, held: HeldOut) -> NumberLink:
        assert held.predictions.spreads is not None
        ratios = held.errors / held.predictions.spreads
        order = np.argsort(ratios)
        weights = held.rows.row_weights[order]
        weights = weights.clip(max=weights.mean() * len(weights) ** 0.25)  # so that no one row sets a quantile
        worth = round(effective_count(weights))
        shares = weights.cumsum() / weights.sum() * worth / (worth + 1)
        return replace(
            self._with_zeros_of(held), ratios=np.interp(_levels(min(worth, _MOST_RATIOS)), shares, ratios[order])
        )

    def _with_zeros_of(self, held: HeldOut) -> NumberLink:
        order = np.argsort(held.predictions.chosen)
        is_zero = held.rows.labels.row_numbers[order] == 0
        if self.least is None or not is_zero.any():
            return self
        from scipy.optimize import isotonic_regression

        found = isotonic_regression(is_zero, weights=held.rows.row_weights[order], increasing=False)
        limits = np.append(held.predictions.chosen[order[found.blocks[1:-1]]], np.finfo(np.float64).max)
        return replace(self, zero_limits=limits, zero_shares=found.x[found.blocks[:-1]])

    def revised_on(self, held: HeldOut) -> NumberLink:
        """By rows of a few stretches of time, which may have been calm: they widen it fully, and narrow it by half."""
        found = self.measured_on(held).ratios
        own = np.array(self._ratios_at(_levels(len(found)).tolist()))
        return replace(self, ratios=np.sort(np.where(np.abs(found) > np.abs(own), found, (found + own) / 2)))

    def to_parts(self) -> dict[str, Part]:
        settings = {"least": self.least, "slope": self.slope, "bias": self.bias, "shift": self.shift}
        arrays = {"knots": self.knots, "heights": self.heights, "ratios": self.ratios}
        arrays |= {"zero_limits": self.zero_limits, "zero_shares": self.zero_shares}
        parts = {"spread": self.spread.to_part()} if self.spread else {}
        return parts | {"link": Part("number_link", settings | {"scale": asdict(self.scale)}, arrays)}

    @classmethod
    def from_parts(cls, parts: dict[str, Part]) -> Self:
        link = parts["link"]
        fields: Json = link.settings | link.arrays | {"scale": LabelScale(**link.settings["scale"])}
        return cls(**fields, spread=CentreSum.from_part(parts["spread"]) if "spread" in parts else None)


def _levels(count: int) -> Array:
    return np.arange(1, count + 1) / (count + 1)


def ridge(features: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """Its coefficients and each row's value without that row, under the penalty for which those are best."""
    weights = weights / weights.mean()
    sizes, axes = np.linalg.eigh((features.T * weights) @ features)
    rotated = features @ axes
    pulls, squares, fits = (weights * values) @ rotated, rotated**2, []
    for penalty in _PENALTIES:
        inverses = 1 / (sizes.clip(min=0) + penalty)
        left_out = values - (values - rotated @ (pulls * inverses)) / (1 - weights * (squares @ inverses))
        fits.append((axes @ (pulls * inverses), left_out))
    return min(fits, key=lambda fit: float(weights @ (values - fit[1]) ** 2))
