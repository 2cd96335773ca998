"""Opening a stored model."""

from __future__ import annotations

from dataclasses import replace

from kernmill.core.errors import InputError
from kernmill.store.folder import StoredModel, load_model
from kernmill.workflows.options import Stated
from kernmill.workflows.runtime import Runtime


def open_model(
    runtime: Runtime, model_path: str, task: str = "auto", version: str | None = None, overrides: Stated | None = None
) -> StoredModel:
    """`task` is the one that the user stated for the data, which must then be the model's."""
    stored = load_model(runtime.locate(model_path), runtime.engine.tasks, version)
    stored = replace(stored, model=stored.model.overridden(**overrides or {}))
    runtime.observer.model_in_use(stored.model, stored.schema.features)
    if task not in ("auto", stored.model.target_type.task):
        raise InputError(f"--task {task} is not the task that the model was trained for. Leave it out.")
    return stored
