"""Applying a stored model to rows that need no labels."""

from __future__ import annotations

from collections.abc import Sequence

from kernmill.core import progress
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation
from kernmill.io.writing import Tabulator, Waves, check_output, print_predictions, write_predictions
from kernmill.learner.model import Model
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.workflows.gates import Requirement, watch_for_drift
from kernmill.workflows.runtime import Runtime, Source, open_model, read_for_scoring


def predict(
    runtime: Runtime,
    source: Source,
    model_path: str,
    output: str | None,
    top_k: int | None = None,
    overrides: Overrides = AS_TRAINED,
    requirements: Sequence[Requirement] = (),
) -> int:
    """Write or print a prediction for each row, and return their number. A missed requirement raises Rejected first."""
    if output:
        runtime.refuse_overwriting(inputs=[source.path, model_path], outputs=[output])
        check_output(runtime.locate(output))
    stored = open_model(runtime, model_path, source.options.task, overrides=overrides)
    model = stored.model
    data = read_for_scoring(runtime, source, Expectation(stored.schema, model.target_type, needs_labels=False))
    runtime.report.add(rows=data.rows, bad_rows=data.bad_rows)
    watch_for_drift(runtime, data, stored.schema, requirements)
    if output:
        write_scores(runtime, model, data, top_k, output, runtime.engine.writes_parts)
    else:
        columns = ["top_labels" if top_k else "prediction", *(["lower", "upper"] if model.decision.interval else [])]
        with runtime.report.timed("predict"):
            print_predictions(_tables(runtime, model, data, top_k), columns)
    return data.rows


def write_scores(runtime: Runtime, model: Model, data: Dataset, top_k: int | None, output: str, in_parts: bool) -> None:
    if model.target_label is not None:
        columns = "score and probability are" if model.has_probabilities else "score is"
        progress.note(f"The {columns} for the class {model.vocabulary.spoken(model.target.target_index)}.")
    with runtime.report.timed("predict"):
        write_predictions(runtime.locate(output), _tables(runtime, model, data, top_k), in_parts)


def _tables(runtime: Runtime, model: Model, data: Dataset, top_k: int | None) -> Waves:
    tabulator = Tabulator(model.target, model.has_probabilities, top_k, data.schema.id_col)
    for wave in model.predict(data.blocks, runtime.broadcast_limit):
        yield wave.map(tabulator.table)
