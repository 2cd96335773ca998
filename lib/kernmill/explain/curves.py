"""What a column does to the results of all the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, first_slots
from kernmill.data.labels import Label
from kernmill.data.matrix import to_dense
from kernmill.explain.inputs import UNSEEN, Inputs, UsualValues

MOST_CURVE_LABELS = 200  # a model with more gets no curves
_MOST_LABELS, _MOST_CATEGORIES = 5, 12  # in one curve


@dataclass(frozen=True)
class Curve:
    """Partial dependence (Friedman 2001): the mean result when every row is given one value, less its mean."""

    column: str
    values: list[str]  # as text; numbers ascend, and categories come commonest first
    is_ordered: Array  # a mask of the values that lie on a scale, which a category or a gap does not
    effects: dict[Label, Array]  # of the labels that the column moves most

    @staticmethod
    def of(column: Column, usual: UsualValues, means: Array, labels: list[Label]) -> Curve:
        effects = means - usual.shares @ means
        is_gap = np.array([value is None for value in usual.values])
        if column.is_string:
            shown = np.argsort(-usual.shares, kind="stable")[:_MOST_CATEGORIES]
            names = ["(any other)" if value == UNSEEN else value for value in usual.values]
            texts = column.shown(pa.array(names, pa.string()))
        else:
            shown, texts = np.arange(len(usual.values)), column.shown(np.array(usual.values, np.float64))
        values = ["(a gap)" if is_gap[index] else texts[index].as_py() for index in shown]
        moved = np.argsort(-(usual.shares @ np.abs(effects)), kind="stable")[:_MOST_LABELS]
        by_label = {labels[index]: effects[shown, index] for index in np.sort(moved)}
        return Curve(column.name, values, ~is_gap[shown] & (not column.is_string), by_label)


def curve_of(
    inputs: Inputs, index: int, rows: Block, results_of: Callable[[Block], Array], labels: list[Label]
) -> Curve:
    """Of the column at this index, which has usual values."""
    column, slot = inputs.kinds[index], first_slots(inputs.kinds)[index]
    usual = inputs.usual[column.name]
    choices, positions = np.divmod(np.arange(len(usual.values) * len(rows)), len(rows))
    copies = inputs.in_full(rows).take(positions)
    if column.is_string:
        values = pa.array(usual.values, pa.string()).take(choices)
        copies = replace(copies, strings=(*copies.strings[:slot], values, *copies.strings[slot + 1 :]))
    else:
        to_dense(copies.X)[:, slot] = np.array(usual.values, np.float64)[choices]
    return Curve.of(column, usual, results_of(copies).reshape(len(usual.values), len(rows), -1).mean(axis=1), labels)
