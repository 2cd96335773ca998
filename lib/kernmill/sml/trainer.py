"""The trainer of SML. It tunes and calibrates itself, so fold models serve only thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernmill.data.summary import training_rows
from kernmill.learner.held_out import HeldOut
from kernmill.learner.problem import Problem
from kernmill.learner.task import Budget
from kernmill.learner.trainer import Trainer, once
from kernmill.sml.fit import fit_sml, vocabulary_of
from kernmill.sml.model import SmlModel
from kernmill.sml.options import SmlParams

_ABOUT_DECISIONS = ("optimize", "target_label", "threshold", "min_precision", "min_recall", "error_costs")


class SmlTrainer(Trainer[SmlParams, SmlModel]):
    @once
    def _model(self) -> SmlModel:
        return fit_sml(self.data, self.params, self.task)

    @cached_property
    def problem(self) -> Problem:
        """Its labels may be more than other learners take."""
        data, summary = training_rows(self.data)
        target = self.task.target_type.of(vocabulary_of(summary, self.params, self.task))
        weights = np.ones(len(target.vocabulary))
        return Problem.coding(
            data, summary, target.about(self.params.target_label), weights, self.task, self.params.seed
        )

    def fit(self, held: Sequence[HeldOut]) -> SmlModel:
        return self._model()

    def fold_models(self, rows: Problem, budget: Budget) -> list[SmlModel]:
        """With the settings of the fitted model."""
        model, positions = self._model(), tuple(range(len(rows.vocabulary)))
        settled: dict[str, Any] = dict.fromkeys(_ABOUT_DECISIONS)
        settled |= {name: model.params[name] for name in ("gamma", "scale")}
        task = replace(self.task, declared_labels=positions, validation=None, earlier_params=model.params)
        return [fit_sml(rows.blocks, replace(self.params, **settled), task)]

    def held_out_to_report(self, model: SmlModel) -> HeldOut | None:
        return super().held_out_to_report(model) if self._further_fits else None
