"""How much each column or word moves a row's result, and each column the results of all the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy import sparse

from kernmill.core.arrays import Array, offsets
from kernmill.data.arrow import list_array
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column
from kernmill.data.labels import Label
from kernmill.data.matrix import Matrix, matrix_bytes, stack
from kernmill.data.predictions import Predictions
from kernmill.explain.changes import UNSEEN, Causes, Changes, Inputs, UsualValues, is_among_first
from kernmill.learner.model import SCORES_PER_BATCH, Scorer
from kernmill.targets.base import Target

_BYTES_AT_ONCE = 32 << 20
_MOST_CURVE_LABELS = 200  # a model with more gets no curves
_MOST_LABELS, _MOST_CATEGORIES = 5, 12  # in one curve


@dataclass(frozen=True)
class Importance:
    rows: int = 0
    sizes: Counter[int] = field(default_factory=Counter)  # Σ |effect| by column
    # By column, usual values × labels: Σ of what a row's result gains when it is given that value.
    gains: dict[int, Array] = field(default_factory=dict)

    def merge(self, other: Importance) -> Importance:
        """In place, for speed: a wide matrix has many columns."""
        self.sizes.update(other.sizes)
        gains = self.gains | {column: sums + self.gains.get(column, 0) for column, sums in other.gains.items()}
        return Importance(self.rows + other.rows, self.sizes, gains)


@dataclass(frozen=True)
class _Effect:
    causes: Causes
    signed: Array  # on the target, or on the row's best label
    sizes: Array  # summed over the labels
    gains: Array | None


@dataclass(frozen=True)
class Effects:
    """Of a block's rows."""

    block: Block
    parts: list[_Effect]

    @staticmethod
    def of(block: Block, predictions: Predictions, inputs: Inputs, scorer: Scorer, target: Target) -> Effects:
        has_probabilities = predictions.probabilities is not None  # or SML's shares; otherwise scores are compared
        results = target.compared(predictions, has_probabilities)
        best = target.of_interest(predictions.ranking).argmax(axis=1)
        parts = []
        for changes, scored in _scored(inputs.changes(block), inputs, scorer, results.shape[1]):
            causes, copies = changes.causes, np.arange(len(changes.cause_of))
            differences = results[causes.rows[changes.cause_of]] - target.compared(scored, has_probabilities)
            means = sparse.csr_array((changes.shares, (changes.cause_of, copies)), (len(causes.rows), len(copies)))
            by_label = means @ differences
            signed, gains = by_label[np.arange(len(by_label)), best[causes.rows]], None
            if changes.value_of is not None and results.shape[1] <= _MOST_CURVE_LABELS:
                usual = inputs.usual[inputs.name_of(causes.columns[0])]
                gains = np.zeros((len(usual.values), results.shape[1]))
                np.subtract.at(gains, changes.value_of, differences * _counts(block)[changes.cause_of, None])
            parts.append(_Effect(causes, signed, np.abs(by_label).sum(axis=1), gains))
        return Effects(block, parts)

    def importance(self) -> Importance:
        counts, sizes = _counts(self.block), Counter[int]()
        for part in self.parts:
            if part.causes.is_column:
                columns, indices = np.unique(part.causes.columns, return_inverse=True)
                sums = np.bincount(indices, part.sizes * counts[part.causes.rows])
                sizes.update(dict(zip(columns.tolist(), sums.tolist(), strict=True)))
        gains = {int(part.causes.columns[0]): part.gains for part in self.parts if part.gains is not None}
        return Importance(int(counts.sum()), sizes, gains)

    def reasons(self, inputs: Inputs, count: int) -> pa.Array:
        """For each row, a list of its largest effects, whichever way they go."""
        parts = [part for part in self.parts if part.causes.is_reason]
        rows = np.concatenate([np.empty(0, np.int64), *(part.causes.rows for part in parts)])
        columns = np.concatenate([np.empty(0, np.int64), *(part.causes.columns for part in parts)])
        effects = np.concatenate([np.empty(0), *(part.signed for part in parts)])
        values = pa.concat_arrays([pa.nulls(0, pa.string()), *(part.causes.values for part in parts)])
        order = np.lexsort((-np.abs(effects), rows))
        kept = order[is_among_first(rows[order], count) & (effects[order] != 0)]
        used, indices = np.unique(columns[kept], return_inverse=True)
        names = pa.array([inputs.name_of(column) for column in used.tolist()], pa.string()).take(indices)
        entries = pa.StructArray.from_arrays(
            [names, values.take(kept), pa.array(effects[kept])], ["column", "value", "effect"]
        )
        return list_array(entries, offsets(np.bincount(rows[kept], minlength=len(self.block))))


def _counts(block: Block) -> Array:
    """0 for a bad row, and 1 for any other."""
    return np.ones(len(block)) if block.skipped is None else ~block.skipped


def _scored(
    changes: Iterable[Changes], inputs: Inputs, scorer: Scorer, labels: int
) -> Iterator[tuple[Changes, Predictions]]:
    """Several are scored at once, since each call can be a pass over a large model."""
    waiting: list[tuple[Changes, Matrix]] = []

    def flush() -> Iterator[tuple[Changes, Predictions]]:
        predictions, bounds = scorer(stack([X for _, X in waiting])), offsets([X.shape[0] for _, X in waiting])
        for index, (change, _) in enumerate(waiting):
            yield change, predictions.take(np.arange(bounds[index], bounds[index + 1]))
        waiting.clear()

    for change in changes:
        if len(change.copies):
            waiting.append((change, inputs.features(change.copies)))
        rows, size = sum(X.shape[0] for _, X in waiting), sum(matrix_bytes(X) for _, X in waiting)
        if rows * labels > SCORES_PER_BATCH or size > _BYTES_AT_ONCE:
            yield from flush()
    if waiting:
        yield from flush()


@dataclass(frozen=True)
class Curve:
    """Partial dependence (Friedman 2001): the mean result when every row is given one value, less its mean."""

    column: str
    values: list[str]  # as text; numbers ascend, and categories come commonest first
    is_ordered: Array  # a mask of the values that lie on a scale, which a category or a gap does not
    effects: dict[Label, Array]  # of the labels that the column moves most

    @staticmethod
    def of(column: Column, usual: UsualValues, mean_gains: Array, labels: list[Label]) -> Curve:
        effects = mean_gains - usual.shares @ mean_gains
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
