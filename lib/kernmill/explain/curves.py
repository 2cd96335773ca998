"""A column's own effect: the mean result when every row is given one value of it, less the mean over its values.

This is the partial dependence of Friedman (2001).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.data.columns.base import Column
from kernmill.data.labels import Label
from kernmill.explain.changes import UNSEEN, StandIns

_MOST_LABELS, _MOST_CATEGORIES = 5, 12


@dataclass(frozen=True)
class Curve:
    column: str
    values: list[str]  # as text; numbers ascend, and categories come commonest first
    is_ordered: Array  # a mask of the values that lie on a scale, which a category or a gap does not
    effects: dict[Label, Array]  # of the labels that the column moves most

    @staticmethod
    def of(column: Column, usual: StandIns, mean_gains: Array, labels: list[Label]) -> Curve:
        effects = mean_gains - usual.shares @ mean_gains
        is_gap = np.array([value is None for value in usual.values])
        if column.is_string:
            shown = np.argsort(-usual.shares, kind="stable")[:_MOST_CATEGORIES]
            texts = column.shown(
                pa.array(["(any other)" if own == UNSEEN else own for own in usual.values], pa.string())
            )
        else:
            shown, texts = np.arange(len(usual.values)), column.shown(np.array(usual.values, np.float64))
        values = ["(a gap)" if is_gap[place] else texts[place].as_py() for place in shown]
        moved = np.argsort(-(usual.shares @ np.abs(effects)), kind="stable")[:_MOST_LABELS]
        by_label = {labels[place]: effects[shown, place] for place in np.sort(moved)}
        return Curve(column.name, values, ~is_gap[shown] & (not column.is_string), by_label)
