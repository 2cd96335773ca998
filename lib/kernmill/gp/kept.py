"""What a `gp` model keeps for a later fit to start from: all that took trials or learning to find."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.gp.cells import CellDesign
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.learning import Learned
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.options import GpParams
from kernmill.learner.parts import Part
from kernmill.learner.problem import Problem

_BEYOND_SHARE = 0.005  # of the rows; a few lie beyond any sample's range
_NEW_KNOTS = 32  # over the length of the earlier range


@dataclass(frozen=True)
class KeptCells:
    design: CellDesign
    stand_alone: bool
    rows: int  # that they were designed for


@dataclass(frozen=True)
class Kept:
    learned: Learned
    cells: KeptCells | None

    @staticmethod
    def for_start(problem: Problem, params: GpParams) -> Kept | None:
        """None unless the earlier model has a kernel for these labels, features and constraints."""
        start = problem.task.start
        if start is None or start.learned is None or start.vocabulary.labels != problem.vocabulary.labels:
            return None
        if set(start.params.get("monotone") or ()) != set(params.monotone or ()):
            return None
        coordinates, clock = start.space, problem.task.clock.features
        inputs = coordinates.projection.kept if coordinates.projection else np.arange(problem.summary.width)
        mixed = coordinates.features[coordinates.mixed]
        is_time_apart = np.isin(clock, np.delete(inputs, mixed[mixed < len(inputs)])).all()
        is_alike = start.features == problem.summary.width and is_time_apart
        return Kept.from_part(start.learned, replace(coordinates, projection=None)) if is_alike else None

    def for_rows(self, X: Array, clock: list[int]) -> Kept | None:
        """With warps that reach over a sample's numbers. None if a feature that the kernel lacks has begun to vary."""
        old, gaps = self.learned.coordinates, np.isnan(X)
        varies = np.fmax.reduce(X) > np.fmin.reduce(X)
        if np.delete(varies, np.append(old.features, old.categories)).any():
            return None
        if np.delete(gaps.mean(axis=0), old.flagged).max(initial=0) > _BEYOND_SHARE:
            return None
        warps, lengths = list(old.warps), np.ones(old.count)
        for place, (feature, (knots, heights)) in enumerate(zip(old.features, warps, strict=True)):
            values = X[~gaps[:, feature], feature]
            if (values != values.clip(knots[0], knots[-1])).sum() > (feature not in clock) * _BEYOND_SHARE * len(X):
                knots, heights = _extended(
                    knots, heights, *np.quantile(values, [0, 1] if feature in clock else [0.002, 0.998])
                )
                lengths[place] = np.ptp(heights)
                warps[place] = knots, (heights - heights[0]) / lengths[place]
        none = np.empty(0)
        coordinates = replace(
            old,
            knot_starts=offsets([len(knots) for knots, _ in warps]),
            knots=np.concatenate([none, *(knots for knots, _ in warps)]),
            heights=np.concatenate([none, *(heights for _, heights in warps)]),
        )
        learned = replace(self.learned, coordinates=coordinates, kernel=_for_shorter(self.learned.kernel, lengths))
        if clock and clock[0] in old.features:
            learned = _with_moving_level(learned, int(np.searchsorted(old.features, clock[0])))
        if (cells := self.cells) is not None:
            cells = replace(cells, design=replace(cells.design, kernel=_for_shorter(cells.design.kernel, lengths)))
        return Kept(learned, cells)

    def to_part(self) -> Part:
        learned, (settings, arrays) = self.learned, self.learned.kernel.stored()
        settings |= {"noise": learned.noise, "squared_error": learned.squared_error, "prior_scale": learned.prior_scale}
        if cells := self.cells:
            of_kernel, of_cells = cells.design.kernel.stored()
            design = {name: value for name, value in vars(cells.design).items() if name != "kernel"}
            settings["cells"] = {
                "kernel": of_kernel,
                "design": design,
                "stand_alone": cells.stand_alone,
                "rows": cells.rows,
            }
            arrays |= {f"cells_{name}": values for name, values in of_cells.items()}
        return Part("learned", settings, arrays)

    @staticmethod
    def from_part(part: Part, coordinates: Coordinates) -> Kept:
        settings, kernel, cells = part.settings, LearnedKernel.restored(part.settings, part.arrays), None
        if own := settings.get("cells"):
            arrays = {name.removeprefix("cells_"): values for name, values in part.arrays.items() if "cells_" in name}
            design = CellDesign(LearnedKernel.restored(own["kernel"], arrays), **own["design"])
            cells = KeptCells(design, own["stand_alone"], own["rows"])
        return Kept(
            Learned(coordinates, kernel, settings["noise"], settings["squared_error"], settings["prior_scale"]), cells
        )


def _extended(knots: Array, heights: Array, low: float, high: float) -> tuple[Array, Array]:
    """A warp that goes on at its mean slope."""
    length = knots[-1] - knots[0]

    def outward(distance: float) -> Array:
        steps = int(np.clip(np.ceil(_NEW_KNOTS * distance / length), 0, _NEW_KNOTS))
        return np.linspace(0, distance, steps + 1)[1:]

    below, above = -outward(knots[0] - low)[::-1], outward(high - knots[-1])
    new_knots = np.concatenate([knots[0] + below, knots, knots[-1] + above])
    new_heights = np.concatenate([below / length, heights, 1 + above / length])
    # Short steps, night after night, would pile up knots. So an end that was just added to is not kept.
    is_kept = np.append(True, np.diff(new_knots) > 0)
    if len(above) and len(knots) > 2 and knots[-1] - knots[-2] < length / _NEW_KNOTS / 2:
        is_kept[len(below) + len(knots) - 1] = False
    return new_knots[is_kept], new_heights[is_kept]


def _with_moving_level(learned: Learned, time: int) -> Learned:
    """A kernel of a steady past would take weeks to follow a shift. So the level may wander as far as a row's noise."""
    weights = learned.kernel.additive_weights.copy()
    weights[time] = max(weights[time], learned.noise)
    return replace(learned, kernel=replace(learned.kernel, additive_weights=weights))


def _for_shorter(kernel: LearnedKernel, lengths: Array) -> LearnedKernel:
    """The same kernel, for coordinates that have been divided by these lengths."""
    w, v, a = kernel.weights
    return LearnedKernel(w * lengths, v * lengths**2, a * lengths, kernel.scale, kernel.numbers)
