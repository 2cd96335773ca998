"""From rows and options to a fitted model: the split, the search, the final fit and its threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.auto.forms import Forms
from kernmill.auto.reporting import report_choice, report_validation
from kernmill.auto.search import search
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.schema import Schema
from kernmill.data.summary import training_rows
from kernmill.io.readers.dataset import Dataset
from kernmill.learner.effort import Budget
from kernmill.learner.label_warnings import warn_of_thin_classes
from kernmill.learner.model import Model
from kernmill.learner.options import OVERRIDES, LearnerParams
from kernmill.learner.splitter import Splitter
from kernmill.learner.task import Task
from kernmill.workflows.entrants import entrants_for
from kernmill.workflows.options import Stated, learner_params
from kernmill.workflows.thresholding import with_tuned_threshold


@dataclass(frozen=True)
class Fitted:
    model: Model
    schema: Schema

    def features_of(self, blocks: Partitions[Block], may_have_gaps: bool = True) -> Partitions[Block]:
        """Of other rows, which were read before there was an encoding."""
        if self.schema.encoding is None:
            return blocks
        from kernmill.data.encoding.applying import encoded_with_warnings

        return encoded_with_warnings(blocks, self.schema, may_have_gaps)


def fit_rows(data: Dataset, blocks: Partitions[Block], stated: Stated, task: Task) -> Fitted:
    """`blocks` are the data's rows, or a part of them."""
    return _fit(blocks, data.schema, data.rows, stated, replace(task, is_table=data.schema.columns is not None))


def fit_model(blocks: Partitions[Block], stated: Stated, task: Task) -> Model:
    """For rows whose features are ready."""
    return _fit(blocks, Schema(features=0), 0, stated, task).model


def _fit(blocks: Partitions[Block], schema: Schema, rows: int, stated: Stated, task: Task) -> Fitted:
    params = learner_params(stated, task.target_type)
    params.warn_of_unused()
    task = replace(task, budget=Budget.starting_now(params.effort))
    has_intervals = not task.target_type.has_names
    if params.holds_rows_out or has_intervals or schema.kinds or schema.time_col:
        task = replace(task, splitter=_planned_splitter(blocks, schema, params, task))
        blocks = blocks.map(task.splitter.placed)

    entrants = entrants_for(Forms(blocks, schema, rows, params, task), params)
    winner = search(entrants, entrants[0].candidate.task.budget)
    candidate = winner.candidate
    fitted = candidate.finish()
    model = fitted.overridden(**{name: getattr(params, name) for name in OVERRIDES})
    if params.tunes_threshold:
        model = with_tuned_threshold(model, candidate)

    if held := candidate.held_out_to_report(fitted):
        report_validation(model, winner, held)
    if params.method == "auto" or len(entrants) > 1:
        report_choice(model, params, winner, entrants)
    return Fitted(model, winner.schema)


def _planned_splitter(blocks: Partitions[Block], schema: Schema, params: LearnerParams, task: Task) -> Splitter:
    blocks, summary = training_rows(blocks)
    has_classes = task.target_type.has_classes
    if has_classes and getattr(params, "positive_label", None) is None:
        warn_of_thin_classes(summary)
    if schema.time_col:
        kind = "time"
    elif schema.group_col or task.has_groups:
        kind = "groups"
    else:
        kind = "runs" if params.validation == "runs" else "random"
    return Splitter.plan(blocks, summary, kind, params.seed, has_classes)
