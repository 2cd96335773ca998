"""The options that only the command line has, and the table of all options by name."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.core.options import (
    PATH,
    POSITIVE,
    REPEATED,
    SIZE,
    SWITCH,
    TEXT,
    THREADS,
    Options,
    choice,
    option,
    options_of,
    whole,
)
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.options import BROADCAST_LIMIT
from kernmill.methods import LEARNER_OPTIONS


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
