"""Adding rows to a stored sml or sml-ridge model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Protocol

from kernmill.core.errors import InputError, assume
from kernmill.data.schema import Schema
from kernmill.io.readers.options import Expectation
from kernmill.io.storage.base import Location
from kernmill.learner.parts import Json
from kernmill.sml.fit import updatable, update_sml
from kernmill.store.folder import StoredModel, save_model
from kernmill.store.manifests import ConcurrentChange, is_model, pause
from kernmill.workflows.runtime import Read, Runtime, Source, good_rows, open_model
from kernmill.workflows.thresholding import has_growing_scores

_ATTEMPTS = 40


class Batch(Protocol):
    """After a crash, the last batch comes again with the same `stream_id` and `number`."""

    @property
    def stream_id(self) -> str: ...

    @property
    def number(self) -> int: ...

    @property
    def read(self) -> Read: ...


def is_stored(batch: Batch, manifest: Json) -> bool:
    """A stream's progress is kept in the manifest, so that it is stored in one step with the batch's rows."""
    return batch.number <= manifest.get("streams", {}).get(batch.stream_id, -1)


def update(runtime: Runtime, source: Source, model_path: str, window: int | None = None) -> None:
    """With a `window`, the model keeps only that many of the newest rows."""
    runtime.refuse_overwriting(inputs=[source.path], outputs=[model_path])
    if is_model(folder := runtime.locate(model_path)):  # otherwise, opening it says what is wrong
        folder.storage.check_commits(folder.path)
    rows = add_rows(runtime, partial(source.read_all, runtime.engine), model_path, source.options.task, window)
    runtime.report.add(rows=rows)
    fields = runtime.report.fields
    runtime.report.show_values(
        {"rows added": rows, "model_rows": fields["model_rows"], "labels": len(fields["labels"])}
    )


def add_rows(
    runtime: Runtime, read: Read, model_path: str, task: str, window: int | None, batch: Batch | None = None
) -> int:
    """Returns their number. If another writer gets there first, the update is made again on top of its model."""
    folder = runtime.locate(model_path)
    for attempt in range(_ATTEMPTS):
        stored = open_model(runtime, model_path, task)
        if batch and is_stored(batch, stored.manifest):
            raise ConcurrentChange(
                f"another writer has stored this very batch in {folder}. Run one stream a checkpoint."
            )
        try:
            return _attempt(runtime, read, folder, stored, window, batch)
        except ConcurrentChange:
            pause(attempt)
    raise ConcurrentChange(f"other writers keep changing {folder}, so nothing was written. Run again.")


def _attempt(
    runtime: Runtime, read: Read, folder: Location, stored: StoredModel, window: int | None, batch: Batch | None
) -> int:
    model = updatable(stored.model)
    expected = Expectation(stored.schema, model.target_type, may_grow=True, labels=model.vocabulary.labels)
    with runtime.report.timed("read"):
        data = read(replace(expected, may_be_empty=batch is not None))
    if batch and not good_rows(data):
        return 0

    schema = _widened(data.with_added_label_columns(stored.schema), data.schema.features)
    if schema.weight_col and data.schema.columns is None and not data.schema.label_weights:
        raise InputError(
            f"the model weighs rows by the column {schema.weight_col!r}, and the new libsvm rows have no weights. "
            "Give a table with that column, or write label:weight and add --label-weights."
        )
    with runtime.report.timed("fit"):
        model = update_sml(model, data.blocks, window, data.declared_names)
    if model.decision.threshold and has_growing_scores(model):
        assume(
            f"the threshold {model.decision.threshold:g} applies to sums over the old and the new rows, as if they "
            "were trained at once. --threshold states another at prediction."
        )
    streams = stored.manifest.get("streams", {}) | ({batch.stream_id: batch.number} if batch else {})
    save_model(folder, model, schema, base=stored.manifest, notes={"streams": streams})
    runtime.report.add_model(model, schema.features)
    return good_rows(data)


def _widened(schema: Schema, features: int) -> Schema:
    if features <= schema.features:
        return schema
    if len(schema.columns or ()) == schema.features:
        raise InputError(
            f"the new rows have {features} features, and the model's are {schema.features} "
            "named columns, which cannot grow. Train anew."
        )
    return replace(schema, features=features)
