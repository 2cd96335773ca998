"""Training of `svm`, `kmdr` and `ss-kmdr`: what they share before and after."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import warn
from kernmill.data.matrix import row_norms
from kernmill.data.predictions import Predictions
from kernmill.kernels.base import Kernel
from kernmill.learner.held_out import HeldOut, joined_folds, scored_fold
from kernmill.learner.options import ClassifierParams
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.start import Support
from kernmill.learner.task import Budget
from kernmill.learner.terms import Term
from kernmill.learner.trainer import Trainer, once
from kernmill.learner.tuner import Tuned, Tuner
from kernmill.stages.model import SumModel
from kernmill.svm.exact import Fitted, fit_exact
from kernmill.svm.kmdr import fit_kmdr, fit_smart
from kernmill.svm.linear import fit as linear
from kernmill.svm.options import SvmParams
from kernmill.svm.trials import SVM_GRID, SvmTrials
from kernmill.svm.voting import Calibration, PairDecisions, Votes
from kernmill.targets.classes import Classes

_CLEARLY_LIKELIER = 5.4  # half of the χ² that chance passes once in a thousand


P = TypeVar("P", bound=ClassifierParams)
_AWAITING = Votes(gives_evidence=True)


class VotingTrainer(Trainer[P, SumModel]):
    """For the SVM and cells, whose probabilities come from the predictions of fold models."""

    @abstractmethod
    def model_of(self, rows: Problem, budget: Budget) -> SumModel:
        """With no probabilities."""

    @once
    def of_all_rows(self) -> SumModel:
        return self.model_of(self.problem, self.task.budget)

    @property
    def needs_calibration(self) -> bool:
        return self.params.probability

    def fold_models(self, rows: Problem, budget: Budget) -> list[SumModel]:
        return [replace(self.model_of(rows, budget), link=_AWAITING)]

    def fit(self, held: Sequence[HeldOut]) -> SumModel:
        return replace(self.of_all_rows(), link=Votes(self.calibration(held) if self.needs_calibration else None))

    def calibration(self, held: Sequence[HeldOut]) -> Calibration:
        """Class weights move the boundary from where the classes are even, and so may a later time or other groups."""
        if not held:
            warn("there are too few rows to calibrate on, so the probabilities are only a guess. Add rows.")
            return Calibration([1.0, 1.0])
        is_moved = bool(np.ptp(self.problem.class_weights)) or self.task.splitter.kind in ("time", "groups")
        return Calibration.fit(*_held_parts(held[0]), with_intercepts=is_moved)

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        predictions = held[0].predictions
        probabilities = self.calibration(held).probabilities(_held_parts(held[0])[0], predictions.chosen)
        return replace(held[0], predictions=replace(predictions, probabilities=probabilities, evidence=None))


def _held_parts(held: HeldOut) -> tuple[Array, Array, Array]:
    """The evidence, the classes and the weights."""
    assert held.predictions.evidence is not None
    return held.predictions.evidence, held.rows.labels.codes, held.rows.row_weights


class SvmTrainer(VotingTrainer[SvmParams]):
    @once
    def tune(self) -> Tuned[SvmParams]:
        params, grid = self.params, SVM_GRID
        if params.method == "kmdr":
            grid = replace(grid, fitted_rows=min(params.subsample_rows, grid.fitted_rows))
        return Tuner(self.problem, SvmTrials(params, self.problem.target, grid)).tune()

    def model_of(self, rows: Problem, budget: Budget) -> SumModel:
        tuned = self.tune()
        params, kernel, scaling = tuned.params, tuned.kernel, tuned.scaling
        if params.method == "svm":
            params = replace(params, max_support_vectors=params.max_support_vectors or self.task.sizes.support_vectors)
        else:
            params = replace(params, sample_size=params.subsample_rows)
        start = self.task.start
        support = start.support if start and start.vocabulary.labels == rows.vocabulary.labels else None
        fitted = _fit_rule(
            replace(rows.training, blocks=rows.scaled(scaling)), kernel, params, budget.deadline, support
        )
        rule = fitted.rule
        if len(rule) and (advice := kernel.advice(row_norms(rule.support.X, "l2").max() ** 2)):
            warn(advice)
        fitted.tell_of_shortfall()
        details = {"support_vectors": len(rule)} | fitted.details
        terms: dict[str, Term] = {"rows": PairDecisions(rule)}
        return SumModel("svm", Classes, rows.vocabulary, scaling, terms, Votes(), params.as_reported(), details)

    def further_fits(self, share: float, budget: Budget) -> list[HeldOut]:
        """Other samples give another rule, so a drawn one answers for itself, except on its support vectors."""
        held, splitter = super().further_fits(share, budget), self.task.splitter
        is_row_alone = splitter.is_random and not splitter.has_copies and self.task.encoded_from is None
        if not held or self.params.method == "svm" or not is_row_alone:
            return held
        problem, drawn = self.problem, replace(self.of_all_rows(), link=_AWAITING)
        rows, holdout = problem.without_class_weights(problem.blocks), problem.holdout
        (own,) = joined_folds(scored_fold([drawn], rows, holdout, fold) for fold in range(holdout.folds))
        numbers = held[0].rows.rows
        is_fresh = ~np.isin(numbers, cast(PairDecisions, drawn.terms["rows"]).rule.support.keys)
        picks = np.where(is_fresh, len(numbers) + np.searchsorted(own.rows.rows, numbers), np.arange(len(numbers)))
        both = Predictions.concatenate([held[0].predictions, own.predictions])
        return [replace(held[0], predictions=both.take(picks))]

    def calibration(self, held: Sequence[HeldOut]) -> Calibration:
        calibration = super().calibration(held)
        if held and self.params.method != "svm" and len(self.problem.vocabulary) == 2:
            parts = _held_parts(held[0])
            freer = Calibration.fit(*parts, with_intercepts=True)  # a drawn boundary can be far off
            if freer.log_likelihood(*parts) - calibration.log_likelihood(*parts) > _CLEARLY_LIKELIER:
                return freer
        return calibration


def _fit_rule(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float, start: Support | None) -> Fitted:
    if params.method == "svm":
        if linear.suits(kernel, data.rows, len(data.counts)):
            return linear.fit_linear(data, kernel, params, deadline)
        return fit_exact(data, kernel, params, deadline, start=start)
    return Fitted((fit_kmdr if params.method == "kmdr" else fit_smart)(data, kernel, params))
