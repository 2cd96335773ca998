"""A column of free text, as hashed TF-IDF features, or as the scores of a linear model of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.columns.base import Column, ColumnEncoder, TrainingColumn
from kernmill.data.columns.scores import Scores
from kernmill.data.columns.values import mask_of
from kernmill.data.columns.words import BUCKETS, bucket_counts
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.faults import Faults
from kernmill.data.matrix import Csr, Matrix, normalised, select_columns, to_csr, with_values
from kernmill.data.schema import ReadRules
from kernmill.data.strings import utf8_bytes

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
