"""A method on one form of the rows: it tunes itself, predicts for held-out rows, and is fitted on all of them."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import Any, Generic, Protocol, Self, TypeVar, cast

from kernmill.core import progress
from kernmill.core.errors import warn
from kernmill.core.hashing import uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.learner.fold_fits import Fold, FoldFitter, Pending, Selection, fit_folds
from kernmill.learner.held_out import HeldOut, joined_folds, quietly, scored_fold
from kernmill.learner.model import Model
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.learner.problem import Problem, without_class_weights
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
        self._trials: dict[float, list[HeldOut]] = {}  # likewise, but measured on the validation data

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

    def fold_fitters(self, rows: float) -> Sequence[FoldFitter]:
        """`fold_models` as functions that are each one task, if so many rows allow that. They hold no Partitions."""
        return ()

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
        held = self.further_fits(share, budget) if self.problem.validation is None else self._tried(share, budget)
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
        fit_folds([self._pending(share, on_validation_data=False)], budget)
        return self._further_fits[min(share, self.most_share)]

    def _tried(self, share: float, budget: Budget) -> list[HeldOut]:
        fit_folds([self.pending_trial(share)], budget)
        return self._trials[min(share, self.most_share)]

    def pending_trial(self, share: float) -> Pending | None:
        """What `trial` would have to fit."""
        return self._pending(share, on_validation_data=self.problem.validation is not None)

    def _pending(self, share: float, on_validation_data: bool) -> Pending | None:
        problem, share = self.problem, min(share, self.most_share)
        known = self._trials if on_validation_data else self._further_fits
        if share in known:
            return None
        holdout = problem.validation.holdout if on_validation_data and problem.validation else problem.holdout
        rows, fitters = share * problem.rows, cast(Sequence[FoldFitter], ())
        if (rows + holdout.most_measured) * problem.row_bytes <= self.task.sizes.task_bytes:
            fitters = self.fold_fitters(rows)
        folds = [partial(self._fold, None if on_validation_data else fold, share) for fold in range(holdout.folds)]
        return Pending(folds, fitters or [self.fold_models], bool(fitters), partial(known.__setitem__, share))

    def _fold(self, number: int | None, share: float) -> Fold:
        """With no number, any row may be fitted, and the validation data is measured."""
        problem, seed, is_fitted = self.problem, self.params.seed, None
        if number is None:
            assert problem.validation is not None
            rows, holdout = problem.validation.blocks, problem.validation.holdout
        else:
            holdout = problem.holdout
            is_fitted = partial(holdout.is_fitted, fold=number)
            with quietly():
                problem = problem.as_seen_from(is_fitted)
            rows = problem.blocks

        target, class_weights = problem.target, problem.class_weights

        def fitted(block: Block) -> Block:
            is_drawn = uniform(block.rows, seed, "share") < share
            return block.take(is_drawn if is_fitted is None else is_drawn & is_fitted(block))

        def measured(block: Block) -> Block:
            return without_class_weights(target, class_weights, holdout.measured(block, number or 0))

        return Fold(problem, Selection(problem.blocks, fitted), Selection(rows, measured))

    def without_rows(self) -> Self:
        """A copy that a task can be sent."""
        own = copy.copy(self)
        vars(own)["problem"] = problem = self.problem.without_rows()
        own.data, own.task, own._further_fits, own._trials = problem.blocks, problem.task, {}, {}
        return own

    def _fullest_further_fits(self, budget: Budget) -> list[HeldOut]:
        """With little time, those of the search must do."""
        is_hurried = self.task.budget.has_deadline and self.problem.level == "quick"
        return self.further_fits(max(self._further_fits) if self._further_fits and is_hurried else 1, budget)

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

    def pending_trial(self, share: float) -> Pending | None: ...

    def finish(self) -> Model: ...

    def held_out(self, model: Any) -> HeldOut | None: ...

    def held_out_to_report(self, model: Any) -> HeldOut | None: ...
