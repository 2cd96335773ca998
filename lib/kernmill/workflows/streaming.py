"""Learning from a stream's batches, or scoring them. The caller supplies the batches, and closes their source."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from kernmill.core import progress
from kernmill.core.errors import InputError
from kernmill.io.readers.options import Expectation
from kernmill.learner.options import AS_TRAINED, Overrides
from kernmill.sml.fit import updatable
from kernmill.sml.options import SML_METHODS
from kernmill.store.folder import check_storable, save_model
from kernmill.store.manifests import ConcurrentChange, live_manifest
from kernmill.workflows.gates import watch_for_drift
from kernmill.workflows.predicting import write_scores
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source, good_rows, open_model
from kernmill.workflows.train import fit, read_training
from kernmill.workflows.updating import Batch, add_rows, is_stored


@dataclass(frozen=True)
class Stream:
    source: Source  # the watched folder
    checkpoint: str
    batches: Iterable[Batch]


@dataclass(frozen=True)
class StreamTotals:
    batches: int
    rows: int


def with_stream_method(request: Request) -> Request:
    """The learner options with a method that can be updated: the stated one, or sml-ridge."""
    method = request.method or "sml-ridge"
    if method not in SML_METHODS:
        raise InputError(
            "a stream trains sml or sml-ridge. To score it with a stored SVM, use --output and no --method."
        )
    return request.replaced(method=method)


def learn_from_stream(
    runtime: Runtime, stream: Stream, model_path: str, request: Request, window: int | None = None
) -> StreamTotals:
    """The first rows train a model, unless one is stored. Later rows update it, each batch exactly once."""
    request = with_stream_method(request)
    runtime.refuse_overwriting(
        inputs=[stream.source.path, request.common.validation_data], outputs=[model_path, stream.checkpoint]
    )
    folder = runtime.locate(model_path)
    check_storable(folder)

    def start_model(batch: Batch) -> int:
        training = read_training(runtime, stream.source, request, batch=batch.read)
        data = training.dataset
        if good_rows(data):
            fitted = fit(runtime, training, data.blocks, request)
            model = updatable(fitted.model)
            runtime.report.show_model(model, fitted.schema.features)
            save_model(folder, model, fitted.schema, base={}, notes={"streams": {batch.stream_id: batch.number}})
        return good_rows(data)

    def learn(batch: Batch) -> int:
        if live_manifest(folder) is None:
            with suppress(ConcurrentChange):  # another stream has started the model, so this batch updates that
                return start_model(batch)
        if is_stored(batch, live_manifest(folder) or {}):
            return 0
        return add_rows(runtime, batch.read, model_path, stream.source.options.task, window, batch)

    return _consume(runtime, stream.batches, learn)


def score_stream(
    runtime: Runtime,
    stream: Stream,
    model_path: str,
    output: str,
    top_k: int | None = None,
    overrides: Overrides = AS_TRAINED,
) -> StreamTotals:
    """Each batch is scored by the model that is live then, into a file that a repeat of the batch replaces."""
    reading = stream.source.options
    runtime.refuse_overwriting(inputs=[stream.source.path, model_path], outputs=[output, stream.checkpoint])
    open_model(runtime, model_path, reading.task, overrides=overrides)  # a wrong path is reported before any batch

    def score(batch: Batch) -> int:
        stored = open_model(runtime, model_path, reading.task, overrides=overrides)
        data = batch.read(Expectation(stored.schema, stored.model.target_type, needs_labels=False, may_be_empty=True))
        if data.rows:
            file = f"{output}/batch-{batch.number:09d}-{batch.stream_id[:8]}.parquet"
            watch_for_drift(runtime, data, stored.schema)
            write_scores(runtime, stored.model, data, top_k, file, in_parts=False)
        return data.rows

    return _consume(runtime, stream.batches, score)


def _consume(runtime: Runtime, batches: Iterable[Batch], handle: Callable[[Batch], int]) -> StreamTotals:
    """`handle` returns the number of rows that it used."""
    totals = StreamTotals(batches=0, rows=0)
    runtime.report.add(**vars(totals))
    for batch in batches:
        rows = handle(batch)
        totals = StreamTotals(totals.batches + 1, totals.rows + rows)
        runtime.report.add(**vars(totals))
        runtime.report.show_assumptions()
        progress.note(f"Batch {batch.number}: {rows:,} rows")
    return totals
