"""The SVM of a cell or a fold, over the classes that occur in it, and how the tuner tries one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix
from kernmill.kernels.base import Kernel
from kernmill.learner.model import SCORES_PER_BATCH
from kernmill.learner.tuner import Grid, Outcome, P, Trial, TrialSolver
from kernmill.metrics.estimates import BootstrapScorer, ValidationScores
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of
from kernmill.svm.pool import STEPS_PER_ROW, Pool
from kernmill.svm.rule import Rule
from kernmill.svm.voting import choose_classes

# The decision for a class of the cell against one that it lacks: well outside the margin, as most such rows would be.
SURE = 2.0


@dataclass(frozen=True)
class Cell:
    classes: Array  # of the model, ascending
    rule: Rule | None  # among those; a cell of one class needs none

    def decisions(self, X: Matrix, class_count: int) -> Array:
        """rows × the model's pairs of classes."""
        if self.rule is not None and len(self.classes) == class_count:
            return self.rule.decisions(X)
        constants, is_own = self.constant_decisions(class_count)
        decisions = np.tile(constants, (X.shape[0], 1))
        if self.rule is not None:
            decisions[:, is_own] = self.rule.decisions(X)
        return decisions

    def constant_decisions(self, class_count: int) -> tuple[Array, Array]:
        """The decisions of the pairs that lack a class here, and a mask of the others."""
        pairs, present = pairs_of(class_count), np.isin(np.arange(class_count), self.classes)
        has_lower, has_upper = present[pairs.lower], present[pairs.upper]
        return SURE * has_upper - SURE * has_lower, has_lower & has_upper


class CellSolver:
    """Solves one cell, warm from one C to the next larger."""

    def __init__(self, kernel: Kernel, rows: Examples, C: float, tol: float) -> None:
        self._classes, own_classes = np.unique(rows.classes, return_inverse=True)
        self._tol, self._pool = tol, None
        if len(self._classes) > 1:
            self._pool = Pool(kernel, replace(rows, classes=own_classes, class_count=len(self._classes)), C, tol)

    def solve(self, C: float, deadline: float = math.inf, steps_per_row: int = STEPS_PER_ROW) -> tuple[Cell, bool]:
        """The cell, and whether it got within the tolerance."""
        if self._pool is None:
            return Cell(self._classes, None), True
        self._pool.raise_cost(C)
        solved = self._pool.solve(self._tol, deadline, steps_per_row)
        return Cell(self._classes, self._pool.rule()), solved


SVM_GRID = Grid(gammas=(0.25, 1, 4), gamma_step=2, costs=(0.3, 1, 3, 10, 30, 100, 300))
TOL, STEPS_PER_ROW = 0.02, 50


def rough_rule(kernel: Kernel, rows: Block, C: float) -> Rule | None:
    """None if the rows are of one class."""
    return CellSolver(kernel, Examples.by_content(rows), C, TOL).solve(C, steps_per_row=STEPS_PER_ROW)[0].rule


class SvmTrials(TrialSolver[P]):
    def path(
        self, kernel: Kernel, fitted: Block, measured: Block, costs: Sequence[float], deadline: float
    ) -> Iterator[Outcome]:
        solver, count = CellSolver(kernel, Examples.by_content(fitted), costs[0], TOL), len(fitted.labels.names)
        pairs = pairs_of(count)
        for C in costs:
            cell, is_solved = solver.solve(C, deadline, STEPS_PER_ROW)
            scores, margins = [], []
            for piece in measured.pieces(max(1, SCORES_PER_BATCH // len(pairs))):
                decisions, classes = cell.decisions(piece.X, count), piece.labels.codes
                signed = np.take_along_axis(decisions, pairs.number[classes], axis=1) * pairs.sign[classes]
                margins.append(signed.min(axis=1))
                scores.append(
                    ValidationScores(choose_classes(pairs, decisions), decisions[:, 0] if count == 2 else None)
                )
            # A smoothed accuracy: the plain count is too noisy to tell neighbouring settings apart.
            yield Outcome(
                ValidationScores.concatenate(scores), (1 + np.tanh(4 * np.concatenate(margins))) / 2, is_solved
            )

    def expansion(self, kernel: Kernel, fitted: Block, C: float) -> tuple[Matrix, Array] | None:
        rule = rough_rule(kernel, fitted, C)
        return (rule.support.X, rule.signed_weights.toarray()) if rule else None

    def tolerance(self, best: Trial, bootstrap: BootstrapScorer) -> float:
        """Half a standard error of the accuracy."""
        if self.params.optimize:
            return float(best.merit.values[1:].std()) / 4
        return math.sqrt(max(best.value * (1 - best.value), 0) / len(bootstrap)) / 2
