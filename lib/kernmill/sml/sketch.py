"""Sketches, built in the tasks: a uniform sample, or centroids within each label set (Eq. 18-19)."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from kernmill.core.arrays import Array, offsets, positions_by_value
from kernmill.core.errors import InputError
from kernmill.core.hashing import lottery, mix, sum_by_row
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Csr, compact, content_hashes, csr, is_sparse, normalised, used_columns
from kernmill.data.summary import Summary
from kernmill.sml.options import Sizes, SmlParams
from kernmill.sml.rule import SmlRule

_BUCKETS = 1 << 16


def sketched(
    rows: Partitions[Block], summary: Summary, numbers: range, rule: SmlRule, params: SmlParams, sizes: Sizes
) -> Partitions[Block]:
    """The rows that a model keeps of these, which have these `numbers`."""
    fraction, seed, norm = params.sketch_fraction, params.seed, rule.norm
    if params.sketch == "uniform":
        return _uniform(rows, numbers, fraction, seed).cache("Sketching")
    if params.sketch == "centroid":
        centroids = _centroids(rows, summary, rule.vocabulary, fraction, seed, sizes)
        return centroids.map(lambda block: block.with_features(normalised(block.X, norm))).cache("Sketching")
    return rows


def _uniform(rows: Partitions[Block], numbers: range, fraction: float, seed: int) -> Partitions[Block]:
    """One row at random from each of ceil(fraction × rows) equal stretches."""
    if not fraction:
        raise InputError("--sketch uniform with --sketch-fraction 0 keeps no row. Raise the fraction.")
    stretch = len(numbers) / _quota(fraction, len(numbers))

    def keep(block: Block) -> Block:
        indices = block.rows - numbers.start
        # Stretch k has the rows whose middle, index + ½, lies in [k · stretch, (k + 1) · stretch).
        k = np.floor((indices + 0.5) / stretch)
        first = np.ceil(k * stretch - 0.5).astype(np.int64)
        end = np.ceil((k + 1) * stretch - 0.5).astype(np.int64)
        # The draw depends on the stretch alone, so blocks that share one agree on its row.
        sizes = (end - first).clip(min=1).astype(np.uint64)
        drawn = lottery(numbers.start + first, seed, "sketch") % sizes
        return block.take(indices == first + drawn.astype(np.int64))

    return rows.map(keep).filter(len)


def _quota(fraction: float, rows: int) -> int:
    return max(1, math.ceil(round(fraction * rows, 9)))


def _set_keys(block: Block, vocabulary: Vocabulary) -> Array:
    """A hash of each row's label set, whatever the order and spelling of its labels."""
    indices = vocabulary.places(block.labels.names)[block.labels.codes]
    return mix(sum_by_row(mix(indices.astype(np.uint64)), block.labels.pointers))


def _large_sets(rows: Partitions[Block], vocabulary: Vocabulary, piece_rows: int) -> dict[int, int]:
    """The sizes of the sets that need several pieces. Counting by bucket first keeps the rest off the driver."""

    def buckets(block: Block) -> Array:
        return (_set_keys(block, vocabulary) % np.uint64(_BUCKETS)).astype(np.int64)

    bucket_sizes = rows.map(lambda block: np.bincount(buckets(block), minlength=_BUCKETS)).total(np.add)
    crowded = bucket_sizes > piece_rows
    if not crowded.any():
        return {}

    def count(block: Block) -> Counter[int]:
        keys, counts = np.unique(_set_keys(block, vocabulary)[crowded[buckets(block)]], return_counts=True)
        return Counter(dict(zip(keys.tolist(), counts.tolist(), strict=True)))

    set_sizes = rows.map(count).total(Counter.__add__)
    return {key: size for key, size in set_sizes.items() if size > piece_rows}


def _centroids(
    rows: Partitions[Block], summary: Summary, vocabulary: Vocabulary, fraction: float, seed: int, sizes: Sizes
) -> Partitions[Block]:
    """ceil(fraction × its rows) centroids for each label set, weighted by what they stand for."""
    large = _large_sets(rows, vocabulary, sizes.piece_rows)
    pieces = {key: math.ceil(size / sizes.piece_rows) for key, size in large.items()}
    quotas = {key: _quota(fraction, size) for key, size in large.items()}
    tasks = math.ceil(summary.rows / sizes.task_rows)

    def piece_quota(key: int, piece: int, size: int) -> int:
        if key not in pieces:
            return _quota(fraction, size)
        # Pieces 0 to p − 1 of n get ⌊p · quota / n⌋ between them, so the shares add up to the set's quota.
        before = piece * quotas[key] // pieces[key]
        through = (piece + 1) * quotas[key] // pieces[key]
        return max(1, through - before)

    sketch = _clustered(rows, vocabulary, pieces, piece_quota, tasks, seed)
    # Each piece had to keep one centroid. A set with more pieces than its quota is clustered again, whole.
    over_quota = {key: quotas[key] for key in large if quotas[key] < pieces[key]}
    if over_quota:
        sketch = _clustered(sketch, vocabulary, {}, lambda key, _, size: over_quota.get(key, size), tasks, seed)
    return sketch


def _clustered(
    rows: Partitions[Block],
    vocabulary: Vocabulary,
    pieces: dict[int, int],
    quota: Callable[[int, int, int], int],
    tasks: int,
    seed: int,
) -> Partitions[Block]:
    """Each piece of each label set, reduced to `quota(set's key, piece, its rows)` centroids."""

    def groups_of(block: Block) -> tuple[Array, Array]:
        """Each row's set key, and its piece of that set. Their sum identifies the group."""
        keys, piece = _set_keys(block, vocabulary), np.zeros(len(block), np.uint64)
        for key in pieces.keys() & np.unique(keys).tolist():
            in_set = keys == np.uint64(key)
            piece[in_set] = lottery(block.rows[in_set], seed, "pieces") % np.uint64(pieces[key])
        return keys, piece

    def route(block: Block) -> Iterator[tuple[int, Block]]:
        keys, piece = groups_of(block)
        targets = (keys + piece) % np.uint64(tasks)
        return ((target, block.take(members)) for target, members in positions_by_value(targets))

    def cluster(task: tuple[int, list[Block]]) -> Block:
        block = Block.concatenate(task[1])
        keys, piece = groups_of(block)
        _, first, group, sizes = np.unique(keys + piece, return_index=True, return_inverse=True, return_counts=True)
        # A row's leader is the first row of its cluster. Each group starts as one cluster.
        leader = first[group]
        by_group, starts = np.argsort(group, kind="stable"), offsets(sizes)
        for number in np.flatnonzero(sizes > 1):
            members = by_group[starts[number] : starts[number + 1]]
            count = quota(int(keys[members[0]]), int(piece[members[0]]), len(members))
            if count > 1:
                clusters = _k_means(block.take(members), count, seed)
                _, firsts, clusters = np.unique(clusters, return_index=True, return_inverse=True)
                leader[members] = members[firsts][clusters]
        return _means(block, leader)

    return rows.flat_map(route).group(tasks).map(cluster)


def _narrowed(X: Csr) -> tuple[Csr, Array]:
    """X without its empty columns, and the columns that remain."""
    columns, indices = used_columns(X)
    return csr(X.data, indices, X.indptr, max(len(columns), 1)), columns


def _k_means(rows: Block, count: int, seed: int) -> Array:
    from sklearn.cluster import KMeans

    distinct, copies = np.unique(content_hashes(rows.X), return_inverse=True)
    if count >= len(distinct):
        return copies
    X = rows.X
    if is_sparse(X):
        X, _ = _narrowed(X)
    with threadpool_limits(1, "openmp"):
        return KMeans(count, n_init=1, random_state=seed % 2**32).fit(X, sample_weight=rows.weights).labels_


def _means(block: Block, leader: Array) -> Block:
    """One row for each cluster, numbered and labelled like its first member."""
    leaders, cluster = np.unique(leader, return_inverse=True)
    weights = np.bincount(cluster, block.row_weights)
    # centroid c = Σ wᵢ xᵢ / Σ wᵢ over its rows i, as one product with a clusters × rows matrix
    shares = block.row_weights / weights[cluster]
    averaging = csr(shares, cluster, np.arange(len(block) + 1), len(leaders)).T.tocsr()
    if is_sparse(block.X):
        narrow, columns = _narrowed(block.X)
        means = averaging @ narrow
        means.sort_indices()
        X = compact(csr(means.data, columns[means.indices], means.indptr, block.X.shape[1]))
    else:
        X = averaging @ block.X
    return Block(block.rows[leaders], X, block.labels.take(leaders), weights)
