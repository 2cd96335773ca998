"""Explaining a model on some rows: which columns matter, and each row's reasons and neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from kernmill.core import progress
from kernmill.core.errors import InputError, without_warnings
from kernmill.core.hashing import uniform
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.data.schema import Schema
from kernmill.explain.curves import MOST_CURVE_LABELS, Curve, curve_of
from kernmill.explain.effects import Explainer, Importance, Path
from kernmill.explain.inputs import MOST_WALKS, Inputs
from kernmill.explain.neighbours import neighbour_finder
from kernmill.io.readers.options import Expectation
from kernmill.io.writing import Tabulator, check_output, write_predictions
from kernmill.learner.model import Model, Scorer
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.workflows.report import importance_in_words, printable
from kernmill.workflows.runtime import Runtime, Source, open_model, read_source

_TOP_K = 5
_ROWS_AT_ONCE, _ROWS_AT_ONCE_FOR_CELLS = 256, 1024
_USUAL_VALUE_ROWS = 1000
_MOST_CURVES, _CURVE_ROWS, _PATH_REASONS = 6, 300, 8
_MOST_OF_WIDE = 1000  # features in the importance of a wide matrix
_MOST_SHOWN = 30  # columns on the console


@dataclass
class Explanation:
    """Of rows as they were read. Nothing is computed until `tables` is used up; `importance` is then whole."""

    model: Model
    inputs: Inputs
    blocks: Partitions[Block]
    total: Importance = field(default_factory=Importance)

    @staticmethod
    def of(model: Model, schema: Schema, blocks: Partitions[Block], rows: int) -> Explanation:
        def draw() -> Block:
            return Block.concatenate(_sampled(blocks, rows, _USUAL_VALUE_ROWS).map(Block.usable).collect())

        return Explanation(model, Inputs.of(schema, draw), blocks)

    def affordable_rows(self, copies: int, fewest: int, most: int) -> int:
        """As many as this many changed copies allow, within bounds."""
        return int(np.clip(copies // self.inputs.copies_per_row, fewest, most))

    def _explainer(self, runtime: Runtime) -> Explainer:
        model = self.model
        is_large = model.stays_in_partitions(runtime.broadcast_limit)
        return Explainer(
            self.inputs, _scorer_by_passes(model, self.blocks) if is_large else model.predictor(), model.target
        )

    def tables(self, runtime: Runtime, top_k: int | None, id_col: str | None = None) -> Iterator[Partitions[pa.Table]]:
        """In waves, as `Model.score` gives them. With no `top_k`, only the importance is worked out."""
        model, inputs, target = self.model, self.inputs, self.model.target
        is_large = model.stays_in_partitions(runtime.broadcast_limit)
        explainer = self._explainer(runtime)
        find = neighbour_finder(model, top_k, is_large) if top_k else None
        tabulator = Tabulator(target, model.has_probabilities, None, id_col)

        def explain_block(block: Block) -> tuple[Importance, pa.Table | None]:
            X = inputs.features(block)
            predictions = explainer.scorer(X)
            effects = explainer.effects(replace(block, ids=None), predictions)
            if not (top_k and find):
                return effects.importance(), None
            columns = effects.columns(inputs, top_k) | {"neighbours": find(X).as_lists(len(block))}
            return effects.importance(), tabulator.table((block, predictions), columns)

        has_cells = getattr(model, "cells", None)  # every call visits each of them
        most = _ROWS_AT_ONCE_FOR_CELLS if has_cells else _ROWS_AT_ONCE
        step = int(np.clip(model.batch_rows // MOST_WALKS, 1, most))
        pieces = self.blocks.filter(len).flat_map(lambda block: block.pieces(step))
        waves: Iterable[Partitions[tuple[Importance, pa.Table | None]]]
        if is_large:  # the driver takes each piece in turn, and the tasks hold the model
            waves = (LocalPartitions([explain_block(piece)]) for piece in pieces.stream())
        else:
            waves = [(pieces.cache() if pieces.caches_for_free else pieces).map(explain_block)]  # a task for each piece
        for wave in waves:
            wave = wave.cache(None if self.total.rows else "Explaining")
            if part := wave.map(lambda explained: Importance().merge(explained[0])).fold(Importance.merge):
                self.total = self.total.merge(part)
            if top_k:
                yield wave.map(lambda explained: explained[1])

    @property
    def importance(self) -> dict[str, float]:
        """Each column's mean absolute effect, the largest first."""
        sizes = Counter(dict.fromkeys(range(len(self.inputs.kinds)), 0.0))
        sizes.update(self.total.sizes)
        largest = sizes.most_common(None if self.inputs.kinds else _MOST_OF_WIDE)
        by_name = {self.inputs.name_of(column): size / max(self.total.rows, 1) for column, size in largest}
        return {name: size for name, size in by_name.items() if name != self.inputs.schema.exposure_col}

    def add_to(self, runtime: Runtime) -> None:
        """To its report."""
        report = runtime.report
        report.add(importance=self.importance, explained_rows=self.total.rows)
        if not report.wants_importance or not self.total.rows:
            return
        share = _CURVE_ROWS / self.total.rows
        drawn = self.blocks.map(lambda block: block.take(uniform(block.rows, 0, "curves") < share).usable())
        explainer, rows = self._explainer(runtime), replace(Block.concatenate(drawn.collect()), ids=None)
        report.curves, report.path = self._curves(explainer, rows), _path(explainer, rows.take(np.arange(1)))

    def _curves(self, explainer: Explainer, rows: Block) -> list[Curve]:
        """Of the most important columns that have usual values."""
        inputs, labels = self.inputs, self.model.target.names_of_interest
        if not inputs.kinds or len(labels) > MOST_CURVE_LABELS:
            return []
        columns = {index: inputs.kinds[index] for index, size in self.total.sizes.most_common() if size}
        indices = [index for index, column in columns.items() if column.name in inputs.usual and not column.is_vector]
        return [curve_of(inputs, index, rows, explainer.results_of, labels) for index in indices[:_MOST_CURVES]]


def _path(explainer: Explainer, row: Block) -> Path:
    effects = explainer.effects(row, explainer.scorer(explainer.inputs.features(row)))
    columns = effects.columns(explainer.inputs, _PATH_REASONS)
    return Path(int(row.rows[0]), **{name: column[0].as_py() for name, column in columns.items()})


def _scorer_by_passes(model: Model, engine: Partitions[Block]) -> Scorer:
    """For the driver, where the model stays in its partitions."""

    def predict(X: Matrix) -> Predictions:
        rows = engine.spread([Block(np.arange(X.shape[0]), X, Labels.absent(X.shape[0]))])
        return Predictions.concatenate([part for wave in model.predict(rows, 0) for _, part in wave.collect()])

    return predict


def _sampled(blocks: Partitions[Block], rows: int, size: int) -> Partitions[Block]:
    """Row 0 is always drawn, since a CSV file's header is written with it."""
    share = size / rows
    return blocks.map(lambda block: block.take((uniform(block.rows, 0, "explain") < share) | (block.rows == 0)))


def explain(
    runtime: Runtime,
    source: Source,
    model_path: str,
    output: str | None = None,
    top_k: int | None = None,
    sample_rows: int | None = None,
    overrides: Overrides = AS_TRAINED,
) -> None:
    runtime.refuse_overwriting(inputs=[source.path, model_path], outputs=[output])
    if output:
        check_output(runtime.locate(output))
    stored = open_model(runtime, model_path, source.options.task, overrides=overrides)
    data = read_source(runtime, source, Expectation(stored.schema, stored.model.target_type, needs_labels=False))
    runtime.report.add(rows=data.rows, bad_rows=data.bad_rows)
    if data.schema.id_col in ("base", "reasons", "rest", "neighbours"):
        raise InputError(f"the id column {data.schema.id_col!r} has the name of an output column. Rename it.")

    explanation = Explanation.of(stored.model, stored.schema, data.as_read, data.rows)
    size = sample_rows or (data.rows if output else explanation.affordable_rows(400_000, fewest=100, most=2000))
    if size < data.rows:
        progress.note(f"Explaining a random sample of about {size:,} of the {data.rows:,} rows. See --sample-rows.")
        explanation.blocks = _sampled(data.as_read, data.rows, size)
    with runtime.report.timed("predict"):
        if output:
            tables = explanation.tables(runtime, top_k or _TOP_K, data.schema.id_col)
            write_predictions(runtime.locate(output), tables, runtime.engine.writes_parts)
        else:
            list(explanation.tables(runtime, None))
    if not explanation.total.rows:
        raise InputError(
            "none of the rows that were drawn can be explained. Mend the bad rows, or raise --sample-rows."
        )
    report = runtime.report
    explanation.add_to(runtime)
    report.show(importance_in_words(report.fields))
    importance = list(report.fields["importance"].items())
    report.show_values({printable(name): size for name, size in importance[:_MOST_SHOWN]})
    if importance[_MOST_SHOWN:]:
        report.show(f"... and {len(importance) - _MOST_SHOWN:,} more, which --report lists")


def importance_of_sample(runtime: Runtime, model: Model, schema: Schema, blocks: Partitions[Block], rows: int) -> None:
    """A small one, for a report's chart."""
    with without_warnings():  # they are about single rows' effects
        explanation = Explanation.of(model, schema, blocks, rows)
    explanation.blocks = _sampled(blocks, rows, explanation.affordable_rows(60_000, fewest=20, most=500))
    list(explanation.tables(runtime, None))
    explanation.add_to(runtime)
