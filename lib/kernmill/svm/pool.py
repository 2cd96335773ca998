"""The candidates of an SVM: rows held in one process, with their duals."""

from __future__ import annotations

import math

import numpy as np

from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu.layout import Layout
from kernmill.svm.duals import Duals
from kernmill.svm.examples import Examples
from kernmill.svm.gram import ComputedGram
from kernmill.svm.rule import Rule


class Pool(Duals):
    """A row's bound is C times its weight."""

    def __init__(self, kernel: Kernel, rows: Examples, C: float, tol: float = 1e-3) -> None:
        """A looser `tol` than the usual lets float32 serve a larger C."""
        self.kernel, self.rows = kernel, rows
        # A few heavy rows seldom reach their bounds, since the other class must balance them.
        usual_bound = C * (1.0 if rows.weights is None else float(np.quantile(rows.weights, 0.9)))
        gain = usual_bound * math.sqrt(min(len(rows), 10_000))
        embedded = Layout(kernel, rows.X).embed_centres(rows.X, gain, slack=max(tol / 1e-3, 1))
        super().__init__(ComputedGram(kernel, embedded), rows.classes, rows.class_count, C * rows.row_weights)
        self.sums += rows.shifts

    def raise_cost(self, C: float) -> None:
        """Move on to a larger C. The multipliers stay feasible."""
        self.bounds = C * self.rows.row_weights

    def rule(self) -> Rule:
        return Rule.of(self.kernel, self.rows, self.multipliers, self.bias())
