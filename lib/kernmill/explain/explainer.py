"""Explaining blocks of rows: in the tasks, or against a model that stays in its partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.explain.effects import Effects, Importance
from kernmill.explain.inputs import Inputs
from kernmill.explain.neighbours import Found, Search
from kernmill.io.writers.tables import Tabulator
from kernmill.learner.model import Model, Scorer

_ROWS_AT_ONCE = 256
_COPIES_PER_COLUMN = 12


@dataclass(frozen=True)
class Explained:
    importance: Importance
    table: pa.Table | None


@dataclass(frozen=True)
class _Explainer:
    inputs: Inputs
    scorer: Scorer
    find: Callable[[Matrix], Found] | None  # None if only the importance is wanted
    tabulator: Tabulator
    count: int

    def explain(self, block: Block) -> Explained:
        X = self.inputs.features(block)
        predictions = self.scorer(X)
        effects = Effects.of(replace(block, ids=None), predictions, self.inputs, self.scorer, self.tabulator.target)
        if self.find is None:
            return Explained(effects.importance(), None)
        lists = {"reasons": effects.reasons(self.inputs, self.count), "neighbours": self.find(X).as_lists(len(block))}
        return Explained(effects.importance(), self.tabulator.table((block, predictions), lists))


def explain_blocks(
    model: Model, inputs: Inputs, blocks: Partitions[Block], broadcast_limit: int, count: int | None, id_col: str | None
) -> Iterator[Partitions[Explained]]:
    """In waves, as `Model.score` gives them. The rows are as they were read. With no `count`, there are no tables."""
    is_large = model.stays_in_partitions(broadcast_limit)
    explainer = _Explainer(
        inputs,
        _scorer_by_passes(model, blocks) if is_large else _scorer_in_batches(model),
        _finder(model, count, is_large) if count else None,
        Tabulator(model.target, model.has_probabilities, None, id_col),
        count or 0,
    )
    step = int(np.clip(model.batch_rows // _COPIES_PER_COLUMN, 1, _ROWS_AT_ONCE))
    pieces = blocks.filter(len).flat_map(lambda block: block.pieces(step))
    if is_large:
        for piece in pieces.stream():
            yield LocalPartitions([explainer.explain(piece)])
    else:
        yield pieces.map(explainer.explain)


def _scorer_in_batches(model: Model) -> Scorer:
    predict, step = model.predictor(), model.batch_rows
    return lambda X: Predictions.concatenate([predict(X[start : start + step]) for start in range(0, X.shape[0], step)])


def _scorer_by_passes(model: Model, engine: Partitions[Block]) -> Scorer:
    """For the driver."""

    def predict(X: Matrix) -> Predictions:
        rows = engine.spread([Block(np.arange(X.shape[0]), X, Labels.absent(X.shape[0]))])
        return Predictions.concatenate([own for wave in model.predict(rows, 0) for _, own in wave.collect()])

    return predict


def _finder(model: Model, count: int, is_large: bool) -> Callable[[Matrix], Found]:
    stored = model.stored_rows()
    search, prepare = (
        Search(stored.kernel, model.target, count, stored.has_copies),
        stored.prepare,
    )
    if is_large:

        def find_in_tasks(X: Matrix) -> Found:
            Z = prepare(X)
            return stored.shards.map(lambda shard: search.in_shard(shard, Z)).total(Found.merge)

        return find_in_tasks
    shards = stored.shards.collect()

    def find(X: Matrix) -> Found:
        Z = prepare(X)
        return reduce(Found.merge, (search.in_shard(shard, Z) for shard in shards), search.nothing())

    return find
