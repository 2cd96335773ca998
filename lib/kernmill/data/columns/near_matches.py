"""A category that training did not have counts as a known one, if it is spelled nearly like that one alone."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import assume, quoted
from kernmill.data.strings import text_hashes

MOST_EXPORTED = 10_000  # values whose other spellings an ONNX graph lists
_SHOWN = 8


def loose_hashes(values: pa.Array) -> Array:
    """As labels' `loose_spelling`: the same for values that differ by case, a final period, blanks or Unicode form."""
    if pc.string_is_ascii(values).false_count:  # upper case first, since σ and ς share one
        folded = pc.utf8_lower(pc.utf8_upper(pc.utf8_normalize(values, "NFKD")))
        folded = pc.replace_substring(folded, "ß", "ss")
    else:
        folded = pc.ascii_lower(values)
    return text_hashes(pc.replace_substring_regex(folded, r"[\s\p{Z}]+|\.$", ""))


@dataclass(frozen=True)
class NearMatches:
    known: pa.Array
    hashes: Array  # ascending: the loose ones that just one known value has
    places: Array  # of those values

    @staticmethod
    def of(known: pa.Array) -> NearMatches:
        hashes, places, counts = np.unique(loose_hashes(known), return_index=True, return_counts=True)
        is_single = (counts == 1) & (hashes != 0)  # the empty value, which stands for a gap, has the hash 0
        return NearMatches(known, hashes[is_single], places[is_single])

    def applied(self, values: pa.Array, is_unknown: Array) -> pa.Array:
        """The values, with its match in place of each unknown one that has a match."""
        coded = values.filter(is_unknown).dictionary_encode()
        found = positions_in(self.hashes, loose_hashes(coded.dictionary))
        if not (found >= 0).any():
            return values
        matches = self.known.take(pa.array(self.places[found], mask=found < 0)).cast(values.type)
        replacements = pc.coalesce(matches, coded.dictionary).take(coded.indices)
        return pc.replace_with_mask(values, pa.array(is_unknown), replacements)


@dataclass(frozen=True)
class Matches:
    """By column: how many values were matched, and the first of them."""

    rows: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(name: str, values: pa.Array, matched: pa.Array) -> Matches:
        differs = pc.not_equal(values, matched)
        row = pc.index(differs, True).as_py()
        example = " as ".join(quoted(unicodedata.normalize("NFC", own[row].as_py())) for own in (values, matched))
        return Matches(Counter({name: differs.true_count}), {name: example})

    def merge(self, other: Matches) -> Matches:
        return Matches(self.rows + other.rows, other.examples | self.examples)

    def report(self) -> None:
        if counts := [f"{count:,} in {name!r} ({self.examples[name]})" for name, count in self.rows.most_common()]:
            assume(
                "categories that differ from training's only by case, blanks or a final period count as those: "
                f"{', '.join(counts[:_SHOWN])}{', ...' if counts[_SHOWN:] else ''}. To keep them apart, train on both."
            )


def usual_variants(known: Sequence[str], matched: Callable[[pa.Array], pa.Array]) -> dict[str, str]:
    """For ONNX, which can only look strings up: common spellings that `matched` changes, each with its match."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    forms = {form for own in known[:MOST_EXPORTED] for form in (own, own.removesuffix("."), own.replace(" ", ""))}
    variants = sorted({case(form) + end for form in forms for case in cases for end in ("", ".")})
    pairs = zip(variants, matched(pa.array(variants, pa.string())).to_pylist(), strict=True)
    return {
        spelling: match
        for variant, match in pairs
        if match != variant
        for spelling in (variant, unicodedata.normalize("NFC", variant))
    }
