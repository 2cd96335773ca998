"""The passes of one exact fit: what each measured, which is best, and the certificate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from kernmill.core.arrays import Array
from kernmill.svm.examples import Examples
from kernmill.svm.rule import Rule


def relative_gap(primal: float, dual: float) -> float:
    return max(float(primal - dual) / primal, 0.0) if primal > 0 else 0.0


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

    @property
    def duality_gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    def error_outside(self, rows: Examples) -> float:
        return self.error - rows.errors(self.rule.margins(rows)).sum()


@dataclass
class History:
    """It keeps the rules of four passes at most."""

    first: Measured
    best: Measured  # of the lowest training error
    last: Measured
    before_last: Measured | None = None
    entries: list[dict[str, Any]] = field(default_factory=list)  # for the report

    @staticmethod
    def starting_with(first: Measured) -> History:
        return History(first, first, first, entries=[_entry(first)])

    def add(self, measured: Measured) -> None:
        self.before_last, self.last = self.last, measured
        if measured.error <= self.best.error:
            self.best = measured
        self.entries.append(_entry(measured))

    def most_trusted(self) -> Measured:
        """The best pass, if it also beats the first on rows that support neither: it may only have memorised."""
        if self.best is self.first:
            return self.first
        own, others = self.first.rule.support, self.best.rule.support
        fitted = Examples.concatenate([own, others.take(~others.among(own.keys))])
        return self.best if self.best.error_outside(fitted) <= self.first.error_outside(fitted) else self.first

    def certificate(self, converged: bool, returned: Measured) -> dict[str, Any]:
        duals = [entry["dual_objective"] for entry in self.entries]
        dual = duals[-1] if converged else max(duals)
        return {
            "converged": converged,
            "passes": len(self.entries),
            "dual_objective": dual,
            "duality_gap": relative_gap(returned.primal, dual),
            "history": self.entries,
        }


def _entry(measured: Measured) -> dict[str, Any]:
    return {
        "duality_gap": measured.duality_gap,
        "dual_objective": float(measured.dual),
        "support_vectors": len(measured.rule),
    }
