"""The first pass over a table. It converts each batch as far as it can, and finds whether a second pass must follow.

So a table of plain numbers, or one that is written as its model's training data was, is read only once.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields, replace

from kernmill.core.errors import InputError
from kernmill.data.columns.base import gap_counts
from kernmill.data.respelling import Evidence
from kernmill.io.readers.chunks import Chunk
from kernmill.io.readers.tables.chunks import TableConverter
from kernmill.io.readers.tables.label_fractions import Fractions
from kernmill.io.readers.tables.profile import Profiler, TableProfile
from kernmill.io.readers.tables.table import Rows, Unreadable


@dataclass(frozen=True)
class Findings:
    profile: TableProfile = field(default_factory=TableProfile)  # of training data
    gaps: Counter[str] = field(default_factory=Counter)  # by column, of data for a model
    is_as_expected: bool = True
    has_vectors: bool = False
    fractions: Fractions = Fractions()  # among the labels, while they may be quantities

    def merge(self, other: Findings) -> Findings:
        return Findings(
            self.profile.merge(other.profile),
            self.gaps + other.gaps,
            self.is_as_expected and other.is_as_expected,
            self.has_vectors or other.has_vectors,
            self.fractions.merge(other.fractions),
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
    """With a profiler it expects numbers, and profiles every batch. Without one, a model has settled the kinds."""

    converter: TableConverter
    profiler: Profiler | None = None
    most_fractions: int | None = None  # if the labels may be quantities; with more, they are

    def chunk(self, rows: Rows | Unreadable) -> Chunk:
        if isinstance(rows, Unreadable) or not len(rows.batch):
            return self.converter.chunk(rows)
        has_vectors = self.converter.is_of_vectors(rows.batch)
        if self.profiler:
            return self._profiled(rows, self.profiler, has_vectors)
        if has_vectors:
            return FirstChunk(**vars(self.converter.chunk(rows)), findings=Findings(has_vectors=True))
        return self._as_trained(rows)

    def _profiled(self, rows: Rows, profiler: Profiler, has_vectors: bool) -> Chunk:
        try:
            profile = TableProfile() if has_vectors else profiler.profile(rows.batch)
        except InputError as error:
            raise InputError(f"{rows.file}: {error}") from None
        findings = Findings(profile, has_vectors=has_vectors, fractions=self._fractions(rows))
        has_others = any(column.others or column.has_vector_type for column in profile.others.values())
        if has_others or findings.fractions.with_point > (self.most_fractions or 0):
            return FirstChunk(rows.file, rows.order, findings=replace(findings, is_as_expected=False))
        return FirstChunk(**vars(self.converter.chunk(rows)), findings=findings)

    def _fractions(self, rows: Rows) -> Fractions:
        labels = self.converter.columns.labels
        if labels is None or self.most_fractions is None:
            return Fractions()
        return Fractions.of(rows.batch[labels.columns[0]], labels.from_text)

    def _as_trained(self, rows: Rows) -> Chunk:
        converter = self.converter
        chunk = converter.chunk(rows)
        if chunk.block is None:
            return chunk
        counts = zip(converter.kinds, gap_counts(chunk.block, converter.kinds).tolist(), strict=True)
        gaps = Counter({column.name: count for column, count in counts})
        is_disputed = False
        if chunk.block.skipped is not None:
            bad_rows, kinds = rows.batch.filter(chunk.block.skipped), converter.all_kinds
            is_disputed = Evidence.of(kinds, bad_rows, converter.rules).disputes(kinds)
        findings = Findings(gaps=gaps, is_as_expected=not is_disputed)
        return FirstChunk(**vars(chunk), findings=findings)
