"""The distributed half of `svm`: scoring every row that is not a candidate, and fetching those that should be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.svm.examples import Examples
from kernmill.svm.rule import Rule
from kernmill.svm.twins import Twins


@dataclass(frozen=True)
class PassBlock:
    """Examples, and what a pass has left for the next: the margins of those that were no candidates."""

    examples: Examples
    pass_number: int
    known: Array  # a mask
    margins: Array

    @staticmethod
    def of(block: Block) -> PassBlock:
        return PassBlock.unscored(Examples.by_content(block))

    @staticmethod
    def unscored(examples: Examples) -> PassBlock:
        return PassBlock(examples, 0, np.zeros(len(examples), bool), np.empty(0))


@dataclass(frozen=True)
class Findings:
    """What a pass learned. Each list of keys is cut at the pass's limit, so the driver's share is bounded."""

    hinge: float
    error: float
    mistakes: int
    drawn: Array  # a uniform draw of the violators
    nearest: Array  # the rows of smallest margin
    margins: Array  # theirs

    def merge(self, other: Findings) -> Findings:
        nearest, first = np.unique(np.append(self.nearest, other.nearest), return_index=True)
        return Findings(
            self.hinge + other.hinge,
            self.error + other.error,
            self.mistakes + other.mistakes,
            np.union1d(self.drawn, other.drawn),
            nearest,
            np.append(self.margins, other.margins)[first],
        )

    def cut(self, limit: int, seed: int, pass_number: int) -> Findings:
        drawn = self.drawn
        if len(drawn) > limit + 1:  # one more than the limit shows that there were more
            tickets = lottery(drawn, seed, "violators", pass_number)
            drawn = drawn[np.argpartition(tickets, limit)[: limit + 1]]
        kept = np.argpartition(self.margins, limit)[:limit] if len(self.margins) > limit else slice(None)
        return replace(self, drawn=drawn, nearest=self.nearest[kept], margins=self.margins[kept])


@dataclass(frozen=True)
class Pass:
    number: int
    rule: Rule
    change: Rule | None  # the rule less that of the pass before
    exact: Rule  # the rule, scoring in float64
    band: float  # how near to 1 a margin is checked in float64
    candidates: Array  # the keys that the driver holds
    threshold: float  # a smaller margin is a violation
    limit: int
    seed: int
    twins: Twins | None = None

    def scored(self, block: PassBlock) -> PassBlock:
        """Where the block has the last pass's margins, only the changed multipliers are scored."""
        rows = block.examples
        wanted = unknown = ~rows.among(self.candidates)
        margins = np.zeros((len(rows), self.rule.multipliers.shape[1]))
        if self.twins is not None:
            has_twin, margins = self.twins.margins(rows)
            unknown = wanted & ~has_twin
        if block.pass_number == self.number - 1 and self.change is not None:
            stale, unknown = unknown & block.known, unknown & ~block.known
            if stale.any():
                margins[stale] = block.margins[stale] + self.change.signed_decisions(rows.take(stale))
        if unknown.any():
            margins[unknown] = self.rule.margins(rows if unknown.all() else rows.take(unknown))
        if self.band:
            close = wanted & (np.abs(margins - 1) < self.band).any(axis=1)
            if close.any():
                margins[close] = self.exact.margins(rows.take(close))
        return PassBlock(rows, self.number, wanted, margins)

    def findings(self, scored: Partitions[PassBlock]) -> Findings:
        threshold, cutting = self.threshold, (self.limit, self.seed, self.number)  # so that no rule is shipped again
        each = scored.map(lambda block: _examined(block, threshold).cut(*cutting))
        return each.total(lambda left, right: left.merge(right).cut(*cutting))


def _examined(block: PassBlock, threshold: float) -> Findings:
    known = block.known
    keys, weights, margins = block.examples.keys[known], block.examples.row_weights[known], block.margins[known]
    worst = margins.min(axis=1)
    error = float(block.examples.errors(block.margins)[known].sum())
    hinge = float(weights @ (1 - margins).clip(min=0).sum(axis=1))
    return Findings(hinge, error, int((worst <= 0).sum()), keys[worst < threshold], keys, worst)


def fetch(
    blocks: Partitions[PassBlock], keys: Array, score: Callable[[PassBlock], PassBlock] | None = None
) -> tuple[Examples, Array]:
    """The examples of these sorted keys, and their margins: as the blocks hold them, or else from `score`."""

    def pick(block: PassBlock) -> list[tuple[Examples, Array]]:
        wanted = block.examples.among(keys)
        if not wanted.any():
            return []
        rows = block.examples.take(wanted)
        return [(rows, score(PassBlock.unscored(rows)).margins if score else block.margins[wanted])]

    pieces = blocks.flat_map(pick).collect()
    rows = Examples.concatenate([piece for piece, _ in pieces]).merged()
    margins = np.empty((len(rows), rows.class_count - 1))
    for piece, own in pieces:
        margins[np.searchsorted(rows.keys, piece.keys)] = own
    return rows, margins
