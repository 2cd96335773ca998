"""The first pass over a table. It profiles every batch, and converts those that are as expected.

So a table of plain numbers, or one that is written as its model's training data was, is read only once.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from kernmill.core.errors import InputError
from kernmill.io.readers.chunks import Chunk
from kernmill.io.readers.tables.chunks import TableConverter, is_of_vectors
from kernmill.io.readers.tables.profile import Profile, Profiler, merge_profiles
from kernmill.io.readers.tables.table import Rows, Unreadable


@dataclass(frozen=True)
class Findings:
    profile: Profile = field(default_factory=dict)
    is_converted: bool = True
    has_vectors: bool = False

    def merge(self, other: Findings) -> Findings:
        return Findings(
            merge_profiles(self.profile, other.profile),
            self.is_converted and other.is_converted,
            self.has_vectors or other.has_vectors,
        )


@dataclass(frozen=True)
class FirstChunk(Chunk):
    findings: Findings = Findings()

    def outline(self) -> Chunk:
        return Chunk(**{entry.name: getattr(self, entry.name) for entry in fields(Chunk)}).outline()


def findings_of(chunk: Chunk) -> Findings:
    return chunk.findings if isinstance(chunk, FirstChunk) else Findings()


@dataclass(frozen=True)
class FirstLook:
    converter: TableConverter
    profiler: Profiler

    def chunk(self, rows: Rows | Unreadable) -> Chunk:
        if isinstance(rows, Unreadable) or not len(rows.batch):
            return self.converter.chunk(rows)
        if is_of_vectors(rows.batch, self.converter.columns.features):
            return FirstChunk(**vars(self.converter.chunk(rows)), findings=Findings(has_vectors=True))
        try:
            profile = self.profiler.profile(rows.batch)
        except InputError as error:
            raise InputError(f"{rows.file}: {error}") from None
        if not self.converter.fields.is_settled and any(column.others for column in profile.values()):
            return FirstChunk(rows.file, rows.order, findings=Findings(profile, is_converted=False))
        return FirstChunk(**vars(self.converter.chunk(rows)), findings=Findings(profile))
