"""What a workflow is given: the engine that it runs on, the report that it fills in, and what it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import refuse_overlap
from kernmill.learner.options import AS_TRAINED, BROADCAST_LIMIT, Overrides
from kernmill.learner.task import Sizes
from kernmill.store.folder import StoredModel, load_model
from kernmill.store.manifests import refuse_writing_into_model
from kernmill.workflows.report import Report


@dataclass(frozen=True)
class Runtime:
    """`Runtime()` works in this process. It stays on the driver: a function sent to tasks must not close over it."""

    engine: Engine = field(default_factory=Engine)
    broadcast_limit: int = BROADCAST_LIMIT
    report: Report = field(default_factory=Report)
    sizes: Sizes = field(default_factory=Sizes)

    def locate(self, path: str) -> Location:
        return self.engine.locate(path)

    def refuse_overwriting(self, inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
        """Refuse, before any work, outputs that would overwrite an input or each other."""
        taken = [self.locate(path) for path in inputs if path]
        for output in [self.locate(path) for path in outputs if path]:
            refuse_overlap(output, taken)
            refuse_writing_into_model(output)
            taken.append(output)


Read = Callable[[Expectation], Dataset]


@dataclass(frozen=True)
class Source:
    name: str  # a file, folder or glob, or a catalog table
    options: ReadOptions = ReadOptions()

    @property
    def path(self) -> str | None:
        """None for a catalog table, which no output can overwrite."""
        return None if self.options.format == "table" else self.name

    def read_all(self, engine: Engine, expected: Expectation) -> Dataset:
        """Every row is parsed, even if the options ask for sampled reading, which only a fit can use."""
        return read_dataset(engine, self.name, replace(self.options, read="all"), expected)


def read_source(runtime: Runtime, source: Source, expected: Expectation) -> Dataset:
    with runtime.report.timed("read"):
        return source.read_all(runtime.engine, expected)


def read_for_scoring(runtime: Runtime, source: Source, expected: Expectation) -> Dataset:
    return read_source(replace(runtime, engine=runtime.engine.for_scoring()), source, expected)


def good_rows(data: Dataset) -> int:
    return data.rows - data.bad_rows


def open_model(
    runtime: Runtime, model_path: str, task: str = "auto", version: str | None = None, overrides: Overrides = AS_TRAINED
) -> StoredModel:
    """`task` is the one that the user stated for the data, which must then be the model's."""
    stored = load_model(runtime.locate(model_path), runtime.engine.tasks, version)
    stored = replace(stored, model=stored.model.overridden(**vars(overrides)))
    runtime.report.add_model(stored.model, stored.schema.features)
    if task not in ("auto", stored.model.target_type.task):
        raise InputError(f"--task {task} is not the task that the model was trained for. Leave it out.")
    return stored
