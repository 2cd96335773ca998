"""Watching the rows that a model is applied to for drift."""

from __future__ import annotations

from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.workflows.runtime import Runtime


def watch_for_drift(runtime: Runtime, data: Dataset, trained: Schema, subject: str = "the training data") -> None:
    """It takes one pass, for a model that has summaries of its columns."""
    if trained.summaries and trained.kinds and len(data.schema.kinds) == len(trained.kinds):
        from kernmill.data.encoding.drift import measure_drift

        runtime.observer.drift_measured(measure_drift(data.as_read, trained, subject))
