"""One run of a command: the engine that it starts, and the files that its report is written to.

Storage and Spark are imported where they are used, so that --help stays quick.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

from kernmill.cli.options import Settings
from kernmill.core.errors import InputError
from kernmill.workflows.report import Report

if TYPE_CHECKING:
    from kernmill.io.engine import Engine
    from kernmill.io.storage.base import Location
    from kernmill.workflows.runtime import Runtime


class Run(ExitStack):
    """The report is written after any outcome, but never over a file that the run uses.

    Leaving the context stops Spark, which must stay up until the reports are written, since they may be remote.
    """

    def __init__(self, report_paths: list[str], possible_inputs: list[str]) -> None:
        super().__init__()
        self.report = Report(prints=True)
        self._report_paths = report_paths
        self._possible_inputs = possible_inputs  # spared if the run fails before `start` has checked
        self._engine: Engine | None = None
        self._started = time.monotonic()

    def adopt(self, settings: Settings) -> None:
        """Take the paths from the settings, in place of those that the arguments suggested."""
        self._report_paths = list(settings.options.report)
        self.report.wants_importance = any(path.endswith(".html") for path in self._report_paths)
        paths = {name: path for name in ("data", "test", "model") if (path := settings.given.get(name))}
        self.report.add(**paths)
        self._possible_inputs += filter(None, [*paths.values(), settings.given.get("validation_data")])

    def start(self, settings: Settings, *other_paths: str | None) -> Runtime:
        """The runtime for a workflow that reads or writes the paths of the settings, and these others."""
        from kernmill.workflows.runtime import Runtime

        job = settings.job
        data = [settings.source(name).path for name in (job.data, job.test) if name]
        paths = [*data, job.model, job.output, job.checkpoint, *job.reports]
        paths += map(settings.given.get, ("validation_data", "start_from"))
        used = list(filter(None, [*paths, *other_paths]))
        engine = self.start_engine(settings, used)
        self._refuse_reports_over([engine.locate(path) for path in used])
        return Runtime(engine, settings.options.broadcast_limit, self.report)

    def start_engine(self, settings: Settings, paths: list[str]) -> Engine:
        master, remote, catalog = settings.options.master, settings.options.remote, settings.reading.format == "table"
        if master and remote:
            raise InputError("--master and --remote name two kinds of Spark session. Keep one.")
        if master or remote or catalog or settings.command == "stream":
            self._engine = self._spark_engine(master, remote, catalog)
        else:
            self._engine = self._engine_for([*paths, *self._report_paths])
        self.report.add(engine=self._engine.name)
        return self._engine

    def _engine_for(self, paths: Iterable[str]) -> Engine:
        from kernmill.io.engine import Engine

        return self._spark_engine() if under_spark_submit() or any(map(_needs_hadoop, paths)) else Engine()

    def _spark_engine(self, master: str | None = None, remote: str | None = None, catalog: bool = False) -> Engine:
        from kernmill.spark._engine import engine_for
        from kernmill.spark._session import connect_session, spark_session

        session = connect_session(remote) if remote else spark_session(master, under_spark_submit(), catalog)
        return engine_for(self.enter_context(session))

    def _refuse_reports_over(self, used: list[Location]) -> None:
        """Refuse, before any work, a report that would overwrite an input or an output. It is then not written."""
        from kernmill.io.storage.safe_writes import refuse_overlap
        from kernmill.store.manifests import refuse_writing_into_model

        requested, self._report_paths = self._report_paths, []
        for path in requested:
            try:
                refuse_overlap(self._locate(path), used)
            except OSError:  # a failing server is what the report is for
                self._report_paths = requested
                raise
            refuse_writing_into_model(self._locate(path))
            self._report_paths.append(path)
        self._possible_inputs = []

    def keep_existing_reports(self) -> None:
        self._report_paths = [path for path in self._report_paths if self._locate(path).stat() is None]

    def write_reports(self) -> None:
        self.report.fields["seconds"]["total"] = time.monotonic() - self._started
        for path in self._report_paths:
            self._write_report(path)

    def _write_report(self, path: str) -> None:
        from kernmill.io.storage.base import is_remote
        from kernmill.io.storage.safe_writes import replace_file
        from kernmill.store.manifests import refuse_writing_into_model

        target, scheme = self._locate(path), path.partition(":")[0] + ":"
        for other in self._possible_inputs:
            is_comparable = os.path.exists(other) or (is_remote(other) and other.startswith(scheme))
            if is_comparable and self._locate(other).contains(target):
                return
        refuse_writing_into_model(target)
        if path.endswith(".html"):
            from kernmill.cli.html_report import page

            text = page(self.report.as_json(), self.report.evaluation, self.report.curves, self.report.path)
        else:
            text = json.dumps(self.report.as_json(), indent=1, ensure_ascii=False) + "\n"
        replace_file(target, text.encode(errors="replace"))

    def _locate(self, path: str) -> Location:
        """A report's path with no scheme is the driver's own, where a scheduler looks for it."""
        from kernmill.io.engine import Engine
        from kernmill.io.storage.base import is_remote

        if not is_remote(path):
            return Engine().locate(path)
        # Even a run that fails before it starts must replace yesterday's report.
        self._engine = self._engine or self._engine_for([path])
        return self._engine.locate(path)


def under_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _needs_hadoop(path: str) -> bool:
    """Without the cloud extra, an object store may still be one that Hadoop knows."""
    from kernmill.io.storage.base import is_object_uri, is_remote

    if is_object_uri(path):
        return find_spec("obstore") is None and bool(os.environ.get("JAVA_HOME") or shutil.which("java"))
    return is_remote(path)
