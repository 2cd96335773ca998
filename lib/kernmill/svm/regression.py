"""ε-SVR, for the standardised label, so --tol is in deviations.

|f − y| ≤ ε is two conditions on a margin: f ≥ y − ε for an example of the class +1, and −f ≥ −y − ε for one of −1.

So the SVM's solver, passes and certificate serve as they are. Few rows need both examples among the candidates.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.summary import training_rows
from kernmill.kernels.base import Kernel
from kernmill.learner.held_out import HeldOut
from kernmill.learner.number_link import NumberLink
from kernmill.learner.parts import Json
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.start import Support
from kernmill.learner.task import Budget
from kernmill.learner.terms import Constant, KernelSum
from kernmill.learner.trainer import Trainer, once
from kernmill.learner.tuner import Outcome, Trial, TrialSolver, Tuned, Tuner
from kernmill.metrics.estimates import BootstrapScorer, ValidationScores
from kernmill.stages.model import SumModel
from kernmill.svm.exact import fit_exact
from kernmill.svm.examples import Examples
from kernmill.svm.options import SvmParams
from kernmill.svm.pool import Pool
from kernmill.svm.trials import STEPS_PER_ROW, SVM_GRID, TOL
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import NO_LABELS, Numbers

SIDES = Vocabulary((0, 1))


def goals_of(numbers: Array, sides: Array, epsilon: float) -> Array:
    return np.where(sides, numbers, -numbers) - epsilon


def numbers_of(goals: Array, sides: Array, epsilon: float) -> Array:
    """It undoes `goals_of`."""
    return np.where(sides, 1, -1) * (goals + epsilon)


def both_sides(block: Block, numbers: Array, epsilon: float) -> Block:
    positions, sides = np.divmod(np.arange(2 * len(block)), 2)
    twice = block.take(positions)
    labels = Labels(SIDES.labels, sides.astype(np.int32), numbers=goals_of(numbers[positions], sides, epsilon))
    return replace(twice, rows=2 * twice.rows + sides, labels=labels, source_rows=twice.origins.rows)


_USUAL_EPSILON = 0.1
_FOLD_MODEL_ROWS = 30_000


@dataclass(frozen=True)
class _SvrTrials(TrialSolver[SvmParams]):
    """The label is standardised, and `unit` is its deviation."""

    epsilon: float
    unit: float

    def path(
        self, kernel: Kernel, fitted: Block, measured: Block, costs: Sequence[float], deadline: float
    ) -> Iterator[Outcome]:
        sides = both_sides(fitted, self.target.truth(fitted.labels)[:, 0], self.epsilon / self.unit)
        pool = Pool(kernel, Examples.by_number(sides), costs[0] / self.unit, TOL)
        for C in costs:
            pool.raise_cost(C / self.unit)
            is_solved, predicted = pool.solve(TOL, deadline, STEPS_PER_ROW), pool.rule().decisions(measured.X)
            errors = np.abs(self.target.truth(measured.labels) - predicted)[:, 0]
            yield Outcome(ValidationScores(predicted, None), -(errors**self.params.error_power), is_solved)

    def tolerance(self, best: Trial, bootstrap: BootstrapScorer) -> float:
        return self.grid.least_gain * abs(best.value)


class SvrTrainer(Trainer[SvmParams, SumModel]):
    @property
    def _scale(self) -> LabelScale:
        return cast(Numbers, self.problem.target).scale

    @property
    def _epsilon(self) -> float:
        """One who states C works in the label's units, and expects LIBSVM's default."""
        if self.params.epsilon is not None:
            return self.params.epsilon
        return _USUAL_EPSILON if self.params.C else float(f"{_USUAL_EPSILON * self._scale.unit:.3g}")

    @once
    def tune(self) -> Tuned[SvmParams]:
        unit = self._scale.unit
        costs = tuple(unit * cost for cost in SVM_GRID.costs)
        grid = replace(SVM_GRID, costs=costs, patience=1, least_gain=0.01, fitted_rows=3000)
        return Tuner(self.problem, _SvrTrials(self.params, self.problem.target, grid, self._epsilon, unit)).tune()

    @property
    def most_share(self) -> float:
        return min(1, _FOLD_MODEL_ROWS / self.problem.rows)

    @property
    def needs_calibration(self) -> bool:
        return True  # for the intervals

    def fold_models(self, rows: Problem, budget: Budget) -> list[SumModel]:
        return [self._model_of(rows, budget)]

    def fit(self, held: Sequence[HeldOut]) -> SumModel:
        model = self._model_of(self.problem, self.task.budget)
        if self.problem.validation is not None:
            held = self._on_validation_data([model])
        if not held:
            return model
        sums = held[0].predictions.chosen
        link, _ = cast(NumberLink, model.link).with_spreads(sums, held[0].errors, held[0].rows.row_weights)
        return replace(model, link=link.measured_on(replace(held[0], predictions=link.predictions_at(sums))))

    def _model_of(self, rows: Problem, budget: Budget) -> SumModel:
        tuned, scale, epsilon = self.tune(), self._scale, self._epsilon / self._scale.unit
        most = tuned.params.max_support_vectors or self.task.sizes.support_vectors
        params = replace(tuned.params, epsilon=self._epsilon, max_support_vectors=most)
        kernel, scaling = tuned.kernel, tuned.scaling
        sides = rows.scaled(scaling).map(
            lambda block: both_sides(block, scale.apply(block.labels.row_numbers), epsilon)
        )
        data = TrainingSet.counted(*training_rows(sides), SIDES)
        if start := self.task.start.support if self.task.start else None:  # a coefficient's sign tells its side
            start = Support(2 * start.rows + (start.coefficients[:, 0] > 0), np.abs(start.coefficients) / scale.unit)
        fitted = fit_exact(data, kernel, replace(params, C=params.cost / scale.unit), budget.deadline, start=start)
        fitted.tell_of_shortfall()

        rule, support = fitted.rule, fitted.rule.support
        assert support.goals is not None
        labels = Labels.of_numbers(scale.undo(numbers_of(support.goals, support.classes, epsilon)))
        coefficients = scale.unit * rule.multipliers * np.where(support.classes, 1, -1)[:, None]
        terms = {
            "rows": KernelSum(kernel, support.X, coefficients, labels, support.origins),
            "constant": Constant(scale.undo(rule.bias)),
        }
        details = {"support_vectors": len(rule)} | _in_label_units(fitted.details, scale.unit)
        link = replace(NumberLink.starting(self.problem, self.problem.target), scale=LabelScale())
        return SumModel("svr", Numbers, NO_LABELS, scaling, terms, link, params.as_reported(), details)


def _in_label_units(certificate: Json, unit: float) -> Json:
    def scaled(entry: Json) -> Json:
        return entry | {"dual_objective": entry["dual_objective"] * unit**2}

    return scaled(certificate) | {"history": list(map(scaled, certificate["history"]))}
