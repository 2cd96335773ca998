"""Counts of a text's words, their pieces and their pairs, hashed so that no vocabulary is gathered."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.hashing import mix
from kernmill.data.matrix import Csr, csr, to_csr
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
