"""Explaining a model on some rows: which columns matter, and each row's reasons and neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from kernmill.core import progress
from kernmill.core.errors import InputError, without_warnings
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.schema import Schema
from kernmill.explain.curves import Curve
from kernmill.explain.effects import Importance
from kernmill.explain.explainer import explain_blocks
from kernmill.explain.inputs import Inputs
from kernmill.io.readers.options import Expectation
from kernmill.io.writers.output import check_output, write_predictions
from kernmill.learner.model import Model
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source, open_model, read_source

if TYPE_CHECKING:
    import pyarrow as pa

TOP_K = 5
_USUAL_VALUE_ROWS = 1000
_MOST_CURVES = 6
_MOST_OF_WIDE = 1000  # features in the importance of a wide matrix


@dataclass(frozen=True)
class _Budget:
    """A sample gets as many rows as this many changed copies allow, within bounds."""

    copies: int
    fewest_rows: int
    most_rows: int

    def rows(self, inputs: Inputs) -> int:
        return int(np.clip(self.copies // inputs.copies_per_row, self.fewest_rows, self.most_rows))


_FOR_COMMAND, _FOR_REPORT = _Budget(400_000, 100, 2000), _Budget(60_000, 20, 500)


@dataclass
class Explanation:
    """Of rows as they were read. Nothing is computed until `tables` is used up; `importance` is then whole."""

    model: Model
    inputs: Inputs
    blocks: Partitions[Block]
    total: Importance = field(default_factory=lambda: Importance(0, Counter()))

    @staticmethod
    def of(model: Model, schema: Schema, blocks: Partitions[Block], rows: int) -> Explanation:
        def draw() -> Block:
            return Block.concatenate(_sampled(blocks, rows, _USUAL_VALUE_ROWS).map(Block.usable).collect())

        return Explanation(model, Inputs.of(schema, draw), blocks)

    def of_sample(self, rows: int, size: int) -> Explanation:
        return replace(self, blocks=_sampled(self.blocks, rows, size))

    def tables(self, runtime: Runtime, top_k: int | None, id_col: str | None = None) -> Iterator[Partitions[pa.Table]]:
        """With no `top_k`, only the importance is worked out."""
        for wave in explain_blocks(self.model, self.inputs, self.blocks, runtime.broadcast_limit, top_k, id_col):
            wave = wave.cache(None if self.total.rows else "Explaining")
            parts = wave.map(lambda explained: Importance(0, Counter()).merge(explained.importance))
            if part := parts.fold(Importance.merge):
                self.total = self.total.merge(part)
            if top_k:
                yield wave.map(lambda explained: explained.table)

    @property
    def importance(self) -> dict[str, float]:
        """Each column's mean absolute effect, the largest first."""
        sizes = Counter(dict.fromkeys(range(len(self.inputs.kinds)), 0.0))
        sizes.update(self.total.sizes)
        largest = sizes.most_common(None if self.inputs.kinds else _MOST_OF_WIDE)
        return {self.inputs.name_of(column): size / max(self.total.rows, 1) for column, size in largest}

    @property
    def curves(self) -> list[Curve]:
        """Of the most important columns that have usual values."""
        total, labels = self.total, self.model.target.names_of_interest
        places = sorted(total.gains, key=lambda place: -total.sizes[place])[:_MOST_CURVES]
        columns = {place: self.inputs.kinds[place] for place in places if total.sizes[place]}
        return [
            Curve.of(column, self.inputs.usual[column.name], total.gains[place] / total.rows, labels)
            for place, column in columns.items()
        ]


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
) -> Explanation:
    runtime.refuse_overwriting(inputs=[source.path, model_path], outputs=[output])
    if output:
        check_output(runtime.locate(output))
    stored = open_model(runtime, model_path, source.options.task, overrides=overrides)
    data = read_source(runtime, source, Expectation(stored.schema, stored.model.target_type, needs_labels=False))
    runtime.observer.rows_read(data.rows, data.bad_rows)
    if data.schema.id_col in ("reasons", "neighbours"):
        raise InputError(f"the id column {data.schema.id_col!r} has the name of an output column. Rename it.")

    explanation = Explanation.of(stored.model, stored.schema, data.as_read, data.rows)
    size = sample_rows or (data.rows if output else _FOR_COMMAND.rows(explanation.inputs))
    if size < data.rows:
        progress.note(f"Explaining a random sample of about {size:,} of the {data.rows:,} rows. See --sample-rows.")
        explanation = explanation.of_sample(data.rows, size)
    with runtime.observer.timed("predict"):
        if output:
            tables = explanation.tables(runtime, top_k or TOP_K, data.schema.id_col)
            write_predictions(runtime.locate(output), tables, runtime.engine.writes_parts)
        else:
            list(explanation.tables(runtime, None))
    if not explanation.total.rows:
        raise InputError(
            "none of the rows that were drawn can be explained. Mend the bad rows, or raise --sample-rows."
        )
    runtime.observer.importance_measured(explanation.importance, explanation.total.rows, explanation.curves)
    return explanation


def importance_of_sample(runtime: Runtime, model: Model, schema: Schema, blocks: Partitions[Block], rows: int) -> None:
    """A small one, for a report's chart."""
    with without_warnings():  # they are about single rows' effects
        explanation = Explanation.of(model, schema, blocks, rows)
    explanation = explanation.of_sample(rows, _FOR_REPORT.rows(explanation.inputs))
    list(explanation.tables(runtime, None))
    runtime.observer.importance_measured(explanation.importance, explanation.total.rows, explanation.curves)
