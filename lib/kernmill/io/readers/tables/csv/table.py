"""CSV files as one table. Each has its own layout, and its columns are found by their names."""

from __future__ import annotations

from collections.abc import Iterator

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.io.engine import Engine
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.csv.layout import LayoutReader
from kernmill.io.readers.tables.csv.rows import CsvParser
from kernmill.io.readers.tables.cuts import Framing
from kernmill.io.readers.tables.decoding import Charset
from kernmill.io.readers.tables.header import Layout
from kernmill.io.readers.tables.stretches import Stretch, Stretches
from kernmill.io.readers.tables.table import Rows, Table, Unreadable, Wanted, as_spelled
from kernmill.io.storage.base import Entry, Location


def csv_table(
    engine: Engine, source: Location, files: list[Entry], tasks: int, options: ReadOptions, expected: Expectation
) -> Table | None:
    """None if the files have only blank lines."""
    encoding = Charset.named(options.encoding)
    paths_of = _paths_by_layout(LayoutReader(source.storage, encoding, options, expected), files)
    if not paths_of:
        return None
    framings = {
        path: Framing(layout.header_lines, layout.separator) for layout, paths in paths_of.items() for path in paths
    }
    text = engine.table_text(source, [file for file in files if file.path in framings], tasks, encoding.wide)
    stretches = Stretches(text, framings, encoding)

    def rows(wanted: Wanted) -> Partitions[Rows | Unreadable]:
        parsers: dict[str, CsvParser] = {}
        for layout, paths in paths_of.items():
            parsers |= dict.fromkeys(paths, _parser(paths[0], layout, wanted))

        def parse(stretch: Stretch) -> Iterator[Rows | Unreadable]:
            return parsers[stretch.file].parse(stretch)

        return stretches.parsed(parse, parsers)

    first, (path, *_) = next(iter(paths_of.items()))
    return Table(
        f"{path}:{first.first_line + 1}",
        first.names,
        rows,
        is_text=True,
        respread=text.respread,
        index_columns=first.index_columns,
        dialect={"delimiter": first.separator},
    )


def _paths_by_layout(reader: LayoutReader, files: list[Entry]) -> dict[Layout, list[str]]:
    """Files that are alike share one layout, so that the driver holds their names once."""
    paths = [file.path for file in files]
    paths_of: dict[Layout, list[str]] = {}
    for path, layout in zip(paths, reader.storage.look_at_each(paths, reader.layout), strict=True):
        if layout is not None:
            paths_of.setdefault(layout, []).append(path)
    return paths_of


def _parser(path: str, layout: Layout, wanted: Wanted) -> CsvParser:
    if problem := wanted.problem(layout.names):
        raise InputError(f"{path}:{layout.first_line + 1}: {problem}")
    place_of = {name: place for place, name in enumerate(layout.fields)}
    return CsvParser(layout, [place_of[name] for name in as_spelled(wanted.names, layout.names)], wanted.names)
