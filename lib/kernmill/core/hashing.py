"""Random numbers that depend on a row and a seed alone, so that no split of the data changes them."""

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit


def mix(values: Array) -> Array:
    """SplitMix64's finaliser: a bijection of uint64 whose output looks uniform."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


_mix_one = inlined(mix)


def row_hashes(values: Array, columns: Array | None, indptr: Array) -> Array:
    """Σ mix(bits ^ mix(column)) over each row's values but its zeros. Dense rows have no list of columns."""
    hashes = np.empty(len(indptr) - 1, np.uint64)
    indices = np.empty(0, np.int64) if columns is None else columns.astype(np.int64)
    _hash_rows(np.require(values, np.float64, ["C", "W"]), indices, indptr.astype(np.int64), hashes)
    return hashes


@jit
def _hash_rows(values: Array, columns: Array, indptr: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(indptr[row], indptr[row + 1]):
            if values[entry] != 0:
                column = columns[entry] if len(columns) else entry - indptr[row]
                value = np.nan if np.isnan(values[entry]) else values[entry]  # a NaN can have any bits
                total += _mix_one(np.float64(value).view(np.uint64) ^ _mix_one(np.uint64(column)))
        hashes[row] = total


def generator(seed: int, purpose: str, number: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, int.from_bytes(purpose.encode()), number])


def lottery(keys: Array, seed: int, purpose: str, number: int = 0) -> Array:
    """A uint64 ticket for each key. The keys with the m smallest tickets are a uniform sample of m."""
    return mix(keys.astype(np.uint64) ^ generator(seed, purpose, number).integers(2**64, dtype=np.uint64))


def uniform(keys: Array, seed: int, purpose: str, number: int = 0) -> Array:
    return (lottery(keys, seed, purpose, number) >> np.uint64(11)) / 2.0**53


def sum_by_row(hashes: Array, indptr: Array) -> Array:
    running = np.zeros(len(hashes) + 1, np.uint64)
    np.cumsum(hashes, out=running[1:])
    return np.diff(running[indptr])


def balanced_groups(rows: Array, count: int, seed: int, purpose: str) -> Array:
    """A group for each row number. Every `count` consecutive rows go one to each group, starting at a random one."""
    starts = lottery(rows // count, seed, purpose) % np.uint64(count)
    return (rows + starts.astype(np.int64)) % count
