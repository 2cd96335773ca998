"""How often held-out rows have a category that the other training rows lack. Later rows are judged against that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from kernmill.core.arrays import Array
from kernmill.core.hashing import mix
from kernmill.data.strings import text_hashes

HELD_OUT_FROM = 0.8  # of the rows' places, so by time the latest fifth
_COUNTED_VALUES = 4000
_SIGNIFICANCE, _SLACK, _MANY_MORE = 1e-3, 1.25, 0.05


@dataclass(frozen=True)
class SidesOfValues:
    """Of the values with the least hashes, which are a uniform sample, the rows on each side of the split."""

    hashes: Array  # ascending
    fitted: Array
    held_out: Array
    held_out_rows: int  # whatever their value

    @staticmethod
    def of(values: pa.Array, is_held_out: Array) -> SidesOfValues:
        coded = values.dictionary_encode()
        size = len(coded.dictionary)
        codes = np.asarray(coded.indices.fill_null(size))
        fitted, held_out = (np.bincount(codes[side], minlength=size)[:size] for side in (~is_held_out, is_held_out))
        return SidesOfValues._least(mix(text_hashes(coded.dictionary)), fitted, held_out, int(is_held_out.sum()))

    @staticmethod
    def _least(hashes: Array, fitted: Array, held_out: Array, held_out_rows: int) -> SidesOfValues:
        distinct, places = np.unique(hashes, return_inverse=True)
        kept = (distinct, *(np.bincount(places, side, len(distinct)) for side in (fitted, held_out)))
        hashes, fitted, held_out = (own[:_COUNTED_VALUES] for own in kept)
        return SidesOfValues(hashes, fitted, held_out, held_out_rows)

    def merge(self, other: SidesOfValues) -> SidesOfValues:
        hashes, fitted, held_out = (
            np.append(getattr(self, name), getattr(other, name)) for name in ("hashes", "fitted", "held_out")
        )
        return self._least(hashes, fitted, held_out, self.held_out_rows + other.held_out_rows)

    @property
    def unseen_share(self) -> float:
        sampled = float(self.hashes[-1]) / 2.0**64 if len(self.hashes) == _COUNTED_VALUES else 1
        return min(1.0, float(self.held_out[self.fitted == 0].sum() / sampled / max(self.held_out_rows, 1)))


def is_beyond_chance(unseen: int, rows: int, usual_share: float) -> bool:
    return bool(unseen and bdtrc(unseen - 1, rows, min(_SLACK * usual_share, (1 + usual_share) / 2)) < _SIGNIFICANCE)


def is_drift(unseen: int, rows: int, usual_share: float | None) -> bool:
    """A model of an earlier format does not know the usual share."""
    if usual_share is None:
        return False
    return unseen > (usual_share + _MANY_MORE) * rows and is_beyond_chance(unseen, rows, usual_share)
