"""The table of the candidates that enter the search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from kernmill.cells.fit import CellsTrainer
from kernmill.core.options import options_of
from kernmill.data.scaling import Scaling
from kernmill.learner.options import MOST_FEATURES, OF_FIXED_KERNELS, LearnerParams
from kernmill.learner.problem import Problem
from kernmill.learner.trainer import once
from kernmill.learner.tuner import RARE_BELOW, gamma_by_rule
from kernmill.methods import METHODS
from kernmill.search.blend import blend
from kernmill.search.encodings import Encodings
from kernmill.search.halving import Candidate
from kernmill.search.large_svm import LargeSvmTrainer
from kernmill.search.learned_scaling import learn_scaling
from kernmill.svm.options import SvmParams

_LOGISTIC_UP_TO = 10  # classes; with more, its trials cost more than the SVM's fit
_CENTRES_BEYOND_BUDGET = 4000  # so many rows can fit more detail, and the rival SVM has far more terms still
_SCARCE_ROWS = 500
_MOST_OTHER_COLUMNS = 300  # than numbers, for gp; each keeps its coordinates
_FITS_OF_CELLS = 3  # in the search, for the calibration, and the final one


def candidates_for(encodings: Encodings, params: LearnerParams) -> list[Candidate]:
    return Choices(encodings, params).candidates()


@dataclass
class Choices:
    """What the table asks of the data and the options, and the candidate of each method."""

    encodings: Encodings
    params: LearnerParams
    _made: dict[str, Candidate] = field(default_factory=dict)

    def candidates(self) -> list[Candidate]:
        if start := self.encodings.task.start:
            names = ["+".join(filter(None, [self.first, start.details.get("blended_with")]))]
        elif self.params.method == "auto":
            names = [name for name, is_tried in CANDIDATES if is_tried(self)]
        else:
            names = [self.first, "cells"] if self.cells_may_replace_svm() else [self.first]
        found = [
            blend(*map(self._candidate, name.split("+"))) if "+" in name else self._candidate(name) for name in names
        ]
        if self.first == "svm" and len(found) > 1:
            # Where most rows end as support vectors, as they do for numbers, the SVM cannot use them all.
            needed = self._excess() if self.has_classes else self._problem.rows
            if not self.has_classes or self.cells_may_replace_svm():
                found[0].most_share = min(1, self.encodings.task.sizes.support_vectors / needed)
        return found

    @cached_property
    def first(self) -> str:
        """The method that the others must clearly beat."""
        task = self.encodings.task
        if self.params.method != "auto":
            return self.params.method
        return "gp" if task.is_table and self.suits_gp else "svm" if task.target_type.one_label_a_row else "sml-ridge"

    @cached_property
    def suits_gp(self) -> bool:
        defaults = {entry.name: entry.default for entry in options_of(self.params)}
        if any(getattr(self.params, name) != defaults[name] for name in OF_FIXED_KERNELS):
            return False
        if kinds := self.encodings.schema.kinds:
            return len(kinds) <= MOST_FEATURES and sum(not column.is_plain for column in kinds) <= _MOST_OTHER_COLUMNS
        summary = self.encodings.task.training_rows(self.encodings.blocks)[1]
        return summary.is_dense and 0 < summary.width <= MOST_FEATURES

    @property
    def has_classes(self) -> bool:
        return self.encodings.task.target_type.has_classes

    @property
    def has_few_classes(self) -> bool:
        return self.has_classes and len(self._problem.vocabulary) <= _LOGISTIC_UP_TO

    @property
    def has_scarce_class(self) -> bool:
        """`gp` learns its kernel on batches, which then hold too few rows of it. A quick effort puts up with that."""
        others = self._problem.rows - self._problem.training.counts.max()
        return not self.is_quick and bool(others < min(RARE_BELOW * self._problem.rows, _SCARCE_ROWS))

    @cached_property
    def is_quick(self) -> bool:
        return self._problem.level == "quick"

    @property
    def is_thorough(self) -> bool:
        return self.encodings.task.budget.level == "thorough"

    def has_fine_detail(self) -> bool:
        """Which the SVM's tuning sample did not show."""
        svm = self._candidate(self.first).trainer
        return isinstance(svm, LargeSvmTrainer) and not self.is_quick and svm.tune_on_cells() is not None

    @once
    def cells_may_replace_svm(self) -> bool:
        """If it is over its budget, and there is time for them."""
        if not self._excess():
            return False
        cells, budget = cast(CellsTrainer, self._candidate("cells").trainer), self._problem.task.budget
        return not budget.has_deadline or _FITS_OF_CELLS * cells.estimate_seconds() < budget.seconds_left

    def _excess(self) -> int:
        svm = self._candidate(self.first).trainer
        return (isinstance(svm, LargeSvmTrainer) and svm.estimate_excess()) or 0

    @property
    def _problem(self) -> Problem:
        return self._candidate(self.first).trainer.problem

    def _candidate(self, method: str) -> Candidate:
        if method not in self._made:
            learner, params = METHODS[method], self._params_of(method)
            rows = self.encodings.encoded_rows(learner.takes_slots)
            if isinstance(params.gamma, str):
                params = replace(params, gamma=gamma_by_rule(params.gamma, rows.blocks, params))
            task = replace(rows.task, learned_scaling=self._learn_scaling() if params.scale == "learned" else None)
            trainer = learner.trainer(task.target_type.task)(rows.blocks, params, task)
            name, needs_all_rows = "the SVM" if method == "svm" else method, method == "cells"
            self._made[method] = Candidate(name, trainer, rows.schema, least_share=float(needs_all_rows))
        return self._made[method]

    def _params_of(self, method: str) -> LearnerParams:
        """With the values of the options that the stated method shares with this one."""
        stated = self.params
        if method == stated.method:
            return stated
        names = {entry.name for entry in options_of(METHODS[method].params)} & vars(stated).keys()
        values: dict[str, Any] = {name: getattr(stated, name) for name in names} | {"method": method}
        if values.get("tol") == SvmParams.tol:  # cells have a default of their own
            del values["tol"]
        if method == "logistic" and not values["centres"] and self._excess():
            values["centres"] = _CENTRES_BEYOND_BUDGET
        if method == "sml-ridge":  # it always has probabilities
            values.pop("probability", None)
        return METHODS[method].params(**values)

    @once
    def _learn_scaling(self) -> Scaling:
        rows, start = self.encodings.encoded_rows(for_gp=False), self.encodings.task.start
        is_kept = start and isinstance(start.space, Scaling) and start.space.name == "learned"
        if start and is_kept and (start.encoding is None or start.encoding.is_plain):  # other features may have moved
            return cast(Scaling, start.space)
        return learn_scaling(rows.blocks, self.params, rows.task)


# What `auto` tries, and when, in the order of preference. Two methods joined by + are their blend.
CANDIDATES: list[tuple[str, Callable[[Choices], object]]] = [
    ("gp+logistic", lambda data: data.first == "gp" and data.has_few_classes and data.has_scarce_class),
    ("gp", lambda data: data.first == "gp"),
    ("sml-ridge", lambda data: data.first == "sml-ridge"),
    ("svm", lambda data: data.first == "svm"),
    (
        "logistic",
        lambda data: data.first == "gp" and data.has_few_classes and (data.is_thorough or data.has_scarce_class),
    ),
    ("logistic", lambda data: data.first == "svm" and data.has_few_classes and not data.is_quick),
    ("cells", lambda data: data.first == "svm" and (data.cells_may_replace_svm() or data.has_fine_detail())),
    ("gp", lambda data: data.first == "svm" and data.suits_gp and (data.is_thorough or not data.has_classes)),
]
