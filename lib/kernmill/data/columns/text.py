"""A column of free text, as hashed TF-IDF features, or as the scores of a linear model of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import InputError
from kernmill.core.hashing import mix
from kernmill.data.blocks import Faults
from kernmill.data.columns.base import Column, ColumnEncoder, TrainingColumn
from kernmill.data.columns.scores import Scores
from kernmill.data.columns.values import mask_of
from kernmill.data.matrix import Csr, Matrix, csr, normalised, select_columns, to_csr, with_values
from kernmill.data.schema import ReadRules, Slot
from kernmill.data.strings import text_hashes, utf8_bytes

BUCKETS = 1 << 20  # for the words, as many for their pieces, and as many for pairs of words
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_STANDS_ALONE = rf"([^\pL\pN\pM\s]|[{UNSPACED_SCRIPTS}])"  # punctuation, a symbol, or a character of such a script
_PIECE_LENGTHS = (3, 4, 5)


def word_counts(column: pa.Array) -> tuple[pa.Array, Csr]:
    """The distinct words and marks, and the rows × words matrix that has a 1 for each in turn."""
    text = pc.utf8_lower(pc.utf8_normalize(column.fill_null(""), "NFKD"))
    spaced = pc.replace_substring_regex(text, _STANDS_ALONE, r" \1 ")
    lists = pc.utf8_split_whitespace(pc.utf8_rtrim_whitespace(spaced))  # Arrow 18 reads past a last blank
    tokens = lists.flatten()
    is_word = np.asarray(pc.not_equal(tokens, ""))
    words = tokens.filter(is_word).dictionary_encode()
    indptr = offsets(is_word)[offsets(np.asarray(pc.list_value_length(lists), np.int64))]
    counts = csr(np.ones(len(words), np.float32), np.array(words.indices), indptr, len(words.dictionary))
    return words.dictionary, counts


def _word_buckets(words: pa.Array) -> Csr:
    """words × buckets, with one 1 in each row."""
    buckets = mix(text_hashes(words)) % np.uint64(BUCKETS)
    return csr(np.ones(len(words), np.float32), buckets, np.arange(len(words) + 1), BUCKETS)


def _piece_buckets(words: pa.Array) -> Csr:
    """words × buckets, which counts the runs of 3 to 5 characters in each word with a blank at either end."""
    padded = pc.binary_join_element_wise("", words, "", " ")
    characters = np.frombuffer(utf8_bytes(padded)[0].tobytes().decode().encode("utf-32-le"), np.uint32)
    word_of = owners(offsets(np.asarray(pc.utf8_length(padded), np.int64)))
    hashes, rows, buckets = np.zeros(len(characters), np.uint64), [], []
    for length in range(1, max(_PIECE_LENGTHS) + 1):
        last = characters[length - 1 :]
        hashes = mix(hashes[: len(last)] + last)  # of the run of this length that starts at each character
        if length in _PIECE_LENGTHS:
            within_word = word_of[: len(last)] == word_of[length - 1 :]
            rows.append(word_of[: len(last)][within_word])
            buckets.append(hashes[within_word] % np.uint64(BUCKETS))
    return _counted(np.concatenate(rows), np.concatenate(buckets), len(words))


def _pair_counts(words: pa.Array, in_turn: Csr) -> Csr:
    """rows × buckets, for each two words that follow one another."""
    hashes, row_of = mix(text_hashes(words))[in_turn.indices], owners(in_turn.indptr)
    within_row = row_of[1:] == row_of[:-1]
    buckets = mix(mix(hashes[:-1]) + hashes[1:])[within_row] % np.uint64(BUCKETS)
    return _counted(row_of[1:][within_row], buckets, in_turn.shape[0])


def _counted(rows: Array, buckets: Array, row_count: int) -> Csr:
    positions = (rows.astype(np.int32), buckets.astype(np.int32))
    return sparse.csr_array((np.ones(len(rows), np.float32), positions), shape=(row_count, BUCKETS))


def bucket_counts(column: pa.Array, is_short: bool) -> list[Csr]:
    """rows × buckets: for the words, and in short texts also for their pieces and their pairs."""
    words, in_turn = word_counts(column)
    counts = [_product(in_turn, _word_buckets(words))]
    if is_short:
        counts += [_product(in_turn, _piece_buckets(words)), _pair_counts(words, in_turn)]
    return counts


def _product(counts: Csr, view: Csr) -> Csr:
    """counts · view, through the buckets in use: scipy's product takes time and memory by the width."""
    used, positions = np.unique(view.indices, return_inverse=True)
    narrow = to_csr(counts @ csr(view.data, positions, view.indptr, len(used)))
    narrow.sort_indices()
    return csr(narrow.data, used[narrow.indices], narrow.indptr, BUCKETS)


_SHORT_UP_TO = 300  # mean bytes of a text; longer ones have words enough, and would have thousands of pieces
_LENGTHS = (1.0, 1.0, 0.5)  # of a row's words, pieces and pairs
_LENGTHS_FOR_SCORES = (1.0, 1.0, 1.0)  # a linear model learns of words together only from their pairs
_IDF_POWER_OF_SHORT = 0.25  # in a sentence, common words such as "not" count; `--scale sqrt-idf` can undo this


@dataclass(frozen=True)
class TextCounts:
    """In how many rows each bucket occurs. The buckets of pieces and pairs follow the words'."""

    buckets: Array
    rows: Array
    total_bytes: int

    @staticmethod
    def of(column: pa.Array) -> TextCounts:
        parts = [counts.indices + part * BUCKETS for part, counts in enumerate(bucket_counts(column, is_short=True))]
        buckets, rows = np.unique(np.concatenate(parts), return_counts=True)
        return TextCounts(buckets, rows, len(utf8_bytes(column)[0]))

    def merge(self, other: TextCounts) -> TextCounts:
        totals = np.zeros(len(_LENGTHS) * BUCKETS, np.int64)
        totals[self.buckets] = self.rows
        totals[other.buckets] += other.rows
        buckets = np.flatnonzero(totals).astype(np.int32)
        return TextCounts(buckets, totals[buckets], self.total_bytes + other.total_bytes)


@dataclass(frozen=True)
class TextEncoder(ColumnEncoder):
    """Each bucket gets (1 + log count) · idf. The words, the pieces and the pairs are then each scaled to a length."""

    buckets: Array  # those that occurred in several rows
    idfs: Array
    rare_idf: float  # of all the others, so that words which an update brings still count
    is_short: bool

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        counts, rows = training.counts, training.rows
        is_short = counts.total_bytes <= _SHORT_UP_TO * rows

        def idf(rows_with_it: Array) -> Array:
            plain = np.log((1 + rows) / (1 + rows_with_it)) + 1
            return (plain**_IDF_POWER_OF_SHORT if is_short else plain).astype(np.float32)

        kept = (counts.rows > 1) & (is_short | (counts.buckets < BUCKETS))
        return cls(counts.buckets[kept], idf(counts.rows[kept]), float(idf(np.ones(1))[0]), is_short)

    @property
    def width(self) -> int:
        return BUCKETS * (len(_LENGTHS) if self.is_short else 1)

    @cached_property
    def _idf_by_bucket(self) -> Array:
        table = np.full(self.width, self.rare_idf, np.float32)
        table[self.buckets] = self.idfs
        return table.reshape(-1, BUCKETS)

    def apply(self, values: pa.Array, lengths: tuple[float, ...] = _LENGTHS) -> Csr:
        parts = []
        for part, counts in enumerate(bucket_counts(values, self.is_short)):
            idfs = self._idf_by_bucket[part, counts.indices]
            unit = normalised(with_values(counts, (1 + np.log(counts.data)) * idfs), "l2")
            parts.append(with_values(unit, np.float32(lengths[part]) * to_csr(unit).data))
        return sparse.hstack(parts, format="csr")

    def listed_features(self, values: pa.Array) -> Matrix:
        """For scores: only those of `buckets`."""
        return select_columns(self.apply(values, _LENGTHS_FOR_SCORES), self.buckets)


@dataclass(frozen=True)
class TextScores(ColumnEncoder):
    """The scores' features are the buckets that `words` lists. A gap is NaN."""

    words: TextEncoder
    scores: Scores

    @classmethod
    def fit(cls, training: TrainingColumn) -> Self:
        assert training.fit_scores is not None
        every = TextEncoder.fit(training)
        commonest = np.sort(np.argsort(every.idfs, kind="stable")[: training.most_features])
        words = replace(every, buckets=every.buckets[commonest], idfs=every.idfs[commonest])
        return cls(words, training.fit_scores(words.listed_features, len(commonest)))

    @property
    def width(self) -> int:
        return self.scores.width

    @property
    def slots(self) -> tuple[Slot, ...]:
        return (Slot("score"),) * self.width

    def apply(self, values: pa.Array, keys: Array | None = None) -> Array:
        scores = self.scores.apply(self.words.listed_features(values), keys)
        scores[mask_of(values.is_null())] = np.nan
        return scores

    def apply_out_of_fold(self, values: pa.Array, fold_keys: Callable[[], Array]) -> Array:
        return self.apply(values, fold_keys())


class TextColumn(Column):
    kind = "text"
    feature_encoder = TextEncoder
    slot_encoder = TextScores
    is_string = True
    has_words = True

    def read(self, written: pa.Array, rules: ReadRules, faults: Faults) -> pa.Array:
        return self._read_strings(written, rules, faults).cast(pa.string())

    def as_text(self, value: object) -> str:
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)  # as Arrow writes it

    def count(self, values: pa.Array) -> TextCounts:
        return TextCounts.of(values)

    def onnx_input(self) -> NoReturn:
        raise InputError(
            f"ONNX cannot express the hashed words of the text column {self.name!r}. Serve this model with "
            "kernmill.load, or train it with its text columns in --ignore-col or --categorical-col."
        )
