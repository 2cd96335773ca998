"""The options that only the command line has, and the settings that the flags and the configuration file give."""

from __future__ import annotations

import difflib
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from kernmill.core.errors import InputError
from kernmill.core.options import (
    PATH,
    POSITIVE,
    REPEATED,
    SIZE,
    SWITCH,
    TEXT,
    THREADS,
    Option,
    Options,
    choice,
    option,
    options_of,
    whole,
)
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.options import BROADCAST_LIMIT, OVERRIDES, Overrides
from kernmill.methods import LEARNER_OPTIONS

if TYPE_CHECKING:
    from kernmill.workflows.request import Request
    from kernmill.workflows.runtime import Source

Declaration = TypeVar("Declaration", bound=Options)


@dataclass(frozen=True)
class RunOptions(Options):
    master: str | None = option(None, TEXT, "Run on Spark: local[2], spark://host:7077, yarn. Unset: in-process.")
    remote: str | None = option(None, replace(TEXT, placeholder="URL"), "Run through Spark Connect: sc://host:15002.")
    threads: int | None = option(
        None, THREADS, "Threads in this process; -1 is all cores. Unset: those available, up to OMP_NUM_THREADS."
    )
    broadcast_limit: int = option(
        BROADCAST_LIMIT, SIZE, "A larger SML or cells model stays in its partitions; 0 forces that."
    )
    config: str | None = option(None, PATH, "A TOML file with the flags' names as keys. Flags override it.")
    report: tuple[str, ...] = option((), REPEATED, "Write a .json or .html report. May be repeated.")
    quiet: bool = option(False, SWITCH, "Print no progress.")


@dataclass(frozen=True)
class JobOptions(Options):
    """Each command takes a few of these."""

    data: str = option(None, PATH, "A file, folder or glob, local or a URI; or a catalog table.")
    model: str = option(None, PATH, "The model folder.")
    test: str | None = option(None, PATH, "Data to evaluate the new model on.")
    output: str | None = option(None, PATH, "Where to write. Predictions: .parquet, .jsonl or .csv; unset, printed.")
    top_k: int | None = option(
        None, whole(1), "Give only the best labels and their scores. explain: so many reasons and neighbours; unset, 5."
    )
    sample_rows: int | None = option(
        None, whole(1), "Explain a sample of about this many rows. Unset: all with --output, else up to 2,000."
    )
    require: tuple[str, ...] = option(
        (),
        REPEATED,
        "Exit 3 unless this holds, as in 'accuracy>=0.98', 'recall[fraud]>=0.9' or 'drift<=0.25'. May be repeated.",
    )
    folds: int = option(10, whole(2), "Number of folds.")
    split: str | None = option(
        None,
        choice("shuffled", "modulo", "time", "groups"),
        "Folds at random, by row number modulo folds, by time or by groups. Unset: by --time-col, else by --group-col, "
        "else shuffled.",
    )
    window: int | None = option(None, whole(1), "Keep only this many of the newest rows.")
    to: str | None = option(None, TEXT, "export: onnx or libsvm. rollback: the version; unset, the one before.")
    precision: str | None = option(
        None, choice("float32", "float64"), "The type of an ONNX graph's number inputs. Unset: float64 where needed."
    )
    run_id: str | None = option(None, TEXT, "Names the run; repeating a finished run changes nothing. Unset: the date.")
    date: str | None = option(None, TEXT, "The day, YYYY-MM-DD, put into paths. Unset: the run id's, else today (UTC).")
    checkpoint: str = option(None, PATH, "The stream's checkpoint folder.")
    interval: float = option(10.0, POSITIVE, "Seconds between looks at the stream.")
    once: bool = option(False, SWITCH, "Take what the stream has now, then stop.")
    files_per_batch: int | None = option(None, whole(1), "Most files in one batch of the stream.")
    reports: tuple[str, ...] = option((), REPEATED, "JSON reports written by kernmill cv.")


OPTIONS = LEARNER_OPTIONS | {
    entry.name: entry for declaration in (ReadOptions, RunOptions, JobOptions) for entry in options_of(declaration)
}


@dataclass(frozen=True)
class Settings:
    """The workflows' types are imported where they are used, since `kernmill --help` imports no NumPy."""

    command: str
    given: Mapping[str, Any]  # the values that the user gave, checked one by one
    sections: Mapping[str, Mapping[str, object]]  # a pipeline's, not yet checked
    from_flags: frozenset[str]  # the names in `given` that no configuration file supplied

    @cached_property
    def job(self) -> JobOptions:
        return self._build(JobOptions)

    @cached_property
    def options(self) -> RunOptions:
        return self._build(RunOptions)

    @cached_property
    def reading(self) -> ReadOptions:
        return self._build(ReadOptions)

    @property
    def overrides(self) -> Overrides:
        return Overrides(**self._among(OVERRIDES))

    @cached_property
    def request(self) -> Request:
        from kernmill.workflows.request import Request

        return Request(**self._among(LEARNER_OPTIONS))

    def source(self, name: str | None = None) -> Source:
        """The command's data, or other data that is read in the same way."""
        from kernmill.workflows.runtime import Source

        return Source(name or self.job.data, self.reading)

    def section(self, title: str, step: type[Declaration]) -> Declaration:
        known = {entry.name: entry for entry in options_of(step)}
        return step(**checked_keys(self.sections.get(title, {}), known, f"{self.options.config} [{title}]"))

    def replaced(self, **values: object) -> Settings:
        return replace(self, given={**self.given, **values})

    def _build(self, declaration: type[Declaration]) -> Declaration:
        return declaration(**self._among([entry.name for entry in options_of(declaration)]))

    def _among(self, names: Container[str]) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name in names}


def checked_keys(table: Mapping[str, object], known: Mapping[str, Option], origin: str) -> dict[str, object]:
    """The converted values of a TOML table, by option name. `origin` is where messages say that the table is."""
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known or name == "config":
            close = difflib.get_close_matches(name, known, n=1) or [other for other in known if other.lower() == name]
            remedy = f"Did you mean {close[0].replace('_', '-')!r}?" if close else "Keys are the flags' names."
            raise InputError(f"{origin}: unknown key {key!r}. {remedy}")
        try:
            values[name] = known[name].read(value)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
    return values
