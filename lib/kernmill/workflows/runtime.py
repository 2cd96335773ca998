"""What a workflow is given: the engine that it runs on, the report that it fills in, and what it reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from kernmill.io.engine import Engine
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import refuse_overlap
from kernmill.learner.options import BROADCAST_LIMIT
from kernmill.store.manifests import refuse_writing_into_model
from kernmill.workflows.report import Report


@dataclass(frozen=True)
class Runtime:
    """`Runtime()` works in this process. It stays on the driver: a function sent to tasks must not close over it."""

    engine: Engine = field(default_factory=Engine)
    broadcast_limit: int = BROADCAST_LIMIT
    report: Report = field(default_factory=Report)

    def locate(self, path: str) -> Location:
        return self.engine.locate(path)

    def refuse_overwriting(self, inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
        """Refuse, before any work, outputs that would overwrite an input or each other."""
        taken = [self.locate(path) for path in inputs if path]
        for output in [self.locate(path) for path in outputs if path]:
            refuse_overlap(output, taken)
            refuse_writing_into_model(output)
            taken.append(output)
