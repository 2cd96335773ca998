"""What a command is handed: its options, its report, and the means to start the engine that they ask for."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from kernmill.cli.engines import start_engine
from kernmill.cli.options import JobOptions, RunOptions
from kernmill.cli.report import Report
from kernmill.cli.report_files import ReportFiles
from kernmill.cli.settings import Settings
from kernmill.core.errors import InputError
from kernmill.io.readers.options import ReadOptions

if TYPE_CHECKING:
    from kernmill.io.engine import Engine
    from kernmill.workflows.runtime import Runtime


class Run:
    def __init__(self, settings: Settings, report: Report, report_files: ReportFiles, resources: ExitStack) -> None:
        self.settings = settings
        self.job = settings.build(JobOptions)
        self.options = settings.build(RunOptions)
        self.reading = settings.build(ReadOptions)
        self.report = report
        self.report_files = report_files
        self.resources = resources  # closed after the reports are written
        report_files.paths = list(self.options.report)
        report.wants_importance = any(path.endswith(".html") for path in self.options.report)
        report.add(**{name: path for name in ("data", "test", "model") if (path := getattr(self.job, name))})
        stated_path = settings.given.get("validation_data")
        self.validation_path = str(stated_path) if stated_path else None
        inputs = (self.job.data, self.job.test, self.job.model, self.validation_path)
        report_files.possible_inputs += [path for path in inputs if path]

    def start(self, used_paths: Iterable[str | None], job: JobOptions | None = None) -> Runtime:
        """The runtime for a workflow that reads or writes `used_paths`, which no report may then overwrite.

        `job` stands in for the stated one, where that has placeholders in its paths.
        """
        from kernmill.workflows.runtime import Runtime

        engine = self.start_engine(self.options.master, job or self.job)
        self.report_files.refuse_overlap([engine.locate(path) for path in (*used_paths, self.validation_path) if path])
        return Runtime(engine, self.options.broadcast_limit, observer=self.report)

    def start_engine(self, master: str | None, job: JobOptions) -> Engine:
        if master and self.options.remote:
            raise InputError("--master and --remote name two kinds of Spark session. Keep one.")
        paths = [job.data, job.model, job.test, job.output, self.validation_path, *self.report_files.paths]
        engine = start_engine(
            self.resources,
            filter(None, paths),
            master,
            self.options.remote,
            catalog=self.reading.format == "table",
            needs_spark=self.settings.command == "stream",
        )
        self.report.add(engine=engine.name)
        self.report_files.engine = engine
        return engine
