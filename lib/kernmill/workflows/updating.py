"""Adding rows to a stored sml or sml-ridge model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from kernmill.core.errors import InputError, assume
from kernmill.data.schema import Schema
from kernmill.io.readers.options import Expectation
from kernmill.io.storage.base import Location
from kernmill.learner.model import Model
from kernmill.sml.update import updatable, update_sml
from kernmill.store.commits import ConcurrentChange, pause
from kernmill.store.folder import StoredModel, save_model
from kernmill.store.manifests import is_model, live_manifest
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Read, Source, good_rows, open_model
from kernmill.workflows.thresholding import has_growing_scores

_ATTEMPTS = 40


@dataclass(frozen=True)
class Updated:
    model: Model
    rows_added: int


@dataclass(frozen=True)
class StreamPosition:
    """A stream's batch. It goes into the manifest, so that the stream's progress and its rows are stored at once."""

    stream_id: str
    batch_number: int


def last_stored_batch(folder: Location, stream_id: str) -> int:
    """-1 if the live model holds no batch of this stream."""
    manifest = live_manifest(folder) or {}
    return int(manifest.get("streams", {}).get(stream_id, -1))


def update(runtime: Runtime, source: Source, model_path: str, window: int | None = None) -> Updated:
    """With a `window`, the model keeps only that many of the newest rows."""
    runtime.refuse_overwriting(inputs=[source.path], outputs=[model_path])
    if is_model(folder := runtime.locate(model_path)):  # otherwise, opening it says what is wrong
        folder.storage.check_commits(folder.path)
    return add_rows(runtime, partial(source.read_all, runtime.engine), model_path, source.options.task, window)


def add_rows(
    runtime: Runtime, read: Read, model_path: str, task: str, window: int | None, position: StreamPosition | None = None
) -> Updated:
    """If another writer gets there first, the update is made again on top of its model."""
    folder = runtime.locate(model_path)
    for attempt in range(_ATTEMPTS):
        stored = open_model(runtime, model_path, task)
        if position and position.batch_number <= stored.manifest.get("streams", {}).get(position.stream_id, -1):
            raise ConcurrentChange(
                f"another writer has stored this very batch in {folder}. Run one stream a checkpoint."
            )
        try:
            return _attempt(runtime, read, folder, stored, window, position)
        except ConcurrentChange:
            pause(attempt)
    raise ConcurrentChange(f"other writers keep changing {folder}, so nothing was written. Run again.")


def _attempt(
    runtime: Runtime,
    read: Read,
    folder: Location,
    stored: StoredModel,
    window: int | None,
    position: StreamPosition | None,
) -> Updated:
    model = updatable(stored.model)
    is_batch = position is not None
    with runtime.observer.timed("read"):
        data = read(
            Expectation(
                stored.schema, model.target_type, may_grow=True, may_be_empty=is_batch, labels=model.vocabulary.labels
            )
        )
    if is_batch and not good_rows(data):
        return Updated(model, rows_added=0)

    schema = _widened(data.with_added_label_columns(stored.schema), data.schema.features)
    if schema.weight_col and data.schema.columns is None and not data.schema.label_weights:
        raise InputError(
            f"the model weighs rows by the column {schema.weight_col!r}, and the new libsvm rows have no weights. "
            "Give a table with that column, or write label:weight and add --label-weights."
        )
    with runtime.observer.timed("fit"):
        model = update_sml(model, data.blocks, window, data.declared_names)
    if model.decision.threshold and has_growing_scores(model):
        assume(
            f"the threshold {model.decision.threshold:g} applies to sums over the old and the new rows, as if they "
            "were trained at once. --threshold states another at prediction."
        )
    streams = dict(stored.manifest.get("streams", {}))
    if position is not None:
        streams[position.stream_id] = position.batch_number
    save_model(folder, model, schema, base=stored.manifest, notes={"streams": streams})
    runtime.observer.model_in_use(model, schema.features)
    return Updated(model, good_rows(data))


def _widened(schema: Schema, features: int) -> Schema:
    if features <= schema.features:
        return schema
    if len(schema.columns or ()) == schema.features:
        raise InputError(
            f"the new rows have {features} features, and the model's are {schema.features} "
            "named columns, which cannot grow. Train anew."
        )
    return replace(schema, features=features)
