"""How much each column or word moves a row's result, and each column the results of all the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array, offsets
from kernmill.data.arrow import list_array
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, matrix_bytes, stack
from kernmill.data.predictions import Predictions
from kernmill.explain.inputs import Inputs
from kernmill.explain.neighbours import is_among_first
from kernmill.explain.walks import Causes, Game, Walk, games
from kernmill.learner.model import SCORES_PER_BATCH, Scorer
from kernmill.targets.base import Target

_BYTES_AT_ONCE = 32 << 20


@dataclass(frozen=True)
class Importance:
    rows: int = 0
    sizes: Counter[int] = field(default_factory=Counter)  # Σ |effect| by column

    def merge(self, other: Importance) -> Importance:
        """In place, for speed: a wide matrix has many columns."""
        self.sizes.update(other.sizes)
        return Importance(self.rows + other.rows, self.sizes)


@dataclass(frozen=True)
class Explainer:
    inputs: Inputs
    scorer: Scorer
    target: Target

    def results(self, predictions: Predictions) -> Array:
        """rows × labels of interest: probabilities or SML's shares, and otherwise scores."""
        return self.target.compared(predictions, predictions.probabilities is not None)

    def results_of(self, block: Block) -> Array:
        return self.results(self.scorer(self.inputs.features(block)))

    def effects(self, block: Block, predictions: Predictions) -> Effects:
        results, parts = self.results(predictions), list[_Effect]()
        best = self.target.of_interest(predictions.ranking).argmax(axis=1)
        for game in games(self.inputs, block, results.shape[1]):
            by_label = self._mean_steps(game, results)
            signed = by_label[np.arange(len(by_label)), best[game.causes.rows]]
            signed = _sharing(signed, game.causes, parts) if game.causes.are_words else signed
            parts.append(_Effect(game.causes, signed, np.abs(by_label).sum(axis=1)))
        return Effects(block, results[np.arange(len(block)), best], parts)

    def _mean_steps(self, game: Game, results: Array) -> Array:
        """causes × labels."""
        total = np.zeros((len(game.causes.rows), results.shape[1]))
        for causes, before in self._scored(game.walks, results.shape[1]):
            rows, after = game.causes.rows[causes], np.roll(before, -1, axis=0)
            is_last = np.diff(rows, append=-1) != 0
            after[is_last] = results[rows[is_last]]
            total[causes] += after - before
        return total / game.walk_count

    def _scored(self, walks: Iterable[Walk], labels: int) -> Iterator[tuple[Array, Array]]:
        """Each one's causes and results. Several are scored at once, since a call can be a pass over a large model."""
        waiting: list[tuple[Array, Matrix]] = []

        def flush() -> Iterator[tuple[Array, Array]]:
            causes, features = zip(*waiting, strict=True)
            waiting.clear()
            results = self.results(self.scorer(stack(features)))
            return zip(causes, np.split(results, offsets(list(map(len, causes)))[1:-1]), strict=True)

        for walk in walks:
            waiting.append((walk.causes, walk.starts))
            rows, size = sum(X.shape[0] for _, X in waiting), sum(matrix_bytes(X) for _, X in waiting)
            if rows * labels > SCORES_PER_BATCH or size > _BYTES_AT_ONCE:
                yield from flush()
        if waiting:
            yield from flush()


@dataclass(frozen=True)
class _Effect:
    causes: Causes
    signed: Array  # on the target, or on the row's best label
    sizes: Array  # summed over the labels


def _sharing(effects: Array, words: Causes, earlier: list[_Effect]) -> Array:
    """Words add up to what their text does in this very row. They share the difference from its own effect by size."""
    of_texts = np.concatenate(
        [part.signed[part.causes.columns == words.columns[0]] for part in earlier if not part.causes.are_words]
    )
    totals, sizes = (np.bincount(words.rows, own, len(of_texts)) for own in (effects, np.abs(effects)))
    return np.asarray(effects + np.abs(effects) * ((of_texts - totals) / np.where(sizes > 0, sizes, 1))[words.rows])


@dataclass(frozen=True)
class Effects:
    """Of a block's rows."""

    block: Block
    results: Array  # that are explained
    parts: list[_Effect]

    def importance(self) -> Importance:
        counts, sizes = np.ones(len(self.block)) if self.block.skipped is None else ~self.block.skipped, Counter[int]()
        for part in self._of_columns:
            columns, indices = np.unique(part.causes.columns, return_inverse=True)
            sums = np.bincount(indices, part.sizes * counts[part.causes.rows])
            sizes.update(dict(zip(columns.tolist(), sums.tolist(), strict=True)))
        return Importance(int(counts.sum()), sizes)

    @property
    def _of_columns(self) -> list[_Effect]:
        return [part for part in self.parts if not part.causes.are_words]

    def columns(self, inputs: Inputs, count: int) -> dict[str, pa.Array]:
        """For each row, base + its largest effects, whichever way they go, + the rest = its result."""
        parts, size = self.parts, len(self.block)
        rows = np.concatenate([np.empty(0, np.int64), *(part.causes.rows for part in parts)])
        columns = np.concatenate([np.empty(0, np.int64), *(part.causes.columns for part in parts)])
        effects = np.concatenate([np.empty(0), *(part.signed * part.causes.is_reason for part in parts)])
        values = pa.concat_arrays([pa.nulls(0, pa.string()), *(part.causes.values for part in parts)])
        order = np.lexsort((-np.abs(effects), rows))
        kept = order[is_among_first(rows[order], count) & (effects[order] != 0)]
        used, indices = np.unique(columns[kept], return_inverse=True)
        names = pa.array([inputs.name_of(column) for column in used.tolist()], pa.string()).take(indices)
        entries = pa.StructArray.from_arrays(
            [names, values.take(kept), pa.array(effects[kept])], ["column", "value", "effect"]
        )
        total = sum((np.bincount(part.causes.rows, part.signed, size) for part in self._of_columns), np.zeros(size))
        return {
            "base": pa.array(self.results - total),
            "reasons": list_array(entries, offsets(np.bincount(rows[kept], minlength=size))),
            "rest": pa.array(total - np.bincount(rows[kept], effects[kept], size)),
        }


@dataclass(frozen=True)
class Path:
    """One row's way from the base to its result."""

    row: int
    base: float
    reasons: list[dict[str, str | float | None]]
    rest: float
