"""The passes of the exact SVM. Each scores the rows that are no candidates, and measures its rule on all the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.data.matrix import content_hashes
from kernmill.learner.parts import Json
from kernmill.svm.examples import Examples, first_of_each
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule

_CUT_AT = 6  # times a pass's limit; a cut after every block would sort the same keys again and again


@dataclass(frozen=True)
class PassBlock:
    """Examples, and what a pass has left for the next: the margins of those that were no candidates."""

    examples: Examples
    pass_number: int
    known: Array  # a mask
    margins: Array

    @staticmethod
    def unscored(examples: Examples) -> PassBlock:
        return PassBlock(examples, 0, np.zeros(len(examples), bool), np.empty(0))


@dataclass(frozen=True)
class Findings:
    """What a pass learned. Each list of keys is cut near the pass's limit, so the driver's share is bounded."""

    hinge: float
    error: float
    mistakes: int
    drawn: Array  # a uniform draw of the violators
    nearest: Array  # the rows of smallest margin
    margins: Array  # theirs

    @staticmethod
    def of(rows: Examples, margins: Array, threshold: float, known: Array | slice = slice(None)) -> Findings:
        """Of the `known` rows. A margin under the threshold is a violation."""
        keys, worst = rows.keys[known], margins[known].min(axis=1)
        hinge = float(rows.row_weights[known] @ (1 - margins[known]).clip(min=0).sum(axis=1))
        error = float(rows.errors(margins)[known].sum())
        return Findings(hinge, error, int((worst <= 0).sum()), keys[worst < threshold], keys, worst)

    def merge(self, other: Findings) -> Findings:
        """A key may then be listed twice, until the next `cut`."""
        return Findings(
            self.hinge + other.hinge,
            self.error + other.error,
            self.mistakes + other.mistakes,
            np.append(self.drawn, other.drawn),
            np.append(self.nearest, other.nearest),
            np.append(self.margins, other.margins),
        )

    def cut(self, limit: int, seed: int, pass_number: int) -> Findings:
        """The keys ascend, so that the next sort only has to merge."""
        drawn = self.drawn[first_of_each(self.drawn)]
        # One more than the limit shows that there were more. Then the nearest are not needed.
        if len(drawn) > limit:
            drawn = drawn[smallest(lottery(drawn, seed, "violators", pass_number), limit + 1)]
            return replace(self, drawn=drawn, nearest=drawn[:0], margins=np.empty(0))
        kept = first_of_each(self.nearest)
        kept = kept[smallest(self.margins[kept], limit)]
        return replace(self, drawn=drawn, nearest=self.nearest[kept], margins=self.margins[kept])


def smallest(values: Array, count: int) -> Array | slice:
    """Their positions, ascending."""
    return np.sort(np.argpartition(values, count)[:count]) if len(values) > count else slice(None)


@dataclass(frozen=True)
class Twins:
    """A row of a regression is two examples, one for each side. Where one is a candidate, the solve has scored both."""

    hashes: Array  # of the candidates' features, ascending
    decisions: Array

    @staticmethod
    def of(candidates: Examples, margins: Array) -> Twins:
        hashes, first = np.unique(content_hashes(candidates.X), return_index=True)
        return Twins(hashes, (pairs_of(2).sign[candidates.classes] * (margins - candidates.shifts))[first])

    def margins(self, rows: Examples) -> tuple[Array, Array]:
        """A mask of the rows that have a twin, and margins that hold for those."""
        places = positions_in(self.hashes, content_hashes(rows.X))
        return places >= 0, pairs_of(2).sign[rows.classes] * self.decisions[places] + rows.shifts


@dataclass(frozen=True)
class Pass:
    number: int
    rule: Rule
    change: Rule | None  # the rule less that of the pass before
    band: float  # how near to 1 a margin is checked in float64
    candidates: Array  # the keys that the driver holds
    threshold: float  # a smaller margin is a violation
    limit: int
    seed: int
    twins: Twins | None = None

    @cached_property
    def _exact(self) -> Rule:
        return replace(self.rule, exact=True)

    def scored(self, block: PassBlock) -> PassBlock:
        """Where the block has the last pass's margins, only the changed multipliers are scored."""
        rows = block.examples
        wanted = unknown = ~rows.among(self.candidates)
        margins = np.zeros((len(rows), self.rule.multipliers.shape[1]))
        if self.twins:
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
                margins[close] = self._exact.margins(rows.take(close))
        return PassBlock(rows, self.number, wanted, margins)

    def findings(self, scored: Partitions[PassBlock]) -> Findings:
        threshold, cutting = self.threshold, (self.limit, self.seed, self.number)  # so that no rule is shipped again
        each = scored.map(
            lambda block: Findings.of(block.examples, block.margins, threshold, block.known).cut(*cutting)
        )

        def merge(left: Findings, right: Findings) -> Findings:
            both = left.merge(right)
            return both.cut(*cutting) if len(both.drawn) + len(both.nearest) > _CUT_AT * cutting[0] else both

        return each.total(merge).cut(*cutting)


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
    for piece, its_margins in pieces:
        margins[np.searchsorted(rows.keys, piece.keys)] = its_margins
    return rows, margins


def relative_gap(primal: float, dual: float) -> float:
    return max(float(primal - dual) / primal, 0.0) if primal > 0 else 0.0


def history_entry(primal: float, dual: float, support_vectors: int) -> Json:
    """One pass, as the report has it."""
    return {
        "duality_gap": relative_gap(primal, dual),
        "dual_objective": float(dual),
        "support_vectors": support_vectors,
    }


@dataclass(frozen=True)
class Measured:
    """One pass's rule on all the training rows."""

    number: int
    rule: Rule
    error: float  # the sum of `Examples.errors`
    mistakes: int  # rows with a margin of 0 or less
    primal: float
    dual: float
    steps: Array  # SMO's so far, for each pair

    def error_outside(self, rows: Examples) -> float:
        return self.error - rows.errors(self.rule.margins(rows)).sum()


class History:
    """It keeps the rules of the first pass, the last, and that of the lowest training error."""

    first: Measured
    best: Measured
    last: Measured

    def __init__(self) -> None:
        self.entries: list[Json] = []
        self.mistakes: list[int] = []

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, measured: Measured) -> None:
        if not self.entries:
            self.first = self.best = measured
        elif measured.error <= self.best.error:
            self.best = measured
        self.last = measured
        self.entries.append(history_entry(measured.primal, measured.dual, len(measured.rule)))
        self.mistakes.append(measured.mistakes)

    def most_trusted(self) -> Measured:
        """The best pass, if it also beats the first on rows that support neither: it may only have memorised."""
        if self.best is self.first:
            return self.first
        of_first, of_best = self.first.rule.support, self.best.rule.support
        fitted = Examples.concatenate([of_first, of_best.take(~of_best.among(of_first.keys))])
        return self.best if self.best.error_outside(fitted) <= self.first.error_outside(fitted) else self.first

    def certificate(self, converged: bool, returned: Measured) -> Json:
        duals = [entry["dual_objective"] for entry in self.entries]
        dual = duals[-1] if converged else max(duals)
        return {
            "converged": converged,
            "passes": len(self),
            "dual_objective": dual,
            "duality_gap": relative_gap(returned.primal, dual),
            "history": self.entries,
        }
