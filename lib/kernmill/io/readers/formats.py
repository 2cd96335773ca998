"""From a path or a table's name to a data set, whatever the format and the engine.

What reads tables is imported late, since libsvm input can do without pyarrow.
"""

from __future__ import annotations

import re
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

from kernmill.core.errors import InputError, assume
from kernmill.core.options import options_of
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.chunks import Chunk, IssueKind, Survey
from kernmill.io.readers.dataset import Dataset, assemble
from kernmill.io.readers.libsvm.parser import LibsvmParser
from kernmill.io.readers.listing import Listing, list_files
from kernmill.io.readers.options import TRAINING, ColumnOptions, Expectation, ReadOptions
from kernmill.io.readers.tables.table import Table
from kernmill.io.readers.text import TextSource, read_until_refused
from kernmill.io.storage.base import Entry, Location
from kernmill.targets.names import TASKS, target_type_of

_TABLE_ONLY = (
    "features_col",
    "label_col",
    "label_separator",
    "weight_col",
    "id_col",
    "delimiter",
    "encoding",
    "skip_rows",
    "sheet",
    *(entry.name for entry in options_of(ColumnOptions) if entry.name != "keep_values"),
)


def read_dataset(engine: Engine, path: str, options: ReadOptions, expected: Expectation = TRAINING) -> Dataset:
    if options.format == "table":
        return _read_table(engine.catalog_table(path), path, options, expected)
    return read_files(engine, list_files(engine.locate(path)), options, expected)


def _read_table(table: Table, name: str, options: ReadOptions, expected: Expectation) -> Dataset:
    from kernmill.io.readers.tables.dataset import read_table

    return read_table(table, name, options, expected)


def check_columns(engine: Engine, path: str, options: ReadOptions, expected: Expectation) -> None:
    """Refuses a table that lacks a column, without converting its rows. Files that are yet to arrive pass."""
    from kernmill.io.readers.tables.columns import choose_columns

    if options.format == "table":
        choose_columns(engine.catalog_table(path), options, expected)
        return
    source = engine.locate(path)
    if not (source.stat() or source.storage.glob(source.path)):
        return
    listing = _data_only(list_files(source), options)
    if _common_format(listing, options) != "libsvm" and (table := open_table(engine, listing, options, expected)):
        table.rows(choose_columns(table, options, expected).wanted)


def read_without_model(engine: Engine, path: str, multilabel: bool | None, index_base: int | str) -> Dataset:
    """For `read_libsvm`, whose result cannot carry the index base to the next file as a model does."""
    options = ReadOptions(format="libsvm", task="multilabel" if multilabel else "auto", index_base=str(index_base))
    tasks = tuple(task for task in TASKS if multilabel is None or target_type_of(task).one_label_a_row)
    data = read_dataset(engine, path, options, Expectation(tasks=tasks))
    if index_base == "auto" and data.schema.index_base == 0:
        assume(f"{path} is zero-based, since it has an index 0. State index_base=0 for its test files, which may not.")
    return data


def _format_of(path: str) -> str | None:
    match = re.search(r"\.(parquet|csv|tsv|arff|jsonl|ndjson|xlsx|xlsm|xls)(\.(gz|bz2|xz|zst))?$", path, re.IGNORECASE)
    if match is None:
        return None
    extension = match[1].lower()
    return "excel" if extension.startswith("xls") else {"tsv": "csv", "ndjson": "jsonl"}.get(extension, extension)


def _common_format(listing: Listing, options: ReadOptions) -> str:
    """As stated, or else as the files' or their folder's extension says."""
    source = listing.source
    if options.format == "delta" and listing.delta is None:
        raise InputError(
            f"{source} is no Delta table: it has no _delta_log. Name the table's folder, or drop --format."
        )
    stated = "parquet" if options.format == "delta" else options.format
    example_of: dict[str, Entry] = {}
    for file in listing.files:
        example_of[stated or _format_of(file.path) or _format_of(source.path) or "libsvm"] = file
    if len(example_of) > 1:
        examples = " and ".join(f"{name} ({file.name})" for name, file in example_of.items())
        raise InputError(f"{source} holds files of several formats: {examples}. Choose with a glob, or state --format.")
    return next(iter(example_of), "libsvm")


def _data_only(listing: Listing, options: ReadOptions) -> Listing:
    """Without empty files, and without the XML files that name the labels of ARFF files."""
    files = [file for file in listing.files if file.size != 0]
    if len(files) > 1 and any((options.format or _format_of(file.path)) == "arff" for file in files):
        files = [file for file in files if not file.name.lower().endswith(".xml")]
    return replace(listing, files=files)


def open_table(engine: Engine, listing: Listing, options: ReadOptions, expected: Expectation) -> Table | None:
    """None if the files hold no text but blanks."""
    from kernmill.io.readers.tables.partition_columns import with_partition_columns

    source, files = listing.source, listing.files
    for file in files:
        if file.size is None and source.storage.stat(file.path):
            raise InputError(f"{file.path} is a pipe, and a table is read more than once. Save it to a file first.")
    file_format = _common_format(listing, options)
    if options.sheet and file_format != "excel":
        raise InputError(f"--sheet is for Excel workbooks, and {source} is read as {file_format}. See --format.")
    if file_format == "excel" and not (find_spec("openpyxl") and find_spec("xlrd")):
        raise InputError(f"{source} needs the excel extra. In a clone of Kernmill, run pip install '.[excel]'.")
    if file_format == "parquet":  # Spark has a reader of its own
        tasks = options.partitions or engine.task_count(files)
        table = engine.parquet_table(source, files, tasks, listing.declared_schema)
    else:  # each of the other formats has a module of its name
        reader = import_module(f"kernmill.io.readers.tables.{file_format}")
        table = reader.open_table(engine, listing, options, expected)
    return with_partition_columns(table, listing) if table else None


def read_files(engine: Engine, listing: Listing, options: ReadOptions, expected: Expectation) -> Dataset:
    listing = _data_only(listing, options)
    source, files = listing.source, listing.files
    if _common_format(listing, options) != "libsvm":
        if table := open_table(engine, listing, options, expected):
            return _read_table(table, source.path, options, expected)
        files = []  # the input is empty
    if files:
        _check_libsvm_options(source, options, expected)
    tasks = options.partitions or engine.task_count(files)
    runs, well_spread = engine.text_pieces(source, files, tasks)
    chunks = _parsed(runs, options, expected)
    return assemble(Survey(chunks), source.path, options, expected, respread=None if well_spread else tasks)


def _check_libsvm_options(source: Location, options: ReadOptions, expected: Expectation) -> None:
    if expected.schema and not expected.schema.takes_matrices:
        raise InputError(
            f"{source} is read as libsvm, and the model encodes a table's columns. Give it a table, or see --format."
        )
    for name in _TABLE_ONLY:
        if getattr(options, name):
            raise InputError(f"--{name.replace('_', '-')} is for tables, and {source} is read as libsvm. See --format.")
    if expected.schema and expected.schema.index_base_assumed and options.index_base == "auto":
        assume(
            f"index 1 in {source} is the model's first feature, as libsvm files count from 1. "
            "If this one counts from 0, state --index-base 0."
        )


def _parsed(runs: Partitions[list[TextSource]], options: ReadOptions, expected: Expectation) -> Partitions[Chunk]:
    base = expected.index_base(options)
    is_sampled, most_fractions = options.read == "sampled", expected.most_fractions(options)
    parser = LibsvmParser(bool(options.label_weights), base, expected.model_width, is_sampled, most_fractions)
    refusing = (IssueKind.BAD_ROW,) if expected.needs_labels is False else (IssueKind.BAD_ROW, IssueKind.BAD_LABEL)
    return read_until_refused(
        runs,
        parser.parse_run,
        lambda chunk: chunk.count(IssueKind.FATAL) or chunk.count(*refusing) > options.max_bad_rows,
    )
