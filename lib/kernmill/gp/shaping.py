"""The coordinates of the learning sample, as a function of what is learned: the warps and the directions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array
from kernmill.gp.coordinates import Coordinates
from kernmill.stages.additive import locate

MOST_DIRECTIONS = 16
NATS_PER_WEIGHT = 80  # of the labels' information, for each number in a direction
_WHITENING_FLOOR = 0.05


class Shaping:
    """`stretches` are the logarithms of factors on the rises between knots. `mixing` is of whitened numbers."""

    def __init__(self, first: Coordinates, X: Array, truth: Array, nats: float, random: np.random.Generator) -> None:
        numbers = first.numbers_of(X)
        knot_counts = np.diff(first.knot_starts)
        mixed = np.flatnonzero(knot_counts > 2)
        self.directions = (
            int(min(MOST_DIRECTIONS, len(mixed), nats / NATS_PER_WEIGHT / len(mixed))) if len(mixed) > 1 else 0
        )
        mixed = mixed if self.directions else mixed[:0]
        units = numbers[:, mixed].std(axis=0).clip(min=1e-300)
        self._first = first = replace(first, mixed=mixed, centres=numbers[:, mixed].mean(axis=0), units=units)

        # Rises are held as numbers × the most rises of any, with zeros after a number's own.
        self._is_knot = np.arange(knot_counts.max(initial=2)) < knot_counts[:, None]
        heights = np.ones(self._is_knot.shape)
        heights[self._is_knot] = first.heights
        self._first_rises = np.diff(heights, axis=1).clip(min=0)
        below, shares = locate(numbers, first.knot_starts, first.knots)
        first_places = np.arange(len(knot_counts)) * self._first_rises.shape[1]
        self._rise_of = (below - first.knot_starts[:-1] + first_places).astype(np.int32)
        self._fractions = shares.astype(np.float32)
        self._flags, self._codes = np.isnan(X[:, first.flagged]), X[:, first.categories].astype(np.float32)
        values = first.mixed_values(numbers)
        self._mean = values.mean(axis=0)
        spreads, axes = np.linalg.eigh((values - self._mean).T @ (values - self._mean) / len(X))
        self._whitening = axes / np.sqrt(spreads + _WHITENING_FLOOR) @ axes.T
        self._whitened = (values - self._mean) @ self._whitening

        self.first_stretches = np.zeros_like(self._first_rises)
        self.first_mixing = self._first_mixing(truth, random)
        self.number_count = len(first.features) + len(first.flagged) + self.directions
        self.direction_places = slice(self.number_count - self.directions, self.number_count)

    def _first_mixing(self, truth: Array, random: np.random.Generator) -> Array:
        """Up to half are the best linear predictors of the truth, and the others are random."""
        if not self.directions:
            return np.empty((0, 0))
        axes = np.linalg.svd(self._whitened.T @ (truth - truth.mean(axis=0)), full_matrices=False)[0]
        linear = axes[:, : max(1, min(self.directions // 2, truth.shape[1] - 1))]
        others = random.normal(size=(len(axes), self.directions - linear.shape[1]))
        return np.linalg.qr(np.hstack([linear, others]))[0]

    def _rises(self, stretches: Array) -> Array:
        rises = self._first_rises * np.exp(stretches)
        return rises / rises.sum(axis=1, keepdims=True)

    def coordinates(self, stretches: Array, mixing: Array, rows: Array) -> Array:
        rises, places = self._rises(stretches), self._rise_of[rows]
        warped = (rises.cumsum(axis=1) - rises).take(places) + self._fractions[rows] * rises.take(places)
        parts = [warped, self._flags[rows], expit(self._whitened[rows] @ mixing), self._codes[rows]]
        return np.ascontiguousarray(np.hstack(parts, dtype=np.float32))

    def gradients(self, stretches: Array, rows: Array, coordinates: Array, slopes: Array) -> tuple[Array, Array]:
        """By the stretches and by the mixing, from the `slopes` by the rows' coordinates."""
        rises, places = self._rises(stretches), self._rise_of[rows].ravel()
        of_warps = slopes[:, : len(rises)]
        within = np.bincount(places, of_warps.ravel(), rises.size).reshape(rises.shape)
        partly = np.bincount(places, (of_warps * self._fractions[rows]).ravel(), rises.size).reshape(rises.shape)
        # A rise lifts the rows beyond it wholly, and those within it by their fraction.
        by_rise = within.sum(axis=1, keepdims=True) - within.cumsum(axis=1) + partly
        by_stretch = rises * (by_rise - (by_rise * rises).sum(axis=1, keepdims=True))

        directions = coordinates[:, self.direction_places]
        return by_stretch, self._whitened[rows].T @ (slopes[:, self.direction_places] * directions * (1 - directions))

    def finished(self, stretches: Array, mixing: Array) -> Coordinates:
        """For any rows."""
        heights = np.pad(self._rises(stretches).cumsum(axis=1), ((0, 0), (1, 0)))[self._is_knot].clip(max=1)
        mixing = self._whitening @ mixing
        return replace(self._first, heights=heights, mixing=mixing.ravel(), shifts=-self._mean @ mixing)
