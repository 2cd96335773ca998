"""From rows and options to a fitted model: the split, the search, the final fit and its threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.core.errors import InputError, recording_assumptions
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.schema import Schema
from kernmill.data.summary import Summary, by_label, training_rows
from kernmill.io.readers.dataset import Dataset
from kernmill.learner.extrapolation import with_extrapolation
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model
from kernmill.learner.options import OVERRIDES, ClassifierParams, LearnerParams
from kernmill.learner.splitter import Splitter
from kernmill.learner.task import Budget, Task
from kernmill.search.candidates import candidates_for
from kernmill.search.encodings import Encodings
from kernmill.search.halving import report_choice, report_validation, search
from kernmill.targets.decision import refuse_unclear_target
from kernmill.workflows.request import Request
from kernmill.workflows.screening.sizes import check_class_sizes
from kernmill.workflows.starting import Earlier
from kernmill.workflows.thresholding import with_tuned_threshold


@dataclass(frozen=True)
class Fitted:
    model: Model
    schema: Schema
    validated: HeldOut | None  # predictions for training rows that were not fitted

    def features_of(self, blocks: Partitions[Block], may_have_gaps: bool = True) -> Partitions[Block]:
        """Of other rows, which were read before there was an encoding."""
        if self.schema.encoding is None:
            return blocks
        from kernmill.data.encoding.surprises import encoded_with_warnings

        return encoded_with_warnings(blocks, self.schema, may_have_gaps)


def fit_rows(
    data: Dataset, blocks: Partitions[Block], request: Request, task: Task, earlier: Earlier | None = None
) -> Fitted:
    """`data` has been screened and matched with any earlier model, and `blocks` are its rows, or a part of them."""
    with recording_assumptions() as assumptions:
        fitted = _fit(
            data, blocks, request, replace(task, is_table=task.is_table or data.schema.columns is not None), earlier
        )
    fitted.model.details["assumptions"] = list(dict.fromkeys([*data.assumptions, *assumptions]))
    return fitted


def fit_model(blocks: Partitions[Block], request: Request, task: Task) -> Model:
    """For rows whose features are ready, and which need no screening."""
    return fit_rows(Dataset(blocks, 0, Schema(features=0), task.target_type), blocks, request, task).model


def _fit(data: Dataset, blocks: Partitions[Block], request: Request, task: Task, earlier: Earlier | None) -> Fitted:
    request = earlier.settings_under(request) if earlier else request
    schema = data.schema
    request = _for_exposures(request, task) if schema.exposure_col else request
    params = request.params_for(task.target_type)
    params.warn_of_unused()
    task, weight_unit, summary = replace(task, budget=Budget.starting_now(params.effort)), 1.0, None
    if params.measures(task.target_type) or schema.kinds or schema.time_col or earlier:
        counted, summary = training_rows(blocks)
        task = replace(task, splitter=_planned_splitter(data, counted, summary, params))
        blocks = blocks.map(task.splitter.placed)
        blocks = blocks.cache() if blocks.caches_for_free else blocks  # or every pass would hash the rows again
        if data.has_weights and isinstance(params, ClassifierParams) and params.C is None:
            weight_unit = summary.total_weight / summary.rows
            blocks = blocks.map(lambda block: replace(block, weights=block.row_weights / weight_unit))
        else:
            task = replace(task, summarised=(blocks, summary))
    if earlier and summary:
        if not (schema.kinds and earlier.schema.kinds):
            earlier.check_width(summary)
        start = earlier.start(blocks)
        task = replace(task, start=start, earlier_params=start.params)

    candidates = candidates_for(Encodings(blocks, schema, data.rows, params, task), params)
    target_share = None
    if task.target_type.has_classes and getattr(params, "positive_label", None) is None:
        summary = summary or candidates[0].trainer.problem.summary
        target_share = _checked_target_share(summary, params)
    winner = search(candidates, candidates[0].trainer.task.budget)
    trainer = winner.trainer
    model = fitted = trainer.finish()
    if not task.target_type.has_names:
        model = fitted = with_extrapolation(fitted, trainer.problem)
    model = model.overridden(**{name: getattr(params, name) for name in OVERRIDES})
    if params.tunes_threshold:
        model = with_tuned_threshold(model, trainer)

    if held := trainer.held_out_to_report(fitted):
        report_validation(model, winner, held)
    if earlier:
        model.details["started_from"] = earlier.name
    elif params.method == "auto" or len(candidates) > 1:
        report_choice(model, params, winner, candidates)
    if target_share is not None:
        model.details["larger_label_share"] = target_share
    if model.params.get("C"):  # C multiplies the weights, so it is reported for the user's own
        model.params["C"] /= weight_unit
    return Fitted(model, winner.schema, held)


def _for_exposures(request: Request, task: Task) -> Request:
    task.target_type.refuse_meaningless({"exposure_col": True})
    if request.method not in (None, "auto", "gp"):
        raise InputError(f"--exposure-col does not apply to --method {request.method}. Use --method gp.")
    return request.replaced(method="gp")


def _checked_target_share(summary: Summary, params: LearnerParams) -> float | None:
    """Of two classes, the larger label's share of the rows."""
    if len(vocabulary := Vocabulary.of(summary.counts)) != 2:
        return None
    share = float(by_label(vocabulary, summary.counts)[1] / summary.rows)
    if params.target_label is None and (flag := params.flag_about_target):
        refuse_unclear_target(flag, vocabulary, share)
    return share


def _planned_splitter(data: Dataset, blocks: Partitions[Block], summary: Summary, params: LearnerParams) -> Splitter:
    has_classes = data.target_type.has_classes
    if has_classes and getattr(params, "positive_label", None) is None:
        check_class_sizes(summary)
    kind = "groups" if data.has_groups else "runs" if params.validation == "runs" else "random"
    if data.schema.time_col:
        by_time = Splitter.plan(blocks, summary, "time", params.seed, has_classes)
        if by_time.has_later_rows:  # the first fold of a cross-validation may have none
            return replace(by_time, has_groups=data.has_groups)
    return Splitter.plan(blocks, summary, kind, params.seed, has_classes)
