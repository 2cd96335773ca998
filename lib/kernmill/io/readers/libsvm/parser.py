"""The libsvm format: pieces of text become chunks, on whichever engine holds them."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import cast

import numpy as np

from kernmill.core.arrays import Array, offsets, owners, ragged_take
from kernmill.core.errors import InputError, quoted
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, compact, csr
from kernmill.io.readers.chunks import PLACES_SHOWN, Chunk, Header, IssueKind, RowIssues
from kernmill.io.readers.labels import note_label_issues, numbers_of
from kernmill.io.readers.libsvm import scanner
from kernmill.io.readers.libsvm.scanner import FAULT, FLAGS, LABELS_END, LINE, START, VALUES_END, VERDICT
from kernmill.io.readers.text import LONG_LINE, TABLE_HINT, Piece, TextSource, joined_pieces, terminated

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*(\d{1,18})[ \t]+(\d{1,10})[ \t]+(\d{1,10})[ \t]*(?=[\r\n])")
_ZERO = np.zeros(1, np.int32)
_LINE = re.compile(rb"[^\r\n]{0,200}")
_TOKEN = re.compile(rb"[^ \t\r\n]{0,200}")
_WEIGHT_HINT = " If lines start with label:weight, use --label-weights."
_NO_NUMBER = "starts with no number within ±3.4e38. Correct it, or see --max-bad-rows."
_NO_LABEL = f"has no label.{_WEIGHT_HINT} If a row may have an empty label set, train with --task multilabel."


@cache
def _numbers_below(limit: int) -> Array:
    numbers = np.arange(limit)
    numbers.flags.writeable = False
    return numbers


def _counting(count: int) -> Array:
    """0 to count − 1, shared between chunks: fresh memory costs as much as scanning labels."""
    return _numbers_below(1 << count.bit_length())[:count]


class _Scanned:
    """One text's rows, with the indices as written."""

    def __init__(self, text: bytes, label_weights: bool, labels_only: bool = False) -> None:
        self.text = text
        characters, has_returns = np.frombuffer(text, np.uint8), b"\r" in text
        most_values = 0 if labels_only else len(text) // 4 + 1  # the shortest pair, with its blank, is "1:1 "
        indices, values = np.empty(most_values, np.int32), np.empty(most_values)

        # Guessing the number of rows and labels is faster than counting them. The scanner says if room ran out.
        room, row_count = len(text) // 256 + 16, -1
        while row_count < 0:
            room *= 4
            rows = np.empty((7, room), np.int32)  # the scanner's fields, LINE to FLAGS
            weights = np.empty(room if label_weights else 0)
            label_codes = np.empty(room, np.int32)
            name_spans = np.empty((room, 2), np.int64)
            hash_table = np.zeros(2 << room.bit_length(), np.int32)
            outputs = rows, weights, label_codes, hash_table, name_spans, indices, values
            self.lines, row_count, name_count = scanner.scan(
                characters, label_weights, labels_only, has_returns, *outputs
            )

        # Copying the used parts lets the oversized buffers go.
        self.rows = rows[:, :row_count]
        self.weights = weights[:row_count].copy() if label_weights else None
        names = [text[start:end] for start, end in name_spans[:name_count].tolist()]
        label_indptr = np.concatenate([_ZERO, self.rows[LABELS_END]])
        self.labels = Labels.ragged(names, label_codes[: label_indptr[-1]].copy(), label_indptr)
        indptr = np.concatenate([_ZERO, self.rows[VALUES_END]])
        indices, values = indices[: indptr[-1]], values[: indptr[-1]]
        self.X = csr(values.copy(), indices.copy(), indptr, int(indices.max(initial=-1)) + 1)
        self._repeated: dict[int, int] = {}  # for the first few rows that repeat an index, that index
        if (self.rows[FLAGS] & scanner.UNSORTED).any():
            self._sort_indices()

    def _sort_indices(self) -> None:
        """Sorting shows repeated indices. A row that has one is bad, and loses its values."""
        X = self.X
        X.has_sorted_indices = False
        X.sort_indices()
        rows = owners(X.indptr)
        repeats = np.flatnonzero((np.diff(X.indices) == 0) & (np.diff(rows) == 0))
        bad, first = np.unique(rows[repeats], return_index=True)
        self._repeated = dict(zip(bad[:PLACES_SHOWN].tolist(), X.indices[repeats[first]].tolist(), strict=False))
        self.rows[VERDICT, bad], self.rows[FLAGS, bad] = scanner.REPEATED_INDEX, 0
        kept = self.rows[VERDICT, rows] == scanner.GOOD
        indices = X.indices[kept]
        self.X = csr(X.data[kept], indices, offsets(kept)[X.indptr], int(indices.max(initial=-1)) + 1)

    def _match(self, pattern: re.Pattern[bytes], position: int) -> bytes:
        return pattern.match(self.text, position)[0]  # type: ignore[index]  # both patterns match the empty text

    def line(self, row: int) -> bytes:
        return self._match(_LINE, self.rows[START, row])

    def fault(self, row: int) -> str:
        token = self._match(_TOKEN, self.rows[FAULT, row])
        if row in self._repeated:  # found after the scan, which therefore did not note where
            token = b"%d:..." % self._repeated[row]
        return _explain(self.rows[VERDICT, row], self.line(row), token)

    def having(self, entries: Array) -> Array:
        """A mask of the rows that have any of the masked entries."""
        return np.diff(offsets(entries)[self.X.indptr]) > 0

    def features(self, base: int) -> Matrix:
        X = self.X
        X.indices -= base
        X = csr(X.data, X.indices, X.indptr, max(X.shape[1] - base, 0))
        X.eliminate_zeros()
        return compact(X)


def _split_header(text: bytes) -> tuple[Header | None, bytes]:
    """The header, if the text starts with one, and the text with blanks in its place so that nothing moves."""
    match = _HEADER.match(text)
    if match is None:
        return None, text
    rows, features, labels = map(int, match.groups())
    return Header(rows, features, labels), b" " * match.end() + text[match.end() :]


def _is_joinable(piece: Piece) -> bool | None:
    """A header or a byte order mark means something only at the start of a piece."""
    return None if piece.text.startswith(codecs.BOM_UTF8) or _HEADER.match(piece.text) else True


def _table_hint(line: bytes) -> str:
    return "" if b":" in line else TABLE_HINT


def _zero_index(line: bytes) -> str:
    hint = _WEIGHT_HINT if line.startswith(b"0:") else ""
    return (
        f"{quoted(line)} has the feature index 0, but the indices here are one-based. "
        f"Add 1 to this file's indices; or, if the training data starts at 0 too, use --index-base 0.{hint}"
    )


@dataclass(frozen=True)
class LibsvmParser:
    """With no `index_base`, each chunk assumes 1 unless it sees a 0, and the data set settles it afterwards."""

    label_weights: bool = False
    index_base: int | None = None
    model_width: int | None = None
    labels_only: bool = False
    # The labels are read as quantities if more of a chunk's than this have fractions. With None, they never are.
    most_fractions: int | None = None

    def parse_run(self, run: list[TextSource]) -> Iterator[Chunk]:
        """Sampled reading goes back to each file, so it joins none."""
        files = ((piece.checked("libsvm") for piece in source.pieces()) for source in run)
        is_joined = len(run) > 1 and not self.labels_only
        return map(self.parse, joined_pieces(files, _is_joinable) if is_joined else chain.from_iterable(files))

    def parse(self, piece: Piece) -> Chunk:
        if piece.failure:
            return Chunk.unreadable(piece.file, piece.order, piece.failure)
        header, text = _split_header(piece.text) if piece.order == (0, 0) else (None, piece.text)
        scanned = _Scanned(text, self.label_weights, self.labels_only)
        verdicts, indices = scanned.rows[VERDICT], scanned.X.indices
        issues = RowIssues(scanned.rows[LINE].copy())
        issues.add(verdicts != scanner.GOOD, scanned.fault)
        issues.note(IssueKind.FATAL, verdicts == scanner.LONG_LINE, scanned.fault)
        issues.note(IssueKind.BAD_ROW, issues.bad, scanned.fault)
        base = (0 if header else 1) if self.index_base is None else self.index_base
        if indices.min(initial=1) == 0:
            base = 0
            issues.note(IssueKind.INDEX_ZERO, scanned.having(indices == 0), lambda row: _zero_index(scanned.line(row)))
        if self.model_width is not None and scanned.X.shape[1] - base > self.model_width:
            issues.note(IssueKind.WIDER, scanned.having((indices - base >= self.model_width) & (scanned.X.data != 0)))
        labels = self._labels(scanned, issues)
        X = self._unparsed(piece, scanned, base) if self.labels_only else scanned.features(base)
        block = Block(_counting(len(verdicts)), cast(Matrix, X), labels, scanned.weights, skipped=issues.skipped)
        return Chunk(
            piece.file,
            piece.order,
            lines=scanned.lines,
            rows=len(block),
            width=X.shape[1],
            index_base=base,
            block=block,
            issues=issues.found,
            header=header,
            members=piece.members,
            row_lines=issues.lines,
        )

    def _labels(self, scanned: _Scanned, issues: RowIssues) -> Labels:
        def saying(cause: str) -> Callable[[int], str]:
            return lambda row: f"{quoted(scanned.line(row))} {cause}"

        if self.most_fractions is not None:
            numbers = numbers_of(scanned.labels)
            has_fraction = ~issues.bad & (numbers > np.floor(numbers))
            issues.note(IssueKind.FRACTION, has_fraction)
            issues.note(IssueKind.NO_NUMBER, ~issues.bad & np.isnan(numbers), saying(_NO_NUMBER))
            if np.count_nonzero(has_fraction) > self.most_fractions:
                return Labels.of_numbers(numbers)
        sets = (scanned.rows[FLAGS] & scanner.HAS_COMMA) > 0
        note_label_issues(scanned.labels, sets, issues, saying(_NO_LABEL), lambda row: _table_hint(scanned.line(row)))
        return scanned.labels

    def _unparsed(self, piece: Piece, scanned: _Scanned, base: int) -> UnparsedRows:
        starts = np.append(scanned.rows[START], np.int32(len(piece.text)))
        text = piece.text if piece.offset is None else None
        lines = scanned.rows[LINE]
        every_line_is_a_row = scanned.lines == len(lines)
        lines = _counting(len(lines)) if every_line_is_a_row else lines.copy()
        return UnparsedRows(piece.file, text, piece.offset or 0, starts, lines, self.label_weights, base)


@dataclass(frozen=True)
class UnparsedRows:
    """Stands in for a block's features under `--read sampled`: rows are parsed when they are taken."""

    file: str
    text: bytes | None  # None: read the file again
    offset: int
    starts: Array
    lines: Array
    label_weights: bool
    index_base: int
    first_line: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lines), 0

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.lines.nbytes

    def _lines(self, rows: Array) -> tuple[Array, bool]:
        """The rows' bytes, and whether all of them were there."""
        if self.text is not None:
            _, positions = ragged_take(self.starts, rows)
            return np.frombuffer(self.text, np.uint8)[positions], True
        starts = self.starts[rows].astype(np.int64)
        bounds = offsets(self.starts[rows + 1] - starts)
        text = np.full(bounds[-1], ord("\n"), np.uint8)
        with open(self.file, "rb", buffering=0) as file:
            lacking = scanner.read_spans(file.fileno(), self.offset + starts, bounds, text)
            ends_file = len(rows) and self.offset + int(self.starts[rows[-1] + 1]) > file.seek(0, os.SEEK_END)
        may_lack = 1 if ends_file else 0  # the file's last line may lack its break
        return text, lacking <= may_lack

    def __getitem__(self, rows: Array) -> Matrix:
        text, whole = self._lines(rows)
        scanned = _Scanned(terminated(text.tobytes()), self.label_weights)
        if not whole or scanned.rows.shape[1] != len(rows):
            raise InputError(f"{self.file} changed while it was being read. Run again.")
        bad = scanned.rows[VERDICT] != scanner.GOOD
        zero = scanned.having(scanned.X.indices < self.index_base)
        if bad.any() or zero.any():
            row = int(np.argmax(bad | zero))
            cause = scanned.fault(row) if bad[row] else _zero_index(scanned.line(row))
            raise InputError(f"{self.file}:{self.first_line + self.lines[rows[row]]}: {cause}")
        return scanned.features(self.index_base)


def _explain(verdict: int, line: bytes, token: bytes) -> str:
    """`line` is the line's beginning, and `token` the offending part."""
    if verdict == scanner.LONG_LINE:
        return LONG_LINE
    shown, value = quoted(token), token.partition(b":")[2]
    starts_with_pair = re.match(rb"(\xef\xbb\xbf)?[^\s:]+:", line) is not None
    weight_hint = _WEIGHT_HINT if starts_with_pair else ""
    if verdict == scanner.NOT_A_PAIR:
        hint = _table_hint(line)
        return f"{shown} is not an index:value pair. Join labels with commas, and start comments with #.{hint}"
    if verdict == scanner.BAD_INDEX:
        return f"the index in {shown} is not a whole number from 0. Write pairs such as 3:0.5.{weight_hint}"
    if verdict == scanner.INDEX_TOO_LARGE:
        return f"the index in {shown} is over the limit of {scanner.MAX_INDEX}. Hash or renumber the features."
    if verdict == scanner.REPEATED_INDEX:
        return f"the index in {shown} is repeated. Keep one value for each feature.{weight_hint}"
    if verdict == scanner.BAD_WEIGHT:
        return f"the weight in {shown} is not a number from 0. Write label:weight, such as 1:2.5."
    if verdict == scanner.BAD_LABEL:
        hint = _table_hint(line) or weight_hint
        return f"{shown} is not a label. Join labels with single commas, and put a space before the features.{hint}"
    if not value:
        return f"the pair {shown} is cut off and has no value. Complete or remove it."
    if b":" in value:
        return f"{shown} has two pairs run together. Put in the missing space."
    if re.fullmatch(rb"[+-]?\d*,\d+(e[+-]?\d+)?", value, re.IGNORECASE):
        return f"{shown} has a decimal comma. Use a decimal point."
    if re.fullmatch(rb"[+-]?(nan|inf|infinity)", value, re.IGNORECASE):
        return f"{shown} is not finite. Replace NaN and infinity with numbers, or drop the pair."
    return f"the value in {shown} is not a number within ±3.4e38. Write it like 0.5 or 1e-3."
