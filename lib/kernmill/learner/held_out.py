"""Predictions for rows that were not fitted. They serve the choice of method, the calibration and the threshold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import without_warnings
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.predictions import Predictions, Scored
from kernmill.learner.options import BROADCAST_LIMIT
from kernmill.learner.splitter import Holdout
from kernmill.metrics.criterion import Criterion
from kernmill.metrics.estimates import BootstrapScorer, Estimate, ValidationScores
from kernmill.metrics.names import CLASS_METRICS, LOWER_IS_BETTER
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers

if TYPE_CHECKING:
    from kernmill.learner.model import Model

BOOTSTRAP_GROUPS = 64
_JUDGED_FROM = 100  # held-out rows, which can tell a model from a constant
_LEAST_SKILL = 0.01
_BEYOND_CHANCE = 3  # standard errors
_GROUPS_BY_TIME = 15  # long ones, since the days of one spell are alike


@dataclass(frozen=True)
class HeldOut:
    """The rows have no features. Their labels are coded, and their weights are free of the classes'."""

    rows: Block
    predictions: Predictions

    @staticmethod
    def of(rows: Block, predictions: Predictions) -> HeldOut:
        bare = Block(rows.rows, np.empty((len(rows), 0)), rows.labels, rows.row_weights, places=rows.row_places)
        return HeldOut(bare, predictions)

    @staticmethod
    def joined(parts: Sequence[HeldOut]) -> HeldOut:
        """In the order of the rows, so that two models' are paired."""
        rows = Block.stacked([part.rows for part in parts])
        order = np.argsort(rows.rows, kind="stable")
        return HeldOut(rows.take(order), Predictions.concatenate([part.predictions for part in parts]).take(order))

    @property
    def outputs(self) -> Array:
        """The scores as rows × outputs, even for two classes."""
        return self.predictions.scores.reshape(len(self.rows), -1)

    @property
    def validation_scores(self) -> ValidationScores:
        scores = self.predictions.scores
        return ValidationScores(self.predictions.chosen, scores if scores.ndim == 1 else None)

    def bootstrap(self, target: Target, seed: int, group_count: int = BOOTSTRAP_GROUPS) -> BootstrapScorer:
        """Rows of one unit, or of one stretch of time, are reweighted together."""
        rows = self.rows
        groups = np.searchsorted(np.sort(rows.row_places), rows.row_places) * group_count // len(rows)
        return BootstrapScorer(
            target.strata(rows.labels), len(target.vocabulary), rows.row_weights, groups, target.target_index, seed
        )

    def deciding_estimates(self, target: Target, optimize: str | None, by_time: bool, seed: int) -> dict[str, Estimate]:
        """Larger is better, so a loss is negated. On later rows, the level of the probabilities matters too."""
        bootstrap = self.bootstrap(target, seed, _GROUPS_BY_TIME if by_time else BOOTSTRAP_GROUPS)
        if not target.has_names:
            estimates = self._estimates_of_numbers(bootstrap, target)
            name = optimize if optimize and optimize in estimates else target.gate_metrics[0]
            return {name: estimates[name]}
        probabilities = self.predictions.probabilities
        if optimize and target.has_classes and (bootstrap.can_rank or optimize in CLASS_METRICS):
            return {optimize: bootstrap.aimed_at(optimize, self.validation_scores)}
        if probabilities is not None and (by_time or not target.has_classes):
            errors = target.of_interest(probabilities - self.rows.labels.matrix().toarray())
            return {"brier": bootstrap.mean(-(errors**2).sum(axis=1))}
        return self._usual_estimates(bootstrap)

    @property
    def errors(self) -> Array:
        """Of numbers."""
        return self.rows.labels.row_numbers - self.predictions.chosen

    def losses(self, criterion: Criterion, of_constant: bool = False) -> Array:
        """Of numbers. The rows' own weights give their mean."""
        truth, weights, exposures = self.rows.labels.row_numbers, self.rows.row_weights, self.predictions.exposures
        predicted = self.predictions.chosen
        if of_constant:
            rate = criterion.best_constant(truth, weights, exposures)
            predicted = np.full(len(truth), rate) if exposures is None else rate * exposures
        losses, own_weights = criterion.losses(truth, predicted, weights, exposures)
        return np.asarray(losses * own_weights / weights * (weights.sum() / own_weights.sum()))

    def mean_loss(self, criterion: Criterion, of_constant: bool = False) -> float:
        """Infinite if the criterion does not allow a label or a prediction."""
        mean = float(np.average(self.losses(criterion, of_constant), weights=self.rows.row_weights))
        return math.inf if math.isnan(mean) else mean

    def _skill(self, bootstrap: BootstrapScorer, target: Target) -> Estimate:
        """The share of a constant's loss that is saved. Under squares, that is R²."""
        ours, constant = (self.losses(cast(Numbers, target).criterion, own) for own in (False, True))
        return Estimate(1 - bootstrap.mean(ours).values / bootstrap.mean(constant).values.clip(min=1e-300))

    def _estimates_of_numbers(self, bootstrap: BootstrapScorer, target: Target) -> dict[str, Estimate]:
        truth, squares = self.rows.labels.row_numbers, bootstrap.mean(self.errors**2).values
        variance = bootstrap.mean((truth - bootstrap.mean(truth).value) ** 2).value
        criterion = cast(Numbers, target).criterion
        own = {} if criterion.loss == "squared" else {criterion.metric: bootstrap.mean(-self.losses(criterion))}
        return own | {
            "rmse": Estimate(-np.sqrt(squares)),
            "mae": bootstrap.mean(-np.abs(self.errors)),
            "r2": Estimate(1 - squares / max(variance, 1e-300)),
        }

    def _usual_estimates(self, bootstrap: BootstrapScorer) -> dict[str, Estimate]:
        names = ["auc", "accuracy"] if bootstrap.can_rank else ["accuracy"]
        return {name: bootstrap.estimate(name, self.validation_scores) for name in names}

    def warning(self, target: Target, seed: int) -> str | None:
        """The warning that is due if the model has learned nothing."""
        bootstrap = self.bootstrap(target, seed)
        if target.has_classes:
            return no_skill_warning(self.validation_scores, bootstrap, ranking_will_do=True)
        if target.has_names or len(bootstrap) < _JUDGED_FROM or self._skill(bootstrap, target).value > _LEAST_SKILL:
            return None
        return (
            "on validation rows, the model did hardly better than always predicting one value. "
            "Check the features for sentinels and ids, and the labels for a few extreme values."
        )

    def beats_constant(self, target: Target, seed: int) -> bool:
        """Beyond chance. Label sets are not judged."""
        if not target.one_label_a_row or len(self.rows) < _JUDGED_FROM:
            return False
        bootstrap = self.bootstrap(target, seed)
        if not target.has_names:
            ours, constant = self._skill(bootstrap, target), 0.0
        elif bootstrap.can_rank:
            ours, constant = bootstrap.estimate("auc", self.validation_scores), 0.5
        else:
            ours, constant = bootstrap.estimate("accuracy", self.validation_scores), bootstrap.class_shares.max()
        return _is_beyond_chance(ours, constant)

    def figures(self, target: Target, optimize: str | None, seed: int) -> dict[str, float]:
        """For the report."""
        if not target.has_names:
            estimates = self._estimates_of_numbers(self.bootstrap(target, seed), target)
            return {name: -own.value if name in LOWER_IS_BETTER else own.value for name, own in estimates.items()}
        if not target.has_classes:
            metrics = (
                target.by_position().evaluation(self.rows.labels, self.rows.row_weights, self.predictions).metrics()
            )
            return {"average_precision": float(metrics["average_precision"] or 0)}
        found = self._usual_estimates(self.bootstrap(target, seed)) | self.deciding_estimates(
            target, optimize, False, seed
        )
        return {name: abs(estimate.value) for name, estimate in found.items()}


def _is_beyond_chance(estimate: Estimate, of_constant: float) -> bool:
    return estimate.lead_over(Estimate(np.full_like(estimate.values, of_constant))) > _BEYOND_CHANCE


def no_skill_warning(scores: ValidationScores, bootstrap: BootstrapScorer, ranking_will_do: bool) -> str | None:
    """The warning that is due if a model of classes has learned nothing."""
    error, baseline_error = 1 - bootstrap.estimate("accuracy", scores).value, 1 - bootstrap.class_shares.max()
    if len(bootstrap) < _JUDGED_FROM or error <= 0.95 * baseline_error:
        return None
    if ranking_will_do and bootstrap.can_rank and _is_beyond_chance(bootstrap.estimate("auc", scores), 0.5):
        return None
    return (
        "on validation rows, no setting did clearly better than always predicting the commonest label. "
        "Check the features for sentinels and ids; for a rare class, try --class-weight balanced."
    )


@contextmanager
def quietly() -> Iterator[None]:
    """For a fit that only stands in for the model, whose own fit gives the progress and the warnings."""
    with progress.listening(progress.Listener()), without_warnings():
        yield


def _scored(model: Model, rows: Partitions[Block]) -> list[HeldOut]:
    def held(own: Scored) -> HeldOut:
        return HeldOut.of(*own)

    return [part for wave in model.score(rows.filter(len), BROADCAST_LIMIT) for part in wave.map(held).collect()]


def scored(models: Sequence[Model], rows: Partitions[Block]) -> list[list[HeldOut]]:
    """Each model's predictions, in parts."""
    with quietly():
        return [_scored(model, rows) for model in models]


def scored_fold(models: Sequence[Model], rows: Partitions[Block], holdout: Holdout, fold: int) -> list[list[HeldOut]]:
    return scored(models, rows.map(partial(holdout.measured, fold=fold)))


def joined_folds(by_fold: Iterable[list[list[HeldOut]]]) -> list[HeldOut]:
    """One for each variant of a model. A fold may have had too few rows to fit, or none to measure."""
    variants = [list(chain.from_iterable(folds)) for folds in zip(*filter(None, by_fold), strict=True)]
    return [HeldOut.joined(parts) for parts in variants if parts]
