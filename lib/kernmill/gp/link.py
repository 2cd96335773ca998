"""From a model's sums to calibrated logits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.gp.matrix_scaling import fit_matrix, scaled
from kernmill.learner.parts import Part
from kernmill.learner.terms import Link
from kernmill.metrics.calibration import fit_logits
from kernmill.stages.losses import loss_for
from kernmill.targets.base import Target

SOFTNESSES = (0.02, 0.2)
_BIAS_PRIOR, _SLOPE_PRIOR, _TEMPERATURE_PRIOR = 2.0, 0.1, 10.0  # inverse variances
_LEAST_SLOPE = 0.02
MOST_SMOOTHING = 0.05


def _soft_positive(values: Array, softness: float) -> Array:
    """max(values, 0), with its corner rounded."""
    return (values + np.sqrt(values**2 + softness**2)) / 2


def soft_chances(sums: Array, softness: float) -> Array:
    """Least-squares estimates of chances, brought into (0, 1) in the same order."""
    sums = sums.astype(np.float64)
    yes, no = _soft_positive(sums, softness), _soft_positive(1 - sums, softness)
    return yes / (yes + no)


def _evidence(sums: Array, target: Target, softnesses: tuple[float, ...]) -> Array:
    """rows × outputs × slopes."""
    return np.stack([sums, *(target.logits_of(soft_chances(sums, own)) for own in softnesses)], axis=2)


def _less_sure(logits: Array, target: Target, noise_factors: Array) -> Array:
    """A logit is a sum over the size of its noise.

    Among many classes, most confusions stay impossible at any time, so that would cost every row. There, a small share
    of the probability is spread evenly (label smoothing), which bounds both its cost and that of a surprise.
    """
    if not target.is_softmax:
        return np.asarray(logits / noise_factors)
    share = (MOST_SMOOTHING * (1 - noise_factors**-2)).clip(min=1e-300)
    return np.asarray(np.log((1 - share) * target.chances(logits) + share / target.outputs))


@dataclass(frozen=True)
class SoftLink(Link):
    """logits = slopes[0] · sums + Σ slopes[i] · logits_of(soft_chances(sums, softnesses[i − 1])) + biases.

    Noisy labels need the logarithm, as least squares then gives the chances themselves. Sure ones need the first term.
    """

    softnesses: tuple[float, ...]  # none where the sums are logits already
    slopes: Array
    biases: Array
    class_weights: Array  # they move the calibrated logits
    factor: float = 1.0  # on them all; later rows may have shown them to be too sure
    matrix: Array | None = None  # of the scaling that follows, among many classes
    noise_factors: Array | None = None  # of the rows at hand, if some are forecasts

    def with_noise(self, factors: Array) -> Self:
        return replace(self, noise_factors=factors[:, None])

    def predictions(self, sums: Array, target: Target, Z: Matrix | None = None) -> Predictions:
        logits = self._unscaled(sums, target)
        return self._predictions_at(logits if self.matrix is None else scaled(logits, self.matrix), target)

    def with_matrix(self, sums: Array, truth: Array, weights: Array, target: Target) -> tuple[Self, Predictions]:
        """From the rows that `fit` had. It also gives their predictions, each by a matrix of other rows."""
        matrix, logits = fit_matrix(self._unscaled(sums, target), truth, weights)
        return replace(self, matrix=matrix), self._predictions_at(logits, target)

    def _unscaled(self, sums: Array, target: Target) -> Array:
        return np.asarray(_evidence(sums, target, self.softnesses) @ self.slopes + self.biases)

    def _predictions_at(self, logits: Array, target: Target) -> Predictions:
        if self.noise_factors is not None:
            logits = _less_sure(logits, target, self.noise_factors)
        return target.predictions(self.factor * logits + target.weight_logits(self.class_weights), self.class_weights)

    @staticmethod
    def fit(sums: Array, truth: Array, weights: Array, target: Target, class_weights: Array) -> tuple[SoftLink, float]:
        """On sums that were predicted without their own rows. It also gives the mean loss."""
        are_logits = loss_for(target).gives_logits
        softnesses = () if are_logits else SOFTNESSES
        evidence, rows = _evidence(sums, target, softnesses), float(weights.sum())
        count, shares = evidence.shape[2], weights / weights.sum()
        truth = truth + (shares @ truth - truth) / (rows + 1)  # one more row might have been wrong
        slopes, biases, loss = fit_logits(
            evidence.reshape(-1, count),
            truth,
            shares,
            np.array([1.0] if are_logits else [0, 0.5, 0.5]),
            is_softmax=target.is_softmax,
            with_intercepts=True,
            least_slopes=np.append(np.zeros(count - 1), _LEAST_SLOPE),
            precisions=(_SLOPE_PRIOR / rows, _BIAS_PRIOR / rows),
            tolerances=(1e-8, 1e-5),
            most_steps=100,
        )
        return SoftLink(softnesses, slopes, biases, class_weights), loss

    @staticmethod
    def of_temperature(
        logits: Array, truth: Array, weights: Array, target: Target, class_weights: Array
    ) -> tuple[SoftLink, float]:
        """The one best factor on logits that were predicted for other rows, and the mean loss."""
        factors, biases, loss = fit_logits(
            logits.reshape(-1, 1),
            truth.astype(np.float64),
            weights / weights.sum(),
            np.ones(1),
            is_softmax=target.is_softmax,
            least_slopes=_LEAST_SLOPE,
            precisions=(_TEMPERATURE_PRIOR / weights.sum(), 0.0),
        )
        return SoftLink((), factors, biases, class_weights), loss

    def to_parts(self) -> dict[str, Part]:
        arrays = {"slopes": self.slopes, "biases": self.biases, "class_weights": self.class_weights}
        arrays |= {} if self.matrix is None else {"matrix": self.matrix.ravel()}
        return {"link": Part("soft_link", {"softnesses": list(self.softnesses), "factor": self.factor}, arrays)}

    @classmethod
    def from_parts(cls, parts: dict[str, Part]) -> Self:
        settings, arrays = parts["link"].settings, dict(parts["link"].arrays)
        if "matrix" in arrays:
            arrays["matrix"] = arrays["matrix"].reshape(-1, len(arrays["biases"]))
        return cls(tuple(settings["softnesses"]), **arrays, factor=settings.get("factor", 1.0))
