"""Training of `logistic`: one Nyström stage with an intercept, at the setting that tuning chose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, content_hashes, to_csr, used_columns
from kernmill.kernels.base import Kernel
from kernmill.learner.held_out import HeldOut
from kernmill.learner.options import LogisticParams
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import quotas
from kernmill.learner.task import Budget
from kernmill.learner.terms import KernelSum, Logits
from kernmill.learner.trainer import Trainer, once
from kernmill.learner.tuner import Grid, Outcome, TrialSolver, Tuned, Tuner, scaled
from kernmill.metrics.estimates import ValidationScores
from kernmill.stages.bases import Basis, Columns, Nystroem
from kernmill.stages.losses import Logistic, Softmax
from kernmill.stages.model import SumModel
from kernmill.stages.nystroem import Limits, NystroemFit, Objective, Sample, fit_nystroem, fit_sample
from kernmill.stages.stage import Rows
from kernmill.svm.voting import Calibration
from kernmill.targets.base import Target

# A smooth loss likes a wider kernel than the hinge does.
LOGISTIC_GRID = Grid((0.25,), gamma_step=3, costs=tuple(5.0 ** np.arange(-1, 8)), patience=1, least_gain=1e-3)
_TRIAL_CENTRES = 400
_TOL, _FOLD_MODEL_TOL = 1e-6, 1e-5
_FEWEST_TO_CALIBRATE = 100
_MOST_PASSES = 300
_TRUTH_VALUES = 1 << 24  # rows × outputs that a pass holds at once
_MOST_WEIGHTS = 1 << 24  # L-BFGS keeps about 25 copies of them on the driver


def _nystroem(kernel: Kernel, rows: Block, count: int, target: Target, seed: int) -> Basis:
    """On distinct rows of the sample. A rare class gets more than its share, since the boundary lies around it."""
    distinct = np.unique(content_hashes(rows.X), return_index=True)[1]
    shuffled = distinct[np.argsort(lottery(rows.rows[distinct], seed, "centres"))]
    classes = target.strata(rows.labels)[shuffled]
    shares = quotas(np.bincount(classes), count, rare_rows=count)
    chosen = np.concatenate([shuffled[classes == code][:share] for code, share in enumerate(shares)])
    centres = rows.take(np.sort(shuffled[np.isin(shuffled, chosen)][:count]))  # with too many classes, some get none
    return Nystroem(kernel, Rows.as_given(centres, target))


def _sample_of(rows: Block, basis: Basis, target: Target, C: float = 1.0) -> Sample:
    loss = Softmax if target.is_softmax else Logistic
    return Sample.of(Objective(basis, loss(least_curvature=1e-6), C=C), Rows.as_given(rows, target))


def _sample_limits(target: Target) -> Limits:
    return Limits(sample_tol=1e-3, sample_rounds=25, steps_per_round=12 * min(target.outputs, 3))


class LogisticTrials(TrialSolver[LogisticParams]):
    """By log loss, with few centres."""

    gives_probabilities = True

    def path(
        self, kernel: Kernel, fitted: Block, measured: Block, costs: Sequence[float], deadline: float
    ) -> Iterator[Outcome]:
        target, basis, parameters = self.target, self._basis(kernel, fitted), None
        to_fit, to_measure = _sample_of(fitted, basis, target), _sample_of(measured, basis, target)
        for C in costs:
            parameters = fit_sample(to_fit.with_cost(C), _sample_limits(target), parameters)[0].parameters
            logits = to_measure.sums(parameters)
            predictions = target.predictions(logits, np.ones(len(target.vocabulary)))
            scores = None if target.has_classes and target.outputs > 1 else predictions.scores
            losses = target.losses(logits, to_measure.truth) / (1 if target.has_classes else target.outputs)
            yield Outcome(ValidationScores(predictions.chosen, scores), -losses)

    def expansion(self, kernel: Kernel, fitted: Block, C: float) -> tuple[Matrix, Array]:
        sample = _sample_of(fitted, self._basis(kernel, fitted), self.target, C)
        term = fit_nystroem(sample, None, _sample_limits(self.target)).basis_term
        assert isinstance(term, KernelSum)
        return term.centres, term.coefficients

    def _basis(self, kernel: Kernel, rows: Block) -> Basis:
        if kernel.is_linear:
            return Columns(kernel, used_columns(to_csr(rows.X))[0])
        return _nystroem(kernel, rows, min(self.params.centre_count, _TRIAL_CENTRES), self.target, self.params.seed)


class LogisticTrainer(Trainer[LogisticParams, SumModel]):
    @once
    def tune(self) -> Tuned[LogisticParams]:
        return Tuner(self.problem, LogisticTrials(self.params, self.problem.target, LOGISTIC_GRID)).tune()

    @once
    def _solver(self) -> _LogisticFit:
        return _LogisticFit(self.problem, self.tune())

    def fold_models(self, rows: Problem, budget: Budget) -> list[SumModel]:
        return [self._solver().fit(rows, _FOLD_MODEL_TOL, budget)]

    def fit(self, held: Sequence[HeldOut]) -> SumModel:
        return replace(self._solver().fit(self.problem, _TOL, self.task.budget), link=self._link(held))

    @property
    def needs_calibration(self) -> bool:
        """Under a penalty, no formula takes class weights out of the probabilities. Nor does the fit see later rows."""
        is_off = bool(np.ptp(self.problem.class_weights)) or not self.task.splitter.is_random
        return is_off and self.problem.target.one_label_a_row

    def calibrated(self, held: Sequence[HeldOut]) -> HeldOut:
        return replace(held[0], predictions=self._link(held).predictions(held[0].outputs, self.problem.target))

    def _link(self, held: Sequence[HeldOut]) -> Logits:
        if not (held and self.needs_calibration) or len(held[0].rows) < _FEWEST_TO_CALIBRATE:
            return Logits(self.problem.class_weights)
        rows, logits = held[0].rows, held[0].predictions.scores
        if logits.ndim == 1:
            logits = np.column_stack([np.zeros_like(logits), logits])
        evidence = np.stack([logits, np.zeros_like(logits)], axis=2)
        found = Calibration.fit(evidence, rows.labels.codes, rows.row_weights, with_intercepts=True)
        return Logits(np.exp(-np.array(found.intercepts)), found.slopes[0])


class _LogisticFit:
    """One setting with its centres. Each fit starts where the last one ended."""

    def __init__(self, problem: Problem, tuned: Tuned[LogisticParams]) -> None:
        self._problem, self._target, self._kernel, self._scaling = problem, problem.target, tuned.kernel, tuned.scaling
        self._params = params = replace(tuned.params, centres=tuned.params.centre_count)
        size = max(problem.task.sizes.feature_values // max(params.centre_count, 1000), params.centre_count)
        self._rows = scaled(problem.draw(size, "logistic"), self._scaling)
        self._parameters: Array | None = None
        self._sample = _sample_of(self._rows, self._choose_basis(), self._target, self._params.cost)

    def _choose_basis(self) -> Basis:
        params = self._params
        if not self._kernel.is_linear:
            return _nystroem(self._kernel, self._rows, params.centre_count, self._target, params.seed)
        columns = self._problem.stats.columns
        if len(columns) * self._target.outputs > _MOST_WEIGHTS:
            raise InputError(
                f"a linear model of {len(columns):,} features and {self._target.outputs:,} labels has more than "
                f"{_MOST_WEIGHTS:,} weights, which is the limit. Hash to fewer features, or use --kernel rbf."
            )
        return Columns(self._kernel, columns)

    def fit(self, rows: Problem, tol: float, budget: Budget) -> SumModel:
        target, step = self._target, _TRUTH_VALUES // self._target.outputs
        data = rows.scaled(self._scaling).flat_map(
            lambda block: (Rows.as_given(piece, target) for piece in block.pieces(step))
        )
        limits = replace(_sample_limits(target), tol=tol, passes=_MOST_PASSES, deadline=budget.deadline)
        if len(self._rows) == rows.rows:
            limits = replace(limits, sample_tol=tol)
        weight = self._sample.weights.mean() * rows.rows
        with progress.step("Fitting logistic regression"):
            fit = fit_nystroem(
                self._sample,
                data,
                limits,
                row_count=rows.rows,
                totals=(weight, np.array([weight])),
                start=self._parameters,
            )
        solution, self._parameters = fit.solution, fit.solution.parameters
        if not solution.converged:
            remedy = "Raise --effort." if budget.is_spent else "Scale the features (--scale standard), or lower C."
            warn(f"logistic regression stopped short of its optimum after {solution.evaluations} passes. {remedy}")
        return self._model(fit)

    def _model(self, fit: NystroemFit) -> SumModel:
        count = self._target.outputs if self._kernel.is_linear else self._sample.objective.basis.size
        details = {"model_rows": count, "converged": fit.solution.converged, "passes": fit.solution.evaluations}
        terms = {"rows": fit.basis_term, "constant": fit.effects_term}
        problem, params = self._problem, self._params.as_reported() | {"probability": True}
        target_type, link = problem.task.target_type, Logits(problem.class_weights)
        return SumModel("logistic", target_type, problem.vocabulary, self._scaling, terms, link, params, details)
