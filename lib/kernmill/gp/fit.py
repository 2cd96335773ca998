"""Training of `gp`: the kernel is learned from a sample, and then its list of stages is fitted."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter

import numpy as np

from kernmill.core.errors import assume
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import to_dense
from kernmill.data.summary import arise_by_chance
from kernmill.gp.cell_trials import cells_suffice, designed, fine_kernel, revised_kernel
from kernmill.gp.cells import CellDesign, CellSpace, cells_stage, with_cell_weight
from kernmill.gp.kept import Kept, KeptCells
from kernmill.gp.learning import learn, thinned
from kernmill.gp.patches import draw_patches
from kernmill.gp.paths import Paths
from kernmill.gp.projection import fit_projection
from kernmill.gp.sizes import GpSizes
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.options import CELL_SIZE, GpParams
from kernmill.learner.problem import Problem
from kernmill.learner.task import Budget
from kernmill.learner.terms import Constant
from kernmill.stages.additive import Hats
from kernmill.stages.cells.fit import REGION_BYTES, Division
from kernmill.stages.exact import exact_stage, fit_exactly
from kernmill.stages.forecast import Forecast
from kernmill.stages.ids.fit import ids_stage
from kernmill.stages.ids.screen import FEWEST_VALUES
from kernmill.stages.losses import loss_for
from kernmill.stages.monotone import monotone_stage
from kernmill.stages.nystroem import nystroem_stage
from kernmill.stages.stage import Fit, Rows, Stage, TrainingRows, draw_distinct, fit_stages

_SAMPLE_VALUES = 4_000_000  # what the driver gathers, though never fewer than are measured
_RARE_ROWS = 200  # of each class that learning should see
_MOST_HATS, _MOST_EFFECTS = 500, 1 << 20  # values of a category; and values × outputs, which L-BFGS copies 25 times
_CHANCE_COPIES = 0.2  # of a row; with more, copies are taken for separate observations
_REDESIGN_AT = 2  # times the rows that kept cells were designed for
_LAST_MOMENTS = 8
_MOST_DAMPING = 2.5
_CELL_OVERHEAD = 1.8  # the time of routing and scoring the rows, beside that of the solves
_LEARNING_SHARE, _GLOBAL_SHARE, _SHARE_BEFORE_IDS = 0.25, 0.5, 0.8  # of the seconds that are left


@dataclass(frozen=True)
class Shrinkage:
    """Factors on the cells and on the kernel. Later rows and other groups may not share the fitted detail."""

    cell_weight: float  # a small table has no cells
    kernel_factor: float = 1.0


OF_CELLS = (Shrinkage(1.0), Shrinkage(0.5), Shrinkage(0.0))
SHRINKAGES = (*OF_CELLS, Shrinkage(0.0, 1 / 4), Shrinkage(0.0, 1 / 16))


def with_exposures_in_labels(problem: Problem) -> Problem:
    """Their feature becomes a constant, which no coordinate is made of."""
    if (feature := problem.task.exposure) is None:
        return problem

    def moved(block: Block) -> Block:
        X = to_dense(block.X).copy()
        labels, X[:, feature] = replace(block.labels, exposures=X[:, feature].astype(np.float64)), 1
        return replace(block, X=X, labels=labels)

    return replace(problem, blocks=problem.blocks.map(moved))


class Fitter:
    """It learns or keeps the kernel as it is made. Its rows are then coordinates, whose mean weight is about 1."""

    def __init__(self, problem: Problem, params: GpParams, sizes: GpSizes, budget: Budget) -> None:
        problem = with_exposures_in_labels(problem)
        self._problem, self._params, loss = problem, params, loss_for(problem.target)
        self.target, self._sizes, self._budget = problem.target, sizes, budget
        self.exposure = problem.task.exposure
        target, width = problem.target, max(problem.summary.width, 1)
        value_counts = np.array([slot.categories for slot in problem.task.slots] or [0] * width)
        blocks, projection, kept = problem.blocks, None, Kept.for_start(problem, params)
        earlier = problem.task.start.space.projection if problem.task.start and kept else None
        if (earlier or not kept) and (of_wide_data := fit_projection(problem, earlier)):
            projection, for_training = of_wide_data
            blocks, width = blocks.map(for_training).cache(), projection.width
            value_counts = np.pad(value_counts[projection.kept], (0, len(projection.shifts)))
        self._raw = blocks.map(lambda block: Rows.of(block, target, width, apart_by_label=not loss.fits_mean))
        size = max(_SAMPLE_VALUES // (width + target.outputs), sizes.measured_rows.fewest)
        size = max(min(size, problem.task.sizes.learning_rows), params.centres or 0)
        row_weight = problem.summary.total_weight / problem.rows
        sample = draw_distinct(self._raw, problem.rows, size + 1, params.seed)
        weight_unit = float(sample.block.row_weights.mean())
        if sample.block.row_weights.sum() > len(sample) * row_weight and arise_by_chance(
            sample.block, problem.rows, _CHANCE_COPIES
        ):
            self._raw = self._raw.map(Rows.in_separate_lots)
            sample, weight_unit = draw_distinct(self._raw, problem.rows, size + 1, params.seed), row_weight
        self._weight_unit = weight_unit * float(sample.weights.sum() / sample.block.row_weights.sum())
        self._has_all_rows = len(sample) <= size
        self._distinct_rows = int(problem.summary.total_weight / float(sample.block.row_weights.mean()) + 0.5)
        studied = sample if self._has_all_rows else self._with_rare_rows(sample)
        inputs = projection.kept if projection else np.arange(width)  # the features that the first columns hold
        clock = np.searchsorted(inputs, problem.task.clock.features).tolist()
        rises = {int(np.searchsorted(inputs, feature)): way for feature, way in problem.task.monotone.items()}

        kept = kept and kept.for_rows(sample.X, clock)
        if problem.task.start and not kept:
            assume("the model of --start-from has no kernel for these labels and values, so one is learned anew.")
        self._cells = (
            kept.cells if kept and kept.cells and self._distinct_rows < _REDESIGN_AT * kept.cells.rows else None
        )
        for_learning = replace(studied, truth=loss.for_learning(studied.truth, studied.weights))
        learned = (
            kept.learned
            if kept
            else learn(
                thinned(for_learning.with_values(studied.X, self._weight_unit)),
                value_counts > 0,
                target,
                params.seed,
                sizes.batch_count(self._distinct_rows, width),
                sizes.batch_rows,
                budget.share(_LEARNING_SHARE),
                unmixed=clock,
                additive=list(rises),
            )
        )
        self._of_training_rows, self.coordinates = (
            learned.coordinates,
            replace(learned.coordinates, projection=projection),
        )
        self._learned, self._loss = learned, loss.for_errors_of(learned.squared_error, sample.truth, sample.weights)
        features = learned.coordinates.features.tolist()
        self._rises = {place: rises[feature] for place, feature in enumerate(features) if feature in rises}
        self._value_counts = value_counts[learned.coordinates.categories].tolist()
        damping = (
            min(learned.prior_scale, _MOST_DAMPING) if target.outputs == 1 else 1
        )  # a rare one of many would suffer
        self.kernel = learned.kernel.times(self._loss.kernel_factor(learned.noise, learned.squared_error) / damping)
        self._studied = studied.with_values(learned.coordinates.apply(studied.X), self._weight_unit)
        self._sample = self._studied.take(np.arange(len(studied) - len(sample), len(studied)))
        self._paths = Paths.of(problem.task, inputs, learned.coordinates, sample.X)
        self._constant = self._loss.constant(
            np.average(sample.truth, axis=0, weights=sample.weights), float(self._sample.weights.sum())
        )

    def _with_rare_rows(self, sample: Rows) -> Rows:
        """A class that is too rare for a uniform sample gets more rows, at the front."""
        problem = self._problem
        if not problem.target.has_classes:
            return sample
        counts = np.bincount(problem.target.strata(sample.block.labels), minlength=len(problem.vocabulary))
        is_rare = (counts < min(_RARE_ROWS, len(sample) // (4 * len(counts)))) & (problem.training.counts > 0)
        if not is_rare.any():
            return sample
        rare = self._raw.map(lambda rows: rows.take(np.flatnonzero(is_rare[rows.block.labels.codes])))
        more = draw_distinct(
            rare,
            int(problem.training.counts[is_rare].sum()),
            min(_RARE_ROWS * int(is_rare.sum()), len(sample) // 4),
            self._params.seed,
        )
        return Rows.stacked([more.take(np.flatnonzero(~np.isin(more.keys, sample.keys))), sample])

    @property
    def is_small(self) -> bool:
        return self._has_all_rows and len(self._sample) <= (self._params.centres or self._sizes.exact_up_to)

    @cached_property
    def measured(self) -> Rows:
        """The rows that fits leave out, one at a time."""
        if self.is_small:
            return self._sample
        counts, sampled = self._sizes.measured_rows, len(self._sample)
        wanted = max(min(counts.at(self._distinct_rows), sampled * 4 // 5), counts.fewest)  # the rest has the centres
        first = self._sample.take(np.arange(min(wanted, sampled, self._problem.task.sizes.measured_rows)))
        return first.take(np.argsort(first.keys))

    def fits(self, shrinkages: Sequence[Shrinkage]) -> list[Fit]:
        """Neighbours with one kernel factor share the work."""
        coordinates, unit, sample, measured = self._of_training_rows, self._weight_unit, self._sample, self.measured
        data = self._raw.map(lambda rows: rows.with_values(coordinates.apply(rows.X), unit))
        data, spare = LocalPartitions([]) if self.is_small else data, sample.take(np.arange(len(measured), len(sample)))
        rows = TrainingRows(
            data, self._problem.rows, self._distinct_rows, measured, spare, self._has_all_rows, self._loss
        )
        details = {
            "coordinates": self.coordinates.count,
            "model_rows": 0,
            "id_effects": 0,
            "cells": 0,
            "cell_weight": 0.0,
        }
        first = Fit(
            {"constant": Constant(self._constant)}, np.tile(self._constant, (len(measured), 1)), details=details
        )
        rows, fits = rows.after(first), []
        for factor, alike in groupby(shrinkages, attrgetter("kernel_factor")):
            weights = [shrinkage.cell_weight for shrinkage in alike]
            of_stages = fit_stages(self._stages(rows, factor, any(weights)), rows, first)
            if not any(fit.keeps_rows for fit in of_stages[:-1]):  # cells that stand alone cannot be dropped
                weights = [weight or 1.0 for weight in weights]
            fits += [sum((with_cell_weight(fit, weight) for fit in of_stages), first) for weight in weights]
        return fits

    @property
    def kept(self) -> Kept:
        """Once it has fitted."""
        return Kept(self._learned, self._cells)

    def forecast(self, fit: Fit) -> Forecast | None:
        """None if the rows have no time."""
        if self._paths is None:
            return None
        return self._paths.forecast(fit, self.measured, self._distinct_rows, self.target)

    def _stages(self, rows: TrainingRows, kernel_factor: float, has_cells: bool) -> list[Stage]:
        """After the constant."""
        kernel = self.kernel.times(kernel_factor)
        if not self._rises:
            return self._stages_under(kernel, rows, kernel_factor, has_cells)
        unconstrained = self._nystroem_stage(kernel, _LEARNING_SHARE)
        of_others = np.where(np.isin(np.arange(self.coordinates.count), list(self._rises)), 0, kernel.additive_weights)
        has_cells = has_cells and bool(kernel.weights[:2].any())
        stages = self._stages_under(replace(kernel, additive_weights=of_others), rows, kernel_factor, has_cells)
        return [partial(monotone_stage, self._rises, unconstrained), *stages]

    def _stages_under(
        self, kernel: LearnedKernel, rows: TrainingRows, kernel_factor: float, has_cells: bool
    ) -> list[Stage]:
        task = self._problem.task
        if self.is_small:
            return [partial(exact_stage, kernel)]
        ids = self._id_stages(kernel_factor)
        nystroem = self._nystroem_stage(kernel, _GLOBAL_SHARE if has_cells else _SHARE_BEFORE_IDS if ids else 1)
        if not has_cells:
            return [nystroem, *ids]
        # Other rows than random ones, or a deadline, may yet leave the model without its cells.
        keeps_cells = task.splitter.is_random and task.validation is None and not self._budget.has_deadline
        may_stand_alone = keeps_cells and not self._has_all_rows
        if may_stand_alone and (
            self._cells.stand_alone if self._cells else cells_suffice(rows, kernel, self._params.seed)
        ):
            return [*ids, partial(self._cells_stage, stands_alone=True)]
        return [nystroem, *ids, self._cells_stage]

    def _nystroem_stage(self, kernel: LearnedKernel, budget_share: float) -> Stage:
        held_rows, deadline = self._sizes.measured_rows.fewest, self._budget.share(budget_share).deadline
        return partial(nystroem_stage, kernel, self._centres(), self._hats(), held_rows=held_rows, deadline=deadline)

    def _id_stages(self, variance_factor: float) -> list[Stage]:
        """One, or none."""
        places = enumerate(self._value_counts, self.coordinates.number_count)
        counts = {place: count for place, count in places if count > FEWEST_VALUES}
        limits = self._problem.task.sizes, self._budget.deadline
        numbers = self.coordinates.warps, list(self._rises)
        return [partial(ids_stage, counts, *numbers, variance_factor, *limits)] if counts else []

    def _centres(self) -> Rows:
        """Rare rows first, and measured ones last: a centre is fitted better than a new row, so it flatters the fit."""
        count = self._params.centres or self._sizes.centre_count(self._distinct_rows)
        rare = len(self._studied) - len(self._sample)
        return self._studied.take(np.append(np.arange(rare), np.arange(rare, len(self._studied))[::-1])[:count])

    @property
    def _own_rows_of_cell(self) -> int:
        """Its halo has as many again."""
        size = self._params.cell_size
        return max(int(size * self._sizes.cell_factor if size == CELL_SIZE else size) // 2, 10)

    def _has_time_for_cells(self) -> bool:
        """They cannot be cut short, so one is timed first."""
        if not self._budget.has_deadline:
            return True
        rows, started = (
            self._sample.take(np.arange(min(2 * self._own_rows_of_cell, len(self._sample)))),
            time.monotonic(),
        )
        fit_exactly(self.kernel.joint_part(), rows, self._loss, np.arange(0))
        cells_per_core = self._distinct_rows / self._own_rows_of_cell / self._problem.blocks.cores
        if _CELL_OVERHEAD * (time.monotonic() - started) * cells_per_core < self._budget.seconds_left:
            return True
        assume(
            "the seconds of --effort do not suffice for the cells, so the model has none. For finer detail, raise it."
        )
        return False

    def _hats(self) -> Hats:
        """A category of more values is left to the stage of ids."""
        most = min(_MOST_HATS, _MOST_EFFECTS // self._problem.target.outputs // max(len(self._value_counts), 1))
        kept = [count if count <= most else 1 for count in self._value_counts]
        line = self._paths and self._paths.timeline  # a forecast needs the last level most
        further = {int(line.places[0]): line.moments[-_LAST_MOMENTS:, 0]} if line else {}
        return Hats.of(self.coordinates.number_knots(further), kept)

    def _cells_stage(self, rows: TrainingRows, earlier: Fit, stands_alone: bool = False) -> Fit:
        if not self._has_time_for_cells():
            return Fit()
        problem, sample = self._problem, self._sample
        self._cells = self._cells or KeptCells(self._cell_design(rows), stands_alone, self._distinct_rows)
        design = self._cells.design
        design = design if design.centres else replace(design, own_rows=self._own_rows_of_cell)
        if not self._has_time_for_cells():
            return Fit()
        if stands_alone and self._params.cell_size == CELL_SIZE:  # the nearest rows then say nearly all
            design = replace(design, own_rows=design.own_rows // 2)
        space = CellSpace.of(design.kernel, self._value_counts)
        division = Division.plan(
            lambda size: space.points(sample.X[:size]), self._distinct_rows, self._row_bytes, design.own_rows, problem
        )
        return cells_stage(design, space, division, problem.summary.block_numbers(), rows, earlier)

    @property
    def _row_bytes(self) -> int:
        """In the task of a region."""
        point = CellSpace.of(self.kernel, self._value_counts).points(self._sample.X[:1])
        return 4 * (self.coordinates.count + 3 * self.target.outputs) + 2 * point.nbytes

    def _cell_design(self, rows: TrainingRows) -> CellDesign:
        seed = self._params.seed
        fine = fine_kernel(rows.sample, self._learned, self._value_counts, self._loss, seed)
        patches = draw_patches(rows, [self.kernel.joint_part(), fine], seed)
        revised = revised_kernel(
            patches,
            self._learned,
            fine,
            self.target,
            self._loss,
            has_seen_all=self._has_all_rows,
            batch_count=self._sizes.cell_batches,
            batch_rows=self._sizes.batch_rows,
            seed=seed,
            budget=self._budget.share(_LEARNING_SHARE),
        )
        row_bytes = 4 * (self.coordinates.count + 2 * self.target.outputs) + 32  # as a cell stores it
        size = self._distinct_rows * row_bytes / self._problem.task.sizes.small_model_bytes
        size *= self._params.cell_size == CELL_SIZE  # cells of a stated size are exact, whatever they cost
        first = CellDesign(self.kernel.joint_part(), self._own_rows_of_cell)
        most_own_rows = REGION_BYTES // 4 // self._row_bytes  # a region has at least four cells
        return designed(first, revised, patches, rows, size, most_own_rows, seed)
