"""Training of `gp`: the kernel from a sample, then the exact fit of a small table, or the global fit and the cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.cells.division import Division
from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.gp.additive import Hats
from kernmill.gp.cell_fit import CellFit, CellFitter
from kernmill.gp.cell_space import CellSpace
from kernmill.gp.centres import CentreSum
from kernmill.gp.exact import fit_exactly
from kernmill.gp.global_fit import GlobalFit, fit_globally
from kernmill.gp.learning import learn
from kernmill.gp.link import Link
from kernmill.gp.losses import loss_for
from kernmill.gp.model import GpModel
from kernmill.gp.options import MOST_FEATURES, GpParams
from kernmill.gp.rows import Rows, chance_copies, draw_distinct
from kernmill.learner.parts import Json
from kernmill.learner.problem import Problem, class_weights_of
from kernmill.learner.task import CLASSES, Task
from kernmill.learner.terms import Constant, Term

EXACT_UP_TO = 3500  # distinct rows
CENTRES, ROWS_PER_CENTRE = 1000, 25
MEASURED_ROWS = 8000  # for the curvature and the calibration
_SAMPLE_ROWS, _SAMPLE_VALUES = 40_000, 4_000_000  # what the driver gathers, though never fewer than are measured
_RARE_ROWS = 200  # of each class that learning should see
_MOST_EFFECTS = 1 << 22  # category values × outputs; L-BFGS keeps about 25 copies of them on the driver
_LINK_VALUES = 60_000  # rows × outputs
UNDONE = 0.3  # of a row's pull on the global fit; measured against rows that were really left out
CHANCE_COPIES = 0.2  # of a row; with more, copies are taken for separate observations
CELL_WEIGHTS = (0.0, 0.5, 1.0)


def fit_gp(data: Partitions[Block], params: GpParams, task: Task = CLASSES) -> GpModel:
    """Class weights do not enter the fit. They move the calibrated logits, which is the best rule under them."""
    problem = Problem.of(data, replace(params, class_weight=None), task)
    class_weights = class_weights_of(problem.summary, problem.target, params.class_weight)
    if problem.summary.width > MOST_FEATURES:
        raise InputError(
            f"--method gp takes up to {MOST_FEATURES:,} features, and the data has {problem.summary.width:,}. "
            "Use --method svm or logistic, or for label sets sml-ridge. "
            "In a table, an embedding can be one column of arrays."
        )
    fitter = _Fitter(problem, params)
    fitted = fitter.exactly() if fitter.is_small else fitter.in_parts()
    return GpModel(
        task.target_type,
        problem.vocabulary,
        fitter.coordinates,
        fitted.terms,
        fitted.link,
        class_weights,
        params.as_reported(),
        {"coordinates": fitter.coordinates.count, **fitted.details},
    )


@dataclass(frozen=True)
class _Fitted:
    terms: dict[str, Term]
    link: Link
    details: Json


class _Fitter:
    """It learns the kernel as it is made. From then on its rows are coordinates, whose mean weight is about 1."""

    def __init__(self, problem: Problem, params: GpParams) -> None:
        self._problem, self._params, self._loss = problem, params, loss_for(problem.target)
        target, width = problem.target, max(problem.summary.width, 1)
        self._raw = problem.blocks.map(lambda block: Rows.of(block, target, width))
        size = int(np.clip(_SAMPLE_VALUES // (width + target.outputs), MEASURED_ROWS, _SAMPLE_ROWS))
        size, row_weight = max(size, params.centres or 0), problem.summary.total_weight / problem.rows
        sample = draw_distinct(self._raw, size + 1, params.seed)
        self._weight_unit = float(sample.weights.mean())
        if sample.weights.sum() > len(sample) * row_weight and chance_copies(sample, problem.rows) > CHANCE_COPIES:
            self._raw = self._raw.map(Rows.in_separate_lots)
            sample, self._weight_unit = draw_distinct(self._raw, size + 1, params.seed), row_weight
        self._has_all_rows = len(sample) <= size
        studied = sample if self._has_all_rows else self._with_rare_rows(sample)

        value_counts = np.array([slot.categories for slot in problem.task.slots] or [0] * width)
        learned = learn(studied.with_values(studied.X, self._weight_unit), value_counts > 0, target, params.seed)
        self.coordinates, self._value_counts = (
            learned.coordinates,
            value_counts[learned.coordinates.categories].tolist(),
        )
        self._kernel = learned.kernel.times(self._loss.kernel_factor(learned.noise, learned.squared_error))
        self._sample, self._studied = (
            own.with_values(self.coordinates.apply(own.X), self._weight_unit) for own in (sample, studied)
        )
        self._constant = self._loss.constant(
            np.average(sample.truth, axis=0, weights=sample.weights), float(self._sample.weights.sum())
        )

    def _with_rare_rows(self, sample: Rows) -> Rows:
        """A class that is too rare for a uniform sample gets more rows, at the front."""
        problem = self._problem
        counts = np.bincount(problem.target.strata(sample.block.labels), minlength=len(problem.vocabulary))
        is_rare = counts < min(_RARE_ROWS, len(sample) // (4 * len(counts)))
        if not (problem.target.one_label_a_row and is_rare.any()):
            return sample
        rare = self._raw.map(lambda rows: rows.take(np.flatnonzero(is_rare[rows.block.labels.codes])))
        more = draw_distinct(rare, min(_RARE_ROWS * int(is_rare.sum()), len(sample) // 4), self._params.seed)
        return Rows.stacked([more.take(np.flatnonzero(~np.isin(more.keys, sample.keys))), sample])

    @property
    def is_small(self) -> bool:
        return self._has_all_rows and len(self._sample) <= (self._params.centres or EXACT_UP_TO)

    def exactly(self) -> _Fitted:
        rows = self._sample
        with progress.step("Fitting all the rows"):
            fit = fit_exactly(self._kernel, rows, self._constant, self._loss, np.arange(len(rows)))
        terms = {
            "constant": Constant(self._constant),
            "centres": CentreSum(self._kernel, rows.as_shard(fit.coefficients)),
        }
        link, _ = self._link(self._constant + fit.left_out, rows)
        return _Fitted(terms, link, {"model_rows": len(rows), "cells": 0, "cell_weight": 0.0})

    def in_parts(self) -> _Fitted:
        coordinates, unit = self.coordinates, self._weight_unit
        data = self._raw.map(lambda rows: rows.with_values(coordinates.apply(rows.X), unit)).cache()
        first = self._sample.take(np.arange(min(len(self._sample), MEASURED_ROWS)))
        measured = first.take(np.argsort(first.keys))
        centres = self._centres()
        is_everything = self._has_all_rows and len(measured) == len(self._sample)
        whole = fit_globally(
            None if is_everything else data, measured, centres, self._kernel, self._hats(), self._constant, self._loss
        )
        cells = self._fit_cells(data, whole, measured)

        weight, link = self._cell_weight(whole, cells, measured)
        details = {"model_rows": len(centres), "cells": 0, "cell_weight": weight}
        if not weight:
            return _Fitted(whole.terms, link, details)
        terms = whole.terms | {"cells": replace(cells.term, kernel=cells.term.kernel.times(weight))}
        return _Fitted(terms, link, details | {"model_rows": cells.rows, "cells": cells.cells})

    def _centres(self) -> Rows:
        count = self._params.centres or min(CENTRES, len(self._sample) // ROWS_PER_CENTRE)
        return self._studied.take(np.arange(min(count, len(self._studied))))

    def _hats(self) -> Hats:
        """Beyond the budget, only each category's commonest values get an effect."""
        most = _MOST_EFFECTS // self._problem.target.outputs
        share = min(1, most / max(sum(self._value_counts), 1))
        kept = [max(min(count, 100), int(count * share)) for count in self._value_counts]
        return Hats.of(self.coordinates.number_knots(), kept)

    def _fit_cells(self, data: Partitions[Rows], whole: GlobalFit, measured: Rows) -> CellFit:
        problem, sample = self._problem, self._sample
        kernel, space = self._kernel.joint_part(), CellSpace.of(self._kernel, self._value_counts)
        distinct_rows = problem.summary.total_weight / self._weight_unit / float(sample.weights.mean())
        row_bytes = 4 * (self.coordinates.count + 3 * problem.target.outputs) + 2 * space.points(sample.X[:1]).nbytes
        division = Division.plan(
            lambda size: space.points(sample.X[:size]),
            distinct_rows,
            row_bytes,
            max(self._params.cell_size // 2, 10),
            self._params.seed,
        )
        fitter = CellFitter(kernel, self._loss, list(whole.terms.values()), space, division, measured.keys)
        return fitter.fit(data, problem.summary.block_numbers(), problem.target.outputs)

    def _link(self, left_out: Array, rows: Rows) -> tuple[Link, float]:
        target = self._problem.target
        some = slice(max(1000, _LINK_VALUES // target.outputs))
        return Link.fit(left_out[some], rows.truth[some], rows.weights[some], target, self._loss.gives_logits)

    def _cell_weight(self, whole: GlobalFit, cells: CellFit, measured: Rows) -> tuple[float, Link]:
        """The one with the least loss: on the validation data if there is any, and otherwise on rows left out."""
        weights = CELL_WEIGHTS
        # A row pulls the global fit toward itself, and the cells, fitted to its neighbours, undo a part of that.
        of_cells = cells.left_out + UNDONE * whole.smooth_pull
        links, losses = zip(
            *(self._link(whole.left_out + weight * of_cells, measured) for weight in weights), strict=True
        )
        if self._problem.validation is not None:
            losses = self._validation_losses(whole, cells, dict(zip(weights, links, strict=True)))
        best = int(np.argmin(np.round(losses, 5)))
        return weights[best], links[best]

    def _validation_losses(self, whole: GlobalFit, cells: CellFit, links: dict[float, Link]) -> tuple[float, ...]:
        assert self._problem.validation is not None
        target, block = self._problem.target, self._problem.validation.sample
        Z, truth = self.coordinates.apply(block.X), target.truth(block.labels)
        sums, of_cells = (
            np.sum([term.values(Z) for term in whole.terms.values()], axis=0),
            cells.term.values_in_tasks(Z),
        )
        return tuple(
            float(
                np.average(
                    target.losses(link.logits(sums + weight * of_cells, target), truth), weights=block.row_weights
                )
            )
            for weight, link in links.items()
        )
