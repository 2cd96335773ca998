"""The distributed half of `svm`: scoring every row that is not a candidate, and fetching those that should be.

A row is known here by a hash of its features and class. Copies of it then share one candidate, whose bound is
C times their total weight, wherever they lie and with no shuffle.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.blocks import Block
from kernmill.core.hashing import content_hashes, lottery, mix
from kernmill.core.matrix import Array, is_sparse, nonzeros, positions_in, to_csr
from kernmill.core.partitions import Partitions
from kernmill.svm.rule import Rule


def content_keys(block: Block) -> Array:
    return mix(content_hashes(block.X) + block.labels.codes.astype(np.uint64)).view(np.int64)


def _merged(block: Block) -> Block:
    """One row for each key, in their order, with the weights of its copies added up."""
    keys, first, copy_of = np.unique(block.rows, return_index=True, return_inverse=True)
    weights = None if block.weights is None and len(keys) == len(block) else np.bincount(copy_of, block.row_weights)
    return replace(block.take(first), weights=weights)


def keyed(block: Block) -> Block:
    """Sorted by key, which makes look-ups fast; and sparse where that is smaller, since passes copy rows about."""
    if not is_sparse(block.X) and nonzeros(block.X) < block.X.size / 4:
        block = block.with_features(to_csr(block.X))
    return _merged(replace(block, rows=content_keys(block)))


@dataclass(frozen=True)
class Findings:
    """What a pass learned. Each list of keys is cut at the pass's limit, so the driver's share is bounded."""

    hinge: float
    error: float
    mistakes: int
    drawn: Array  # a uniform draw of the violators
    nearest: Array  # the rows of smallest margin
    margins: Array  # theirs


@dataclass(frozen=True)
class Pass:
    """`change` is the rule less that of the pass before; `band` is how near to 1 a margin is checked in float64."""

    number: int
    rule: Rule
    change: Rule | None
    exact: Rule
    band: float
    candidates: Array
    threshold: float
    limit: int
    seed: int

    def margins(self, block: Block, wanted: Array) -> Array:
        """Where the block still has the last pass's margins, only the changed multipliers are scored."""
        number, known, margins = block.memo.get("margins", (None, None, None))
        if number == self.number and known[wanted].all():
            return margins[wanted]
        stale = np.zeros(len(block), bool)
        if number == self.number - 1 and self.change is not None:
            stale = known & wanted
        else:
            margins = np.zeros((len(block), self.rule.multipliers.shape[1]))
        if stale.any():
            margins[stale] += self.change.margins(block.take(stale))  # type: ignore[union-attr]
        if (unknown := wanted & ~stale).any():
            margins[unknown] = self.rule.margins(block if unknown.all() else block.take(unknown))
        if self.band and (close := wanted & (np.abs(margins - 1) < self.band).any(1)).any():
            margins[close] = self.exact.margins(block.take(close))
        block.memo["margins"] = self.number, wanted, margins
        return margins[wanted]

    def examine(self, block: Block) -> Findings:
        outside = positions_in(self.candidates, block.rows) < 0
        margins, keys, weights = self.margins(block, outside), block.rows[outside], block.row_weights[outside]
        worst = margins.min(axis=1)
        hinge, wrong = float(weights @ (1 - margins).clip(min=0).sum(axis=1)), worst <= 0
        findings = Findings(hinge, weights[wrong].sum(), int(wrong.sum()), keys[worst < self.threshold], keys, worst)
        return _cut(findings, self.limit, self.seed, self.number)

    def run(self, data: Partitions[Block]) -> Findings:
        limit, seed, number = self.limit, self.seed, self.number

        def merge(left: Findings, right: Findings) -> Findings:
            nearest, first = np.unique(np.append(left.nearest, right.nearest), return_index=True)
            totals = left.hinge + right.hinge, left.error + right.error, left.mistakes + right.mistakes
            margins = np.append(left.margins, right.margins)[first]
            return _cut(Findings(*totals, np.union1d(left.drawn, right.drawn), nearest, margins), limit, seed, number)

        return data.map(self.examine).total(merge)

    def fetch(self, data: Partitions[Block], keys: Array) -> tuple[Block, Array]:
        """The rows of these sorted keys, and their margins."""

        def pick(block: Block) -> list[tuple[Block, Array]]:
            wanted = positions_in(keys, block.rows) >= 0
            return [(block.take(wanted), self.margins(block, wanted))] if wanted.any() else []

        pieces = data.flat_map(pick).collect()
        rows = distinct([piece[0] for piece in pieces])
        margins = np.empty((len(rows), self.rule.multipliers.shape[1]))
        for piece, own in pieces:
            margins[np.searchsorted(rows.rows, piece.rows)] = own
        return rows, margins


def distinct(blocks: list[Block]) -> Block:
    """Keyed blocks as one, sorted by key, with copies merged."""
    return _merged(Block.concatenate(blocks))


def _cut(findings: Findings, limit: int, seed: int, number: int) -> Findings:
    drawn = findings.drawn
    if len(drawn) > limit + 1:  # one more than the limit shows that there were more
        drawn = drawn[np.argpartition(lottery(drawn, seed, "violators", number), limit)[: limit + 1]]
    kept = np.argpartition(findings.margins, limit)[:limit] if len(findings.margins) > limit else slice(None)
    return replace(findings, drawn=drawn, nearest=findings.nearest[kept], margins=findings.margins[kept])
