"""The SVM of a cell or of a fold, over the classes that occur in it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix
from kernmill.kernels.base import Kernel
from kernmill.svm.duals import STEPS_PER_ROW
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule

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
