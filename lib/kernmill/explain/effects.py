"""How much each column or word moves a row's result."""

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
from kernmill.data.matrix import Matrix, matrix_bytes, stack
from kernmill.data.predictions import Predictions
from kernmill.explain.changes import Causes, Changes
from kernmill.explain.inputs import Inputs
from kernmill.learner.model import SCORES_PER_BATCH, Scorer
from kernmill.targets.base import Target

_BYTES_AT_ONCE = 32 << 20
_MOST_CURVE_LABELS = 200


@dataclass(frozen=True)
class Importance:
    rows: int
    sizes: Counter[int]  # Σ |effect| by column
    # By column, usual values × labels: Σ of what a row's result gains when it is given that value.
    gains: dict[int, Array] = field(default_factory=dict)

    def merge(self, other: Importance) -> Importance:
        self.sizes.update(other.sizes)
        gains = self.gains | {column: own + self.gains.get(column, 0) for column, own in other.gains.items()}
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
        results = _results(predictions, target)
        best = target.of_interest(predictions.ranking).argmax(axis=1)
        parts = []
        for changes, scored in _scored(inputs.changes(block), inputs, scorer, results.shape[1]):
            causes, copies = changes.causes, np.arange(len(changes.cause_of))
            differences = results[causes.rows[changes.cause_of]] - _results(scored, target)
            means = sparse.csr_array((changes.shares, (changes.cause_of, copies)), (len(causes.rows), len(copies)))
            by_label = means @ differences
            signed, gains = by_label[np.arange(len(by_label)), best[causes.rows]], None
            if changes.stand_in_of is not None and results.shape[1] <= _MOST_CURVE_LABELS:
                usual = inputs.usual[inputs.name_of(causes.columns[0])]
                gains = np.zeros((len(usual.values), results.shape[1]))
                np.subtract.at(gains, changes.stand_in_of, differences * _counts(block)[changes.cause_of, None])
            parts.append(_Effect(causes, signed, np.abs(by_label).sum(axis=1), gains))
        return Effects(block, parts)

    def importance(self) -> Importance:
        counts, sizes = _counts(self.block), Counter[int]()
        for part in self.parts:
            if part.causes.is_column:
                columns, places = np.unique(part.causes.columns, return_inverse=True)
                sums = np.bincount(places, part.sizes * counts[part.causes.rows])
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
        used, places = np.unique(columns[kept], return_inverse=True)
        names = pa.array([inputs.name_of(column) for column in used.tolist()], pa.string()).take(places)
        entries = pa.StructArray.from_arrays(
            [names, values.take(kept), pa.array(effects[kept])], ["column", "value", "effect"]
        )
        return list_array(entries, offsets(np.bincount(rows[kept], minlength=len(self.block))))


def _counts(block: Block) -> Array:
    """0 for a bad row, and 1 for any other."""
    return np.ones(len(block)) if block.skipped is None else ~block.skipped


def is_among_first(ascending: Array, count: int) -> Array:
    """A mask of the first entries of each value."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending) < count


def _results(predictions: Predictions, target: Target) -> Array:
    """Probabilities or SML's shares where there are any, else scores."""
    return target.compared(predictions, has_probabilities=predictions.probabilities is not None)


def _scored(
    changes: Iterable[Changes], inputs: Inputs, scorer: Scorer, labels: int
) -> Iterator[tuple[Changes, Predictions]]:
    """Several are scored at once, since each call can be a pass over a large model."""
    waiting: list[tuple[Changes, Matrix]] = []

    def flush() -> Iterator[tuple[Changes, Predictions]]:
        predictions, bounds = scorer(stack([X for _, X in waiting])), offsets([X.shape[0] for _, X in waiting])
        for place, (own, _) in enumerate(waiting):
            yield own, predictions.take(np.arange(bounds[place], bounds[place + 1]))
        waiting.clear()

    for own in changes:
        if len(own.copies):
            waiting.append((own, inputs.features(own.copies)))
        rows, size = sum(X.shape[0] for _, X in waiting), sum(matrix_bytes(X) for _, X in waiting)
        if rows * labels > SCORES_PER_BATCH or size > _BYTES_AT_ONCE:
            yield from flush()
    if waiting:
        yield from flush()
