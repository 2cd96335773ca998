"""`svm` on large data: it is tuned at the real density, and samples show whether it will fit its budget."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernmill.cells.tuning import CellTuner
from kernmill.core.hashing import lottery
from kernmill.learner.fold_fits import FoldFitter
from kernmill.learner.folds import has_trial_cells
from kernmill.learner.options import CELL_SIZE
from kernmill.learner.trainer import once
from kernmill.learner.tuner import Tuned, scaled
from kernmill.svm.fit import SvmTrainer
from kernmill.svm.linear.fit import suits
from kernmill.svm.options import SvmParams
from kernmill.svm.trials import rough_rule

_SMALL, _LARGE = 1000, 4000
_SURELY = 1.2  # times the budget; nearer than that, the exact SVM gets its try


class LargeSvmTrainer(SvmTrainer):
    def tune(self) -> Tuned[SvmParams]:
        return self.tune_on_cells() or super().tune()

    def fold_fitters(self, rows: float) -> Sequence[FoldFitter]:
        """Beyond a tuning sample's size, one fit has work for many cores."""
        if rows > self.task.sizes.sample_rows:
            return ()
        self.tune()  # so that the copy has it
        return [self.without_rows().fold_models]

    @once
    def tune_on_cells(self) -> Tuned[SvmParams] | None:
        """A setting that is clearly better there. A narrower kernel needs more support vectors, so none over budget."""
        params = self.params
        is_open = not (params.is_settled or self.task.budget.has_deadline or params.kernel_class.is_linear)
        if not (is_open and self._is_large) or self._excess_of_sample():
            return None
        return CellTuner(self.problem, params, CELL_SIZE).denser_than(super().tune())

    @once
    def estimate_excess(self) -> int | None:
        """About how many support vectors it needs, if that is well over a budget that the user has not stated."""
        if not self._is_large:
            return None
        return self._excess_at(denser) if (denser := self.tune_on_cells()) else self._excess_of_sample()

    @property
    def _is_large(self) -> bool:
        is_large = self.params.method == "svm" and self.problem.is_large and not self.task.budget.is_spent
        return is_large and has_trial_cells(self.problem)

    @once
    def _excess_of_sample(self) -> int | None:
        return self._excess_at(super().tune())

    def _excess_at(self, tuned: Tuned[SvmParams]) -> int | None:
        """Two separate estimates must both be over the budget."""
        problem, limit = self.problem, _SURELY * self.task.sizes.support_vectors
        has_no_budget = suits(tuned.kernel, problem.rows, len(problem.vocabulary))
        if self.params.max_support_vectors or problem.rows <= limit or has_no_budget:
            return None

        # 1. On samples, s(n) ≈ s(m)·(n / m)^p. The power is 1 where noise makes the support vectors, and else less.
        large = scaled(problem.draw(_LARGE, "budget", in_proportion=True), tuned.scaling)
        order = np.argsort(lottery(large.rows, problem.seed, "budget"))
        small = large.take(np.sort(order[: len(large) * _SMALL // _LARGE]))
        few = len(rough_rule(tuned.kernel, small, tuned.params.cost) or [0])
        if few / len(small) * problem.rows <= limit:
            return None
        more = len(rough_rule(tuned.kernel, large, tuned.params.cost) or [0])
        power = min(math.log(more / few) / math.log(len(large) / len(small)), 1)
        from_samples = more * (problem.rows / len(large)) ** power
        if from_samples <= limit:
            return None

        # 2. In trial cells, at the data's real density.
        estimate = min(from_samples, CellTuner(problem, self.params, CELL_SIZE).costs_of(tuned)[0] * problem.rows)
        return int(float(f"{estimate:.2g}")) if estimate > limit else None
