"""Where the report is written: after any outcome, but never over a file that the run uses."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from kernmill.cli.engines import start_engine
from kernmill.cli.report import Report

if TYPE_CHECKING:
    from kernmill.io.engine import Engine
    from kernmill.io.storage.base import Location


class ReportFiles:
    """Storage is imported only where it is used, so that --help stays quick."""

    def __init__(self, paths: list[str], possible_inputs: list[str], resources: ExitStack) -> None:
        self._resources = resources
        self.paths = paths
        self.possible_inputs = possible_inputs  # spared if the run fails before `refuse_overlap` has checked
        self.engine: Engine | None = None  # the run's, once it has started, for remote paths

    def refuse_overlap(self, used: Iterable[Location]) -> None:
        """Refuse, before any work, a report that would overwrite an input or an output. It is then not written."""
        from kernmill.io.storage.safe_writes import refuse_overlap
        from kernmill.store.manifests import refuse_writing_into_model

        taken = list(used)
        requested, self.paths = self.paths, []
        for path in requested:
            try:
                refuse_overlap(self._locate(path), taken)
            except OSError:  # a failing server is what the report is for
                self.paths = requested
                raise
            refuse_writing_into_model(self._locate(path))
            self.paths.append(path)
        self.possible_inputs = []

    def spare_existing(self) -> None:
        self.paths = [path for path in self.paths if self._locate(path).stat() is None]

    def write(self, report: Report) -> None:
        report.stop_clock()
        for path in self.paths:
            self._write_one(path, report)

    def _write_one(self, path: str, report: Report) -> None:
        from kernmill.io.storage.base import is_remote
        from kernmill.io.storage.safe_writes import replace_file
        from kernmill.store.manifests import refuse_writing_into_model

        target, scheme = self._locate(path), path.partition(":")[0] + ":"
        for other in self.possible_inputs:
            is_comparable = os.path.exists(other) or (is_remote(other) and other.startswith(scheme))
            if is_comparable and self._locate(other).contains(target):
                return
        refuse_writing_into_model(target)
        if path.endswith(".html"):
            from kernmill.cli.html_report import page

            text = page(report.as_json(), report.evaluation, report.curves)
        else:
            text = json.dumps(report.as_json(), indent=1, ensure_ascii=False) + "\n"
        replace_file(target, text.encode(errors="replace"))

    def _locate(self, path: str) -> Location:
        """A report's path with no scheme is the driver's own, where a scheduler looks for it."""
        from kernmill.io.engine import Engine
        from kernmill.io.storage.base import is_remote

        if not is_remote(path):
            return Engine().locate(path)
        # Even a run that fails before it starts must replace yesterday's report.
        self.engine = self.engine or start_engine(self._resources, [path])
        return self.engine.locate(path)
