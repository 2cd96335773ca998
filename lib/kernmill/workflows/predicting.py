"""Applying a stored model to rows that need no labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kernmill.core import progress
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation
from kernmill.io.writers.output import Waves, check_output, write_predictions
from kernmill.io.writers.tables import Tabulator
from kernmill.learner.model import Model
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.workflows.drifting import watch_for_drift
from kernmill.workflows.gates import DriftRequirement
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source, open_model, read_for_scoring


@dataclass(frozen=True)
class Scoring:
    """A model and the rows to apply it to. Nothing is computed until the tables are taken or written."""

    model: Model
    data: Dataset
    top_k: int | None = None

    def tables(self, runtime: Runtime) -> Waves:
        model = self.model
        tabulator = Tabulator(model.target, model.has_probabilities, self.top_k, self.data.schema.id_col)
        for wave in model.predict(self.data.blocks, runtime.broadcast_limit):
            yield wave.map(tabulator.table)

    def write(self, runtime: Runtime, output: str, *, one_file: bool = False) -> None:
        in_parts = runtime.engine.writes_parts and not one_file
        note_of_target(self.model)
        with runtime.observer.timed("predict"):
            write_predictions(runtime.locate(output), self.tables(runtime), in_parts)


def note_of_target(model: Model) -> None:
    if model.target_label is not None:
        columns = "score and probability are" if model.has_probabilities else "score is"
        progress.note(f"The {columns} for the class {model.vocabulary.spoken(model.target.place)}.")


def prepare_scoring(
    runtime: Runtime,
    source: Source,
    model_path: str,
    top_k: int | None = None,
    overrides: Overrides = AS_TRAINED,
    requirements: Sequence[DriftRequirement] = (),
) -> Scoring:
    stored = open_model(runtime, model_path, source.options.task, overrides=overrides)
    data = read_for_scoring(runtime, source, Expectation(stored.schema, stored.model.target_type, needs_labels=False))
    runtime.observer.rows_read(data.rows, data.bad_rows)
    watch_for_drift(runtime, data, stored.schema, requirements)
    return Scoring(stored.model, data, top_k)


def predict(
    runtime: Runtime,
    source: Source,
    model_path: str,
    output: str,
    top_k: int | None = None,
    overrides: Overrides = AS_TRAINED,
    requirements: Sequence[DriftRequirement] = (),
) -> int:
    """Write a prediction for each row, and return how many there are. A missed requirement raises Rejected first."""
    runtime.refuse_overwriting(inputs=[source.path, model_path], outputs=[output])
    check_output(runtime.locate(output))
    scoring = prepare_scoring(runtime, source, model_path, top_k, overrides, requirements)
    scoring.write(runtime, output)
    return scoring.data.rows
