"""Rows as an SVM holds them: each of one class, and known by a key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.hashing import mix
from kernmill.data.blocks import Block, Origins
from kernmill.data.matrix import Matrix, content_hashes, is_sparse, nonzeros, stack, to_csr


def content_keys(X: Matrix, classes: Array, goals: Array | None = None) -> Array:
    hashes = content_hashes(X) if goals is None else mix(content_hashes(X)) + content_hashes(goals[:, None])
    return mix(hashes + classes.astype(np.uint64)).view(np.int64)


def keys_of(block: Block) -> Array:
    return content_keys(block.X, block.labels.codes, block.labels.numbers)


def first_of_each(keys: Array) -> Array:
    """Where each distinct key first stands, in the order of the keys. Runs that ascend are only merged."""
    order = np.argsort(keys, kind="stable")
    ordered, is_first = keys[order], np.ones(len(keys), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return order[is_first]


@dataclass(frozen=True)
class Examples:
    """Equal keys mean one example. The keys ascend, and come from one of the two constructors below."""

    keys: Array
    X: Matrix
    classes: Array
    class_count: int
    weights: Array | None = None
    origins: Origins | None = None  # of one copy of each
    goals: Array | None = None  # what y·f must reach, if not 1

    @staticmethod
    def by_number(block: Block) -> Examples:
        """Each row is an example of its own. The block's label codes are its classes, and any numbers its goals."""
        labels = block.labels
        return Examples(
            block.rows, block.X, labels.codes, len(labels.names), block.weights, block.origins, labels.numbers
        )

    @staticmethod
    def by_content(block: Block) -> Examples:
        """Copies of a row are one example with their total weight, wherever they lie and with no shuffle."""
        X = block.X
        if not is_sparse(X) and nonzeros(X) < X.size / 4:  # passes copy rows about
            X = to_csr(X)
        return replace(Examples.by_number(block), keys=keys_of(block.with_features(X)), X=X).merged()

    @classmethod
    def stacked(cls, parts: Sequence[Examples]) -> Examples:
        """One part after the other, whatever their keys."""
        weighted = any(part.weights is not None for part in parts)
        origins = [part.origins for part in parts if part.origins is not None]
        goals = [part.goals for part in parts if part.goals is not None]
        return Examples(
            np.concatenate([part.keys for part in parts]),
            stack([part.X for part in parts]),
            np.concatenate([part.classes for part in parts]),
            parts[0].class_count,
            np.concatenate([part.row_weights for part in parts]) if weighted else None,
            Origins.stacked(origins) if len(origins) == len(parts) else None,
            np.concatenate(goals) if goals else None,
        )

    @staticmethod
    def concatenate(parts: Sequence[Examples]) -> Examples:
        """In key order. A key that several parts have stays several times."""
        whole = Examples.stacked(parts)
        is_sorted = (whole.keys[1:] >= whole.keys[:-1]).all()
        return whole if is_sorted else whole.take(np.argsort(whole.keys, kind="stable"))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def shifts(self) -> Array | float:
        """A margin is y·f plus this, so that every row's goal is a margin of 1."""
        return 0.0 if self.goals is None else 1 - self.goals[:, None]

    def errors(self, margins: Array) -> Array:
        """Each row's weight if it is misclassified. With goals, its weight times what it falls short by."""
        worst = margins.min(axis=1)
        return self.row_weights * (worst <= 0 if self.goals is None else (1 - worst).clip(min=0))

    def take(self, positions: Array) -> Examples:
        """The examples at these positions, or under this mask."""
        if positions.dtype == bool:
            positions = np.flatnonzero(positions)
        weights = None if self.weights is None else self.weights[positions]
        origins = None if self.origins is None else self.origins.take(positions)
        X = self.X[positions] if is_sparse(self.X) else self.X.take(positions, axis=0)
        goals = None if self.goals is None else self.goals[positions]
        return Examples(self.keys[positions], X, self.classes[positions], self.class_count, weights, origins, goals)

    def among(self, sorted_keys: Array) -> Array:
        """A mask of the examples that have one of these keys."""
        return positions_in(sorted_keys, self.keys) >= 0

    def pieces(self, size: int) -> Iterator[Examples]:
        if len(self) <= size:
            yield self
            return
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def merged(self) -> Examples:
        """One example for each key, in their order, with the weights of its copies added up."""
        order = np.argsort(self.keys)  # several times faster than a stable sort
        keys = self.keys[order]
        if (keys[1:] != keys[:-1]).all():
            return self.take(order)
        _, first, copy_of = np.unique(self.keys, return_index=True, return_inverse=True)
        return replace(self.take(first), weights=np.bincount(copy_of, self.row_weights))
