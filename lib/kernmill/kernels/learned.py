"""k(x, z) = s · exp(−Σ δⱼ·(wⱼ + vⱼ·δⱼ)) + Σ aⱼ·(1 − δⱼ), with δⱼ = min(|xⱼ − zⱼ|, 1).

The first term is the joint part, and the second the additive part.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernmill.core.arrays import Array

_STORED_NAMES = {"linear_weights": "rough", "squared_weights": "smooth", "additive_weights": "alone"}


@dataclass(frozen=True)
class LearnedKernel:
    linear_weights: Array  # w
    squared_weights: Array  # v
    additive_weights: Array  # a
    scale: float  # s
    numbers: int  # how many coordinates come before the categories

    is_radial = False

    @property
    def diagonal(self) -> float:
        return self.scale + float(self.additive_weights.sum())

    @property
    def weights(self) -> Array:
        """w, v and a, as rows."""
        return np.array([self.linear_weights, self.squared_weights, self.additive_weights])

    def times(self, factor: float) -> LearnedKernel:
        return replace(self, additive_weights=self.additive_weights * factor, scale=self.scale * factor)

    def joint_part(self) -> LearnedKernel:
        return replace(self, additive_weights=np.zeros_like(self.additive_weights))

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its settings and its arrays, by their names in the model format."""
        arrays = {stored: getattr(self, name) for name, stored in _STORED_NAMES.items()}
        return {"scale": self.scale, "numbers": self.numbers}, arrays

    @staticmethod
    def restored(settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> LearnedKernel:
        weights = {name: arrays[stored] for name, stored in _STORED_NAMES.items()}
        return LearnedKernel(**weights, scale=settings["scale"], numbers=settings["numbers"])
