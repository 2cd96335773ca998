"""What a model says of a batch of rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block


@dataclass(frozen=True)
class Predictions:
    """`chosen` is a label's position for each row, or for label sets a rows × labels mask.

    `scores` is rows × labels, or one value a row for two classes. `ranking` orders each row's labels as the
    scores do, and still does so where those underflow. For numbers, `chosen` and `scores` are the predicted ones.
    """

    chosen: Array
    scores: Array
    ranking: Array
    probabilities: Array | None = None
    evidence: Array | None = None  # what a calibration is fitted on, from a model that is waiting for one
    spreads: Array | None = None  # of numbers: the usual size of each row's error
    exposures: Array | None = None  # by which their rates have been multiplied
    bounds: Array | None = None  # rows × 2, if an interval is asked for

    def score_of(self, target: int) -> Array:
        """For two classes: positive where it favours the one at this position."""
        return self.scores if target == 1 else 0.0 - self.scores

    def take(self, rows: Array) -> Predictions:
        return Predictions(**{name: values[rows] for name, values in self._present().items()})

    def _present(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if values is not None}

    @staticmethod
    def concatenate(parts: list[Predictions]) -> Predictions:
        if len(parts) == 1:
            return parts[0]
        names = parts[0]._present()
        return Predictions(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})


Scored = tuple[Block, Predictions]


def top_labels(scores: Array, counts: Array) -> Array:
    """Each row's `counts` best labels. A tie goes to the smaller label."""
    cut = np.sort(scores, axis=1)[np.arange(len(scores)), -counts.clip(1, scores.shape[1]), None]
    above, level = scores > cut, scores == cut
    return (above | (level & (level.cumsum(axis=1) <= (counts - above.sum(axis=1))[:, None]))) & (counts > 0)[:, None]


def best_labels(ranking: Array, count: int) -> Array:
    """Each row's best label positions, best first; a tie goes to the smaller label."""
    count = min(count, ranking.shape[1])
    _, positions = np.nonzero(top_labels(ranking, np.full(len(ranking), count)))
    best = positions.reshape(-1, count)  # in label order, which the stable sort keeps among ties
    best_first = np.argsort(-np.take_along_axis(ranking, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, best_first, axis=1)
