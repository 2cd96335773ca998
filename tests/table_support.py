"""Table files as their readers give them, before any column is converted."""

from collections import Counter
from dataclasses import dataclass, field

from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import open_table
from kernmill.io.readers.listing import list_files
from kernmill.io.readers.options import TRAINING, ReadOptions
from kernmill.io.readers.tables.table import Table, Unreadable, Wanted


@dataclass
class Read:
    table: Table
    rows: list = field(default_factory=list)  # as lists of values; None if malformed
    lines: list = field(default_factory=list)
    malformed: dict = field(default_factory=dict)  # by line
    parts: int = 0
    types: list = field(default_factory=list)


def with_sizes(engine=None, **sizes):
    """An engine that cuts even the smallest table, unless the sizes say otherwise."""
    engine = engine or Engine()
    for name, size in {"min_table_split": 1, **sizes}.items():
        assert hasattr(engine, name)
        setattr(engine, name, size)
    return engine


def read(path, columns=None, engine=None, expected=TRAINING, **options):
    engine = engine or Engine()
    table = open_table(engine, list_files(engine.locate(str(path))), ReadOptions(**options), expected)
    parts = table.rows(Wanted(list(columns or table.names))).collect()
    result, lines_before = Read(table, parts=len(parts)), Counter()
    for part in sorted(parts, key=lambda part: (part.file, part.order)):
        first_line = lines_before[part.file] + 1
        if isinstance(part, Unreadable):
            line = "" if part.line is None else f":{first_line + part.line}"
            raise InputError(f"{part.file}{line}: {part.message}")
        lines = range(len(part.batch)) if part.lines is None else part.lines.tolist()
        values = zip(*(column.to_pylist() for column in part.batch.columns), strict=True)
        result.types = part.batch.schema.types
        result.rows += [None if row in part.malformed else list(own) for row, own in enumerate(values)]
        result.lines += [first_line + line for line in lines]
        result.malformed |= {first_line + lines[row]: cause for row, cause in part.malformed.items()}
        lines_before[part.file] += part.line_count or len(part.batch)
    return result


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
