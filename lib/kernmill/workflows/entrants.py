"""Which candidates enter the search, and in which order."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from kernmill.auto.blend import BlendCandidate
from kernmill.auto.forms import Forms
from kernmill.auto.large_svm import LargeSvmCandidate
from kernmill.auto.learned_scaling import learn_scaling
from kernmill.auto.options import AutoParams
from kernmill.auto.search import Entrant
from kernmill.cells.fit import CellsCandidate
from kernmill.cells.options import CellsParams
from kernmill.cells.tuning import NoTrialCells
from kernmill.core.options import options_of
from kernmill.data.scaling import Scaling
from kernmill.data.summary import training_rows
from kernmill.gp.candidate import GpCandidate
from kernmill.gp.options import OF_FIXED_KERNELS, GpParams
from kernmill.learner.gamma_rules import gamma_by_rule
from kernmill.learner.options import LearnerParams
from kernmill.learner.problem import Problem
from kernmill.learner.trials import RARE_BELOW
from kernmill.logistic.fit import LogisticCandidate
from kernmill.logistic.options import LogisticParams
from kernmill.methods import METHODS
from kernmill.sml.options import SmlParams
from kernmill.svm.options import SvmParams

_GP_UP_TO = 300  # columns
_LOGISTIC_UP_TO = 10  # classes; with more, its trials cost more than the SVM's fit
_CENTRES_BEYOND_BUDGET = 4000  # so many rows can fit more detail, and the rival SVM has far more terms still
_SCARCE_ROWS = 500
_FITS_OF_CELLS = 3  # in the search, for the calibration, and the final one


def entrants_for(forms: Forms, params: LearnerParams) -> list[Entrant]:
    """With a time column, each enters without the level of the columns that move with time, and then with it."""
    if not forms.moving_columns:
        return _Field(forms, params, has_levels=True).entrants()
    safe = _Field(forms, params, has_levels=False).entrants()
    if isinstance(safe[0].candidate.params, SmlParams):  # its trials would each need a whole fit
        return safe
    names = ", ".join(repr(forms.schema.kinds[place].name) for place in forms.moving_columns[:3])
    bold = _Field(forms, params, has_levels=True).entrants()
    return safe + [replace(own, name=f"{own.name} with the level of {names}") for own in bold]


def _has_scarce_class(problem: Problem) -> bool:
    """`gp` learns its kernel on batches, which then hold too few rows of that class. A quick effort puts up with it."""
    others = problem.rows - problem.training.counts.max()
    return problem.level != "quick" and bool(others < min(RARE_BELOW * problem.rows, _SCARCE_ROWS))


def _blend(gp: Entrant, logistic: Entrant) -> Entrant:
    schema, start = gp.schema, 0
    if schema.encoding and logistic.schema.encoding and not schema.takes_matrices:
        from kernmill.data.encoding.joint import JointEncoder  # it imports pyarrow, which arrays can do without

        encoding, start = JointEncoder(schema.encoding, logistic.schema.encoding), schema.features
        schema = replace(schema, encoding=encoding, features=encoding.width)
    candidate = BlendCandidate(cast(GpCandidate, gp.candidate), cast(LogisticCandidate, logistic.candidate), start)
    return Entrant("the mean of gp and logistic", candidate, schema)


@dataclass
class _Field:
    forms: Forms
    params: LearnerParams
    has_levels: bool

    def entrants(self) -> list[Entrant]:
        params = self.params
        if not isinstance(params, AutoParams):
            entrant = self._entrant(params)
            return [entrant, *self._cells_in_place_of(entrant)]
        gp = [params.as_other(GpParams, cell_size=params.cell_size, centres=params.centres)] if self._suits_gp else []
        if not self.forms.task.target_type.one_label_a_row:
            return [self._entrant(gp[0] if gp and self.forms.task.is_table else params.as_other(SmlParams))]
        if not self.forms.task.target_type.has_names:  # logistic and cells only classify
            return self._gp_or_svm(gp)
        if gp and self.forms.task.is_table:
            first = self._entrant(gp[0])
            if _has_scarce_class(first.candidate.problem) and (logistic := self._logistic(first)):
                return [_blend(first, logistic[0]), first, *logistic]
            return [first, *self._logistic(first)] if self._is_thorough else [first]
        svm = self._entrant(params.as_other(SvmParams))
        if svm.candidate.problem.level == "quick":
            return [svm, *self._cells_in_place_of(svm)]
        return [
            svm,
            *self._logistic(svm),
            *self._cells_beside(svm),
            *map(self._entrant, gp if self._is_thorough else []),
        ]

    def _gp_or_svm(self, gp: list[GpParams]) -> list[Entrant]:
        if gp and self.forms.task.is_table:
            return [self._entrant(gp[0])]
        params = self.params.as_other(SvmParams)
        svm = self._entrant(params)
        svm.most_share = min(1, params.budget / svm.candidate.problem.rows)  # most rows end as support vectors
        return [svm, *map(self._entrant, gp)]

    @property
    def _is_thorough(self) -> bool:
        return self.forms.task.budget.level == "thorough"

    @cached_property
    def _suits_gp(self) -> bool:
        defaults = {entry.name: entry.default for entry in options_of(self.params)}
        if any(getattr(self.params, name) != defaults[name] for name in OF_FIXED_KERNELS):
            return False
        if kinds := self.forms.schema.kinds:
            return len(kinds) <= _GP_UP_TO
        summary = training_rows(self.forms.blocks)[1]
        return summary.is_dense and 0 < summary.width <= _GP_UP_TO

    def _entrant(self, params: LearnerParams) -> Entrant:
        learner = METHODS[params.method]
        form = self.forms.form(learner.takes_slots, self.has_levels)
        task = form.task
        if isinstance(params.gamma, str):
            params = replace(params, gamma=gamma_by_rule(params.gamma, form.blocks, params))
        if params.scale == "learned":
            task = replace(task, learned_scaling=self._learned_scaling)
        name = "the SVM" if params.method == "svm" else params.method
        return Entrant(name, learner.candidate(task.target_type.task)(form.blocks, params, task), form.schema)

    @cached_property
    def _learned_scaling(self) -> Scaling:
        form = self.forms.form(False, self.has_levels)
        return learn_scaling(form.blocks, self.params, form.task)

    def _logistic(self, first: Entrant) -> list[Entrant]:
        if len(first.candidate.problem.vocabulary) > _LOGISTIC_UP_TO:
            return []
        is_over_budget = isinstance(first.candidate, LargeSvmCandidate) and first.candidate.surplus
        centres = cast(AutoParams, self.params).centres or (_CENTRES_BEYOND_BUDGET if is_over_budget else None)
        return [self._entrant(self.params.as_other(LogisticParams, centres=centres))]

    def _cells_beside(self, svm: Entrant) -> list[Entrant]:
        """Where the SVM is over its budget, or the data has detail that its tuning sample did not show."""
        candidate = cast(LargeSvmCandidate, svm.candidate)
        return self._cells_in_place_of(svm) or ([self._cells(svm)] if candidate.gained_from_density else [])

    def _cells_in_place_of(self, svm: Entrant) -> list[Entrant]:
        candidate = svm.candidate
        if not isinstance(candidate, LargeSvmCandidate) or not candidate.surplus:
            return []
        cells, budget = self._cells(svm), candidate.task.budget
        with suppress(NoTrialCells):
            if (
                not budget.has_deadline
                or _FITS_OF_CELLS * cast(CellsCandidate, cells.candidate).seconds() < budget.seconds_left
            ):
                svm.most_share = candidate.params.budget / candidate.surplus
                return [cells]
        return []

    def _cells(self, svm: Entrant) -> Entrant:
        stated = svm.candidate.params
        tol, size = stated.tol if stated.tol != SvmParams.tol else None, getattr(self.params, "cell_size", None)
        return replace(self._entrant(stated.as_other(CellsParams, tol=tol, cell_size=size)), least_share=1)
