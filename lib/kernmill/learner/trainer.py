"""A method on one form of the rows: it tunes itself, predicts for held-out rows, and is fitted on all of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import Any, Generic, Protocol, TypeVar, cast

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import warn
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.learner.held_out import HeldOut, joined_folds, quietly, scored_fold
from kernmill.learner.model import Model
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.learner.problem import Problem
from kernmill.learner.task import Budget, Task
from kernmill.learner.tuner import Tuned

P = TypeVar("P", bound=LearnerParams)
M = TypeVar("M", bound=Model)
R = TypeVar("R")
_CALIBRATION_SHARE = 0.5  # of the seconds that are left


def once(method: Callable[[Any], R]) -> Callable[[Any], R]:
    """For a step that trains, and so should not be a property. Its result is kept."""

    @wraps(method)
    def kept(self: Any) -> R:
        if (name := f"_result_of_{method.__qualname__}") not in vars(self):
            vars(self)[name] = method(self)
        return cast(R, vars(self)[name])

    return kept


class Trainer(ABC, Generic[P, M]):
    """It does nothing until it is asked, and nothing twice."""

    def __init__(self, data: Partitions[Block], params: P, task: Task) -> None:
        if limit := params.method == "svm" and getattr(params, "time_limit", None):
            task = replace(task, budget=task.budget.within(limit))
        self.data, self.params, self.task = data, params, task
        self._further_fits: dict[float, list[HeldOut]] = {}  # by share

    # What each method provides

    @cached_property
    def problem(self) -> Problem:
        assert isinstance(self.params, ClassifierParams)
        return Problem.of(self.data, self.params, self.task)

    def tune(self) -> Tuned[Any] | None:
        """The setting of a fixed kernel."""
        return None

    @abstractmethod
    def fold_models(self, rows: Problem, budget: Budget) -> Sequence[M]:
        """Models of some of the problem's rows: one, or one for each variant that held-out rows are to choose from."""

    @abstractmethod
    def fit(self, held: Sequence[HeldOut]) -> M:
        """On all the rows. `held` are the predictions of the fold models, if it needs a calibration and they exist."""

    @property
    def most_share(self) -> float:
        """Of the rows, that a fold model is worth fitting on."""
        return 1

    @property
    def needs_calibration(self) -> bool:
        return False

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        """The fold models' predictions, with the variant and the probabilities that `fit` would take from them."""
        return held[0]

    # What the search asks for

    def trial(self, share: float, budget: Budget) -> HeldOut | None:
        """From fold models with this share of the rows that they may take. None if there are too few."""
        if self.problem.validation is None:
            held = self.further_fits(share, budget)
        else:
            held = self._on_validation_data(
                self._fold_models_under(self.problem, None, min(share, self.most_share), budget)
            )
        return self.calibrated(held) if held else None

    def finish(self) -> M:
        if (tuned := self.tune()) and tuned.warning:
            warn(tuned.warning)
        # The final fit may use up the seconds, so the further fits for a threshold cannot wait.
        is_due = self.params.tunes_threshold and self.task.budget.has_deadline and self.task.validation is None
        if not (self.needs_calibration or is_due):
            return self.fit([])
        with progress.step("Calibrating"):
            held = self._fullest_further_fits(self.task.budget.share(_CALIBRATION_SHARE))
        return self.fit(held if self.needs_calibration else [])

    def held_out(self, model: M) -> HeldOut | None:
        """Predictions that stand for those of the finished model on new rows."""
        if self.problem.validation is None:
            held = self._fullest_further_fits(self.task.budget)
            return self.calibrated(held) if held else None
        return self._on_validation_data([model])[0]

    def held_out_to_report(self, model: M) -> HeldOut | None:
        """Likewise, unless they would take a further fit of their own."""
        if self._further_fits and self.problem.validation is None:
            held = self._further_fits[max(self._further_fits)]
            return self.calibrated(held) if held else None
        return None if self.task.validation is None else self.held_out(model)

    def further_fits(self, share: float, budget: Budget) -> list[HeldOut]:
        share, folds = min(share, self.most_share), self.problem.holdout.folds
        if share not in self._further_fits:
            by_fold = (self._further_fit(fold, share, budget.share(1 / (folds - fold))) for fold in range(folds))
            self._further_fits[share] = joined_folds(by_fold)
        return self._further_fits[share]

    def _further_fit(self, fold: int, share: float, budget: Budget) -> list[list[HeldOut]]:
        holdout = self.problem.holdout
        is_fitted = partial(holdout.is_fitted, fold=fold)
        with quietly():
            problem = self.problem.as_seen_from(is_fitted)
        models = self._fold_models_under(problem, is_fitted, share, budget)
        return scored_fold(models, problem.without_class_weights(problem.blocks), holdout, fold)

    def _fullest_further_fits(self, budget: Budget) -> list[HeldOut]:
        """With little time, those of the search must do."""
        is_hurried = self.task.budget.has_deadline and self.problem.level == "quick"
        return self.further_fits(max(self._further_fits) if self._further_fits and is_hurried else 1, budget)

    def _fold_models_under(self, problem: Problem, is_fitted: Mask | None, share: float, budget: Budget) -> Sequence[M]:
        seed = self.params.seed

        def is_kept(block: Block) -> Array:
            is_drawn = uniform(block.rows, seed, "share") < share
            return is_drawn if is_fitted is None else is_drawn & is_fitted(block)

        rows = problem.only(is_kept)
        with quietly():
            return self.fold_models(rows, budget) if rows else []

    def _on_validation_data(self, models: Sequence[M]) -> list[HeldOut]:
        problem, validation = self.problem, self.problem.validation
        assert validation is not None
        return joined_folds(
            [scored_fold(models, problem.without_class_weights(validation.blocks), validation.holdout, 0)]
        )


class AnyTrainer(Protocol):
    """What the search asks of a `Trainer`, or of a blend of them."""

    @property
    def problem(self) -> Problem: ...

    @property
    def params(self) -> Any: ...

    @property
    def task(self) -> Task: ...

    @property
    def most_share(self) -> float: ...

    def tune(self) -> Tuned[Any] | None: ...

    def trial(self, share: float, budget: Budget) -> HeldOut | None: ...

    def finish(self) -> Model: ...

    def held_out(self, model: Any) -> HeldOut | None: ...

    def held_out_to_report(self, model: Any) -> HeldOut | None: ...
