"""From a row's features to the coordinates that the kernel compares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array
from kernmill.core.threads import parallel_map, spans
from kernmill.data.matrix import Matrix, select_columns, to_dense
from kernmill.gp.projection import Projection, squashed
from kernmill.learner.parts import Part
from kernmill.stages.additive import locate

_DIRECTION_KNOTS = 17
_NEAREST_KNOTS = 2e-3
_TASK_ROWS = 4096
_PREFIX = "projection_"


@dataclass(frozen=True)
class Coordinates:
    """In order: a warp of each number, a flag for each that had gaps, the directions, and the categories' codes.

    A warp is the piecewise linear function through a number's knots and heights. A direction is
    sigmoid(squashed((x − centres) / units) · mixing + shifts), over the `mixed` numbers. A gap counts as the median.
    """

    features: Array  # that are numbers, ascending, as are the next two
    flagged: Array
    categories: Array
    medians: Array
    knot_starts: Array
    knots: Array
    heights: Array  # from 0 to 1
    mixed: Array  # positions among the numbers
    centres: Array
    units: Array
    mixing: Array  # mixed × directions, flat
    shifts: Array
    projection: Projection | None = None  # of wide data, whose result the features above are positions in

    @property
    def number_count(self) -> int:
        """Of the coordinates that lie in [0, 1]."""
        return len(self.features) + len(self.flagged) + len(self.shifts)

    @property
    def count(self) -> int:
        return self.number_count + len(self.categories)

    @cached_property
    def warps(self) -> list[tuple[Array, Array]]:
        """Each number's knots and heights."""
        borders = self.knot_starts[1:-1]
        return list(zip(np.split(self.knots, borders), np.split(self.heights, borders), strict=True))[
            : len(self.features)
        ]

    @cached_property
    def _rises(self) -> Array:
        return np.diff(self.heights)

    def numbers_of(self, X: Matrix) -> Array:
        numbers = to_dense(select_columns(X, self.features)).astype(np.float64)
        return np.where(np.isnan(numbers), self.medians, numbers)

    def mixed_values(self, numbers: Array) -> Array:
        return squashed((numbers[:, self.mixed] - self.centres) / self.units)

    def apply(self, X: Matrix) -> Array:
        if X.shape[0] > _TASK_ROWS:
            return np.concatenate(list(parallel_map(lambda span: self.apply(X[span]), spans(X.shape[0], _TASK_ROWS))))
        X = self.projection.apply(X) if self.projection else X
        numbers = self.numbers_of(X)
        below, shares = locate(numbers, self.knot_starts, self.knots)
        warped = self.heights.take(below) + shares * self._rises.take(below)
        flags = np.isnan(to_dense(select_columns(X, self.flagged)))
        mixing = self.mixing.reshape(len(self.mixed), len(self.shifts))
        directions = expit(self.mixed_values(numbers) @ mixing + self.shifts)
        codes = to_dense(select_columns(X, self.categories))
        return np.ascontiguousarray(np.hstack([warped, flags, directions, codes], dtype=np.float32))

    def number_knots(self, further: Mapping[int, Array]) -> list[Array]:
        """For each coordinate in [0, 1], where an effect of its own may bend: at its warp's knots, and any further."""
        result = []
        for place, (_, heights) in enumerate(self.warps):
            heights = np.union1d(heights, further[place]) if place in further else heights
            inner = heights[(heights > _NEAREST_KNOTS) & (heights < 1 - _NEAREST_KNOTS)]
            is_apart = np.diff(inner // _NEAREST_KNOTS, prepend=-2) > 0
            result.append(np.concatenate([[0], inner[is_apart], [1]]))
        result += [np.array([0.0, 1.0])] * len(self.flagged)
        return result + [np.linspace(0, 1, _DIRECTION_KNOTS)] * len(self.shifts)

    def to_part(self) -> Part:
        arrays = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "projection"}
        of_projection = vars(self.projection) if self.projection else {}
        return Part("coordinates", arrays=arrays | {_PREFIX + name: own for name, own in of_projection.items()})

    @staticmethod
    def from_part(part: Part) -> Coordinates:
        arrays = dict(part.arrays)
        own = {name.removeprefix(_PREFIX): arrays.pop(name) for name in part.arrays if name.startswith(_PREFIX)}
        return Coordinates(**arrays, projection=Projection(**own) if own else None)
