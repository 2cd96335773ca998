"""Random numbers that depend on a row and a seed alone, so that no split of the data changes them."""

import numpy as np

from kernmill.core.matrix import Array, Matrix, is_sparse


def mix(values: Array) -> Array:
    """SplitMix64's finaliser: a bijection of uint64 whose output looks uniform."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def generator(seed: int, purpose: str, number: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, int.from_bytes(purpose.encode()), number])


def lottery(keys: Array, seed: int, purpose: str, number: int = 0) -> Array:
    """A uint64 ticket for each key. The keys with the m smallest tickets are a uniform sample of m."""
    return mix(keys.astype(np.uint64) ^ generator(seed, purpose, number).integers(2**64, dtype=np.uint64))


def uniform(keys: Array, seed: int, purpose: str, number: int = 0) -> Array:
    return (lottery(keys, seed, purpose, number) >> np.uint64(11)) / 2.0**53


def dealt(places: Array, hands: int, seed: int, purpose: str) -> Array:
    """A hand for each place: every turn of consecutive places goes round all the hands, from a random one."""
    starts = lottery(places // hands, seed, purpose) % np.uint64(hands)
    return (places + starts.astype(np.int64)) % hands


def sum_by_row(hashes: Array, indptr: Array) -> Array:
    running = np.zeros(len(hashes) + 1, np.uint64)
    np.cumsum(hashes, out=running[1:])
    return np.diff(running[indptr])


def content_hashes(X: Matrix) -> Array:
    """64 bits of each row's values, the same for any storage, width and float type."""
    bits = ((X.data if is_sparse(X) else X).astype(np.float64) + 0.0).view(np.uint64)  # + 0.0 turns −0 into 0
    columns = X.indices if is_sparse(X) else np.arange(X.shape[1])
    entries = mix(bits ^ mix(columns.astype(np.uint64)))
    entries *= bits != 0
    return sum_by_row(entries, X.indptr) if is_sparse(X) else entries.sum(axis=1, dtype=np.uint64)
