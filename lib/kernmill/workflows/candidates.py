"""Which candidates enter the search, and in which order."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from kernmill.cells.fit import CellsTrainer
from kernmill.cells.options import CellsParams
from kernmill.cells.tuning import NoTrialCells
from kernmill.core.options import options_of
from kernmill.data.scaling import Scaling
from kernmill.data.summary import training_rows
from kernmill.gp.options import MOST_FEATURES, MOST_OTHER_COLUMNS, OF_FIXED_KERNELS, GpParams
from kernmill.gp.trainer import GpTrainer
from kernmill.learner.gamma_search import gamma_by_rule
from kernmill.learner.options import LearnerParams
from kernmill.learner.problem import Problem
from kernmill.learner.trials import RARE_BELOW
from kernmill.logistic.fit import LogisticTrainer
from kernmill.logistic.options import LogisticParams
from kernmill.methods import METHODS
from kernmill.search.blend import BlendTrainer
from kernmill.search.encodings import Encodings
from kernmill.search.halving import Candidate
from kernmill.search.large_svm import LargeSvmTrainer
from kernmill.search.learned_scaling import learn_scaling
from kernmill.search.options import AutoParams
from kernmill.sml.options import SmlParams
from kernmill.svm.options import SvmParams

_LOGISTIC_UP_TO = 10  # classes; with more, its trials cost more than the SVM's fit
_CENTRES_BEYOND_BUDGET = 4000  # so many rows can fit more detail, and the rival SVM has far more terms still
_SCARCE_ROWS = 500
_FITS_OF_CELLS = 3  # in the search, for the calibration, and the final one


def candidates_for(encodings: Encodings, params: LearnerParams) -> list[Candidate]:
    """With a time column, each enters without the level of the columns that move with time, and then with it."""
    if not encodings.moving_columns:
        return _Choices(encodings, params, has_levels=True).candidates()
    without_levels = _Choices(encodings, params, has_levels=False).candidates()
    if isinstance(without_levels[0].trainer.params, SmlParams):  # its trials would each need a whole fit
        return without_levels
    names = ", ".join(repr(encodings.schema.kinds[place].name) for place in encodings.moving_columns[:3])
    with_levels = _Choices(encodings, params, has_levels=True).candidates()
    return without_levels + [replace(own, name=f"{own.name} with the level of {names}") for own in with_levels]


def _has_scarce_class(problem: Problem) -> bool:
    """`gp` learns its kernel on batches, which then hold too few rows of that class. A quick effort puts up with it."""
    others = problem.rows - problem.training.counts.max()
    return problem.level != "quick" and bool(others < min(RARE_BELOW * problem.rows, _SCARCE_ROWS))


def _blend(gp: Candidate, logistic: Candidate) -> Candidate:
    schema, start = gp.schema, 0
    if schema.encoding and logistic.schema.encoding and not schema.takes_matrices:
        from kernmill.data.encoding.joint import JointEncoder  # it imports pyarrow, which arrays can do without

        encoding, start = JointEncoder(schema.encoding, logistic.schema.encoding), schema.features
        schema = replace(schema, encoding=encoding, features=encoding.width)
    trainer = BlendTrainer(cast(GpTrainer, gp.trainer), cast(LogisticTrainer, logistic.trainer), start)
    return Candidate("the mean of gp and logistic", trainer, schema)


@dataclass
class _Choices:
    encodings: Encodings
    params: LearnerParams
    has_levels: bool

    def candidates(self) -> list[Candidate]:
        params = self.params
        if not isinstance(params, AutoParams):
            candidate = self._candidate(params)
            return [candidate, *self._cells_in_place_of(candidate)]
        gp = [params.as_other(GpParams, cell_size=params.cell_size, centres=params.centres)] if self._suits_gp else []
        if not self.encodings.task.target_type.one_label_a_row:
            return [self._candidate(gp[0] if gp and self.encodings.task.is_table else params.as_other(SmlParams))]
        if not self.encodings.task.target_type.has_names:  # logistic and cells only classify
            return self._gp_or_svm(gp)
        if gp and self.encodings.task.is_table:
            first = self._candidate(gp[0])
            if _has_scarce_class(first.trainer.problem) and (logistic := self._logistic(first)):
                return [_blend(first, logistic[0]), first, *logistic]
            return [first, *self._logistic(first)] if self._is_thorough else [first]
        svm = self._candidate(params.as_other(SvmParams))
        if svm.trainer.problem.level == "quick":
            return [svm, *self._cells_in_place_of(svm)]
        return [
            svm,
            *self._logistic(svm),
            *self._cells_beside(svm),
            *map(self._candidate, gp if self._is_thorough else []),
        ]

    def _gp_or_svm(self, gp: list[GpParams]) -> list[Candidate]:
        if gp and self.encodings.task.is_table:
            return [self._candidate(gp[0])]
        params = self.params.as_other(SvmParams)
        svm = self._candidate(params)
        svm.most_share = min(1, params.budget / svm.trainer.problem.rows)  # most rows end as support vectors
        return [svm, *map(self._candidate, gp)]

    @property
    def _is_thorough(self) -> bool:
        return self.encodings.task.budget.level == "thorough"

    @cached_property
    def _suits_gp(self) -> bool:
        defaults = {entry.name: entry.default for entry in options_of(self.params)}
        if any(getattr(self.params, name) != defaults[name] for name in OF_FIXED_KERNELS):
            return False
        if kinds := self.encodings.schema.kinds:
            return len(kinds) <= MOST_FEATURES and sum(not column.is_plain for column in kinds) <= MOST_OTHER_COLUMNS
        summary = training_rows(self.encodings.blocks)[1]
        return summary.is_dense and 0 < summary.width <= MOST_FEATURES

    def _candidate(self, params: LearnerParams) -> Candidate:
        learner = METHODS[params.method]
        encoded_rows = self.encodings.encoded_rows(learner.takes_slots, self.has_levels)
        task = encoded_rows.task
        if isinstance(params.gamma, str):
            params = replace(params, gamma=gamma_by_rule(params.gamma, encoded_rows.blocks, params))
        if params.scale == "learned":
            task = replace(task, learned_scaling=self._learned_scaling)
        name = "the SVM" if params.method == "svm" else params.method
        return Candidate(
            name, learner.trainer(task.target_type.task)(encoded_rows.blocks, params, task), encoded_rows.schema
        )

    @cached_property
    def _learned_scaling(self) -> Scaling:
        encoded_rows = self.encodings.encoded_rows(False, self.has_levels)
        return learn_scaling(encoded_rows.blocks, self.params, encoded_rows.task)

    def _logistic(self, first: Candidate) -> list[Candidate]:
        if len(first.trainer.problem.vocabulary) > _LOGISTIC_UP_TO:
            return []
        is_over_budget = isinstance(first.trainer, LargeSvmTrainer) and first.trainer.surplus
        centres = cast(AutoParams, self.params).centres or (_CENTRES_BEYOND_BUDGET if is_over_budget else None)
        return [self._candidate(self.params.as_other(LogisticParams, centres=centres))]

    def _cells_beside(self, svm: Candidate) -> list[Candidate]:
        """Where the SVM is over its budget, or the data has detail that its tuning sample did not show."""
        trainer = cast(LargeSvmTrainer, svm.trainer)
        return self._cells_in_place_of(svm) or ([self._cells(svm)] if trainer.gained_from_density else [])

    def _cells_in_place_of(self, svm: Candidate) -> list[Candidate]:
        trainer = svm.trainer
        if not isinstance(trainer, LargeSvmTrainer) or not trainer.surplus:
            return []
        cells, budget = self._cells(svm), trainer.task.budget
        with suppress(NoTrialCells):
            if (
                not budget.has_deadline
                or _FITS_OF_CELLS * cast(CellsTrainer, cells.trainer).seconds() < budget.seconds_left
            ):
                svm.most_share = trainer.params.budget / trainer.surplus
                return [cells]
        return []

    def _cells(self, svm: Candidate) -> Candidate:
        stated = svm.trainer.params
        tol, size = stated.tol if stated.tol != SvmParams.tol else None, getattr(self.params, "cell_size", None)
        return replace(self._candidate(stated.as_other(CellsParams, tol=tol, cell_size=size)), least_share=1)
