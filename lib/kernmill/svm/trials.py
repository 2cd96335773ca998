"""How the tuner tries an SVM."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix
from kernmill.kernels.base import Kernel
from kernmill.learner.model import SCORES_PER_BATCH
from kernmill.learner.tuner import Grid, Outcome, P, Trial, TrialSolver
from kernmill.metrics.estimates import BootstrapScorer, ValidationScores
from kernmill.svm.cell import CellSolver
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule
from kernmill.svm.voting import choose_classes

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
