"""Which rows further fits leave out, so that probabilities and thresholds come from rows that were not fitted."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import uniform
from kernmill.data.blocks import Block
from kernmill.learner.splitter import Splitter, sides

_FOLDS = 5
_LATER_STRETCHES = 3  # each has a base rate of its own, so one would mislead
_ALL_FOLDS_BELOW = 5000  # rows
_MOST_ROWS, _MOST_SCORES = 20_000, 2_000_000  # what the driver gathers: of each of two classes, or else in all
_FEWEST_ROWS = 200
_ENOUGH_RARE, _PLENTY_RARE = 200, 2000  # held rows of the rarer of two classes


@dataclass(frozen=True)
class Holdout:
    """Each fold measures `share` of the rows: five folds of small data, one of large, and by time the latest three."""

    folds: int
    share: float
    by_time: bool
    rows: int
    labels: int
    two_counts: Array | None  # the rows of each class, if there are two
    seed: int

    @staticmethod
    def plan(rows: int, labels: int, class_counts: Array | None, splitter: Splitter, seed: int) -> Holdout:
        """Label sets have no `class_counts`."""
        two_counts = class_counts if labels == 2 else None
        if splitter.kind == "time":
            return Holdout(_LATER_STRETCHES, 1 / _FOLDS, True, rows, labels, two_counts, seed)
        wanted = _wanted_rows(labels)
        share = min(1 / _FOLDS, wanted / rows) if splitter.is_random else 1 / _FOLDS
        folds = min(_FOLDS, max(1, int(wanted / (share * rows)))) if rows < _ALL_FOLDS_BELOW else 1
        if two_counts is not None:
            rare = max(two_counts.min(), 1)
            share = min(1 / _FOLDS, max(share, _PLENTY_RARE / rare))
            folds = min(_FOLDS, max(folds, math.ceil(_ENOUGH_RARE / (share * rare))))
        return Holdout(folds, share, False, rows, labels, two_counts, seed)

    def without_fitting(self) -> Holdout:
        """For rows that no fit needs: one fold of them all."""
        return replace(self, folds=1, share=1, by_time=False)

    def sides(self, block: Block, fold: int) -> tuple[Array, Array]:
        start = round(1 - (fold + 1) * self.share if self.by_time else fold * self.share, 12)
        return sides(block, start, round(start + self.share, 12), self.by_time)

    def is_fitted(self, block: Block, fold: int) -> Array:
        return self.sides(block, fold)[0]

    def measured(self, block: Block, fold: int) -> Block:
        """The labels are coded. Where the driver takes only some of a fold's rows, they weigh for all."""
        held, held_share = block.take(self.sides(block, fold)[1]), self.share * self.folds
        if self.two_counts is None:
            shares = np.full(len(held), min(1, _wanted_rows(self.labels) / (held_share * self.rows)))
        else:
            shares = np.minimum(1, _MOST_ROWS / np.maximum(held_share * self.two_counts, 1))[held.labels.codes]
        return replace(held, weights=held.row_weights / shares).take(uniform(held.rows, self.seed, "measured") < shares)


def _wanted_rows(labels: int) -> float:
    return float(np.clip(_MOST_SCORES / labels, _FEWEST_ROWS, _MOST_ROWS))
