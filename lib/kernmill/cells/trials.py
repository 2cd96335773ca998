"""Trying SVM settings on trial cells, one task for each cell."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernmill.cells.cell import Cell, CellSolver
from kernmill.cells.neighbourhoods import Neighbourhood, Neighbourhoods
from kernmill.core.arrays import Array, positions_in
from kernmill.data.blocks import Block
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.kernels.gradients import squared_gradients
from kernmill.kernels.radial import RadialKernel
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.learner.trials import Setting, Trial
from kernmill.learner.validation import mean_square, natural_gamma
from kernmill.svm.examples import Examples, content_keys
from kernmill.svm.pairs import pairs_of
from kernmill.svm.tuning import STEPS_PER_ROW, TOL, Outcome

_GRADIENT_ROWS = 250
_DECISIONS_PER_PIECE = 1 << 21


@dataclass(frozen=True)
class Attempt:
    """One scaling and gamma, with values of C in rising order."""

    scaling: Scaling
    gamma: float
    costs: Sequence[float]


@dataclass(frozen=True)
class Size:
    """What a setting costs, as measured on the trial cells."""

    support_share: float  # of the rows
    seconds_per_cell: float


def _scaled(rows: Block, scaling: Scaling) -> Block:
    return rows.with_features(scaling.apply(rows.X))


def _solver(part: Neighbourhood, scaling: Scaling, kernel: Kernel, C: float) -> CellSolver:
    return CellSolver(kernel, Examples.by_content(_scaled(part.fitted, scaling)), C, TOL)


def _decided(cell: Cell, rows: Block) -> list[tuple[Array, Array]]:
    """Decisions and true classes, a piece at a time."""
    count = len(rows.labels.names)
    pieces = rows.pieces(max(1, _DECISIONS_PER_PIECE // len(pairs_of(count))))
    return [(cell.decisions(piece.X, count), piece.labels.codes) for piece in pieces]


class TrialCells:
    def __init__(self, problem: Problem, params: ClassifierParams, cells: Neighbourhoods) -> None:
        self.cells, self._params, self._problem = cells, params, problem
        self.bootstrap = cells.bootstrap(
            problem.class_weights if params.optimize else None, problem.target.place, params.seed
        )
        self._tasks = problem.blocks.spread(cells.parts, min(len(cells.parts), 2 * problem.blocks.cores))

    def natural_gamma(self, scaling: Scaling) -> float:
        """From the spread inside a cell."""
        inner = (_scaled(part.fitted.take(part.is_inner), scaling) for part in self.cells.parts)
        return float(f"{np.median([natural_gamma(rows, self._params) for rows in inner]):.3g}")

    def unit_cost(self, scaling: Scaling, gamma: float) -> float:
        """The C that acts as 1 does under a kernel whose values are about 1, on rows that weigh about 1."""
        rows = _scaled(self.cells.measured, scaling)
        mean_weight = self._problem.summary.total_weight / self._problem.rows
        return 1 / (self._params.kernel_at(gamma).typical_value(mean_square(rows)) * float(f"{mean_weight:.1g}"))

    def run(self, attempts: Sequence[Attempt]) -> list[Trial]:
        params, class_count = self._params, len(self._problem.vocabulary)

        def outcomes(part: Neighbourhood) -> list[Outcome]:
            results = []
            for attempt in attempts:
                solver = _solver(part, attempt.scaling, params.kernel_at(attempt.gamma), attempt.costs[0])
                measured = _scaled(part.measured, attempt.scaling)
                for C in attempt.costs:
                    decided = _decided(solver.solve(C, STEPS_PER_ROW)[0], measured)
                    results.append(Outcome.concatenate([Outcome.of(pairs_of(class_count), *own) for own in decided]))
            return results

        settings = [Setting(attempt.scaling.name, attempt.gamma, C) for attempt in attempts for C in attempt.costs]
        by_setting = zip(*self._tasks.map(outcomes).collect(), strict=True)
        return [
            Outcome.concatenate(parts).as_trial(setting, self.bootstrap, params.optimize)
            for setting, parts in zip(settings, by_setting, strict=True)
        ]

    def size(self, scaling: Scaling, setting: Setting) -> Size:
        kernel = self._params.kernel_at(setting.gamma)

        def measure(part: Neighbourhood) -> tuple[float, float]:
            started = time.monotonic()
            rule = _solver(part, scaling, kernel, setting.C).solve(setting.C, STEPS_PER_ROW)[0].rule
            inner = _scaled(part.fitted.take(part.is_inner), scaling)
            keys = np.unique(content_keys(inner.X, inner.labels.codes))
            support = 0 if rule is None else np.count_nonzero(positions_in(keys, rule.support.keys) >= 0)
            return support / len(inner), time.monotonic() - started

        shares, seconds = np.array(self._tasks.map(measure).collect()).T
        return Size(float(np.average(shares, weights=[part.share for part in self.cells.parts])), float(seconds.mean()))

    def gradient_sizes(self, scaling: Scaling, setting: Setting) -> Array:
        """For each of the scaling's columns, the root mean square of ∂f/∂x over the cells' own rows."""
        kernel, width = self._params.kernel_at(setting.gamma), int(scaling.columns[-1]) + 1
        assert isinstance(kernel, RadialKernel)

        def squares(part: Neighbourhood) -> Array:
            rule = _solver(part, scaling, kernel, setting.C).solve(setting.C, STEPS_PER_ROW)[0].rule
            if rule is None or not len(rule):
                return np.zeros(width)
            inner = np.flatnonzero(part.is_inner)
            Z = scaling.apply(part.fitted.X[inner[:: 1 + len(inner) // _GRADIENT_ROWS]])
            return squared_gradients(kernel, rule.support.X, rule.signed_weights.toarray(), Z, width)

        return np.sqrt(self._tasks.map(squares).total(np.add))[scaling.columns]
