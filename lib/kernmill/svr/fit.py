"""Training of `svm` for numbers. It is solved for the standardised label, so --tol is in deviations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.summary import training_rows
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.number_link import NumberLink
from kernmill.learner.parts import Json
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.task import Task
from kernmill.learner.terms import Constant, KernelSum
from kernmill.learner.trainer import TUNING_SHARE, Trainer
from kernmill.learner.trials import Tuned
from kernmill.svm.exact import fit_exact
from kernmill.svm.options import SvmParams
from kernmill.svr.model import SvrModel
from kernmill.svr.sides import SIDES, both_sides, numbers_of
from kernmill.svr.tuning import tune
from kernmill.targets.label_scale import LabelScale
from kernmill.targets.numbers import Numbers

_USUAL_EPSILON = 0.1
_FOLD_MODEL_ROWS = 30_000


class SvrTrainer(Trainer[SvmParams, SvrModel]):
    def __init__(self, data: Partitions[Block], params: SvmParams, task: Task) -> None:
        super().__init__(data, params, replace(task, budget=task.budget.within(params.time_limit)))

    @property
    def _scale(self) -> LabelScale:
        return cast(Numbers, self.problem.target).scale

    @property
    def _epsilon(self) -> float:
        """One who states C works in the label's units, and expects LIBSVM's default."""
        if self.params.epsilon is not None:
            return self.params.epsilon
        return _USUAL_EPSILON if self.params.C else float(f"{_USUAL_EPSILON * self._scale.unit:.3g}")

    @cached_property
    def tuned(self) -> Tuned:
        return tune(self.problem, self.params, self._epsilon, self._scale.unit, self.task.budget.share(TUNING_SHARE))

    @property
    def most_share(self) -> float:
        return min(1, _FOLD_MODEL_ROWS / self.problem.rows)

    @property
    def needs_calibration(self) -> bool:
        return True  # for the intervals

    def fold_models(self, rows: Problem, budget: Budget) -> list[SvrModel]:
        return [self._model_of(rows, budget)]

    def fit(self, held: Sequence[HeldOut]) -> SvrModel:
        model = self._model_of(self.problem, self.task.budget)
        if self.problem.validation is not None:
            held = self._on_validation_data([model])
        if not held:
            return model
        sums = held[0].predictions.chosen
        link, _ = model.calibration.with_spreads(sums, held[0].errors, held[0].rows.row_weights)
        return replace(model, calibration=link.measured_on(replace(held[0], predictions=link.predictions(sums))))

    def _model_of(self, rows: Problem, budget: Budget) -> SvrModel:
        setting, scale, epsilon = self.tuned.setting, self._scale, self._epsilon / self._scale.unit
        params = replace(self.params, C=setting.C, gamma=setting.gamma, scale=setting.scale, epsilon=self._epsilon)
        kernel = params.kernel_at(setting.gamma)
        scaling = self.problem.scaling(setting.scale, centred=not kernel.is_radial)
        sides = rows.scaled(scaling).map(
            lambda block: both_sides(block, scale.apply(block.labels.row_numbers), epsilon)
        )
        data = TrainingSet.counted(*training_rows(sides), SIDES)
        fitted = fit_exact(data, kernel, replace(params, C=setting.C / scale.unit), budget.deadline)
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
        return SvrModel(scaling, terms, link, params.as_reported() | {"max_support_vectors": params.budget}, details)


def _in_label_units(certificate: Json, unit: float) -> Json:
    def scaled(entry: Json) -> Json:
        return entry | {"dual_objective": entry["dual_objective"] * unit**2}

    return scaled(certificate) | {"history": list(map(scaled, certificate["history"]))}
