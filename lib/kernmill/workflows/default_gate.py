"""A pipeline's gate: a new model must meet the requirements, beat a constant, and be no worse than the live model.

Each difference is judged beside its standard error, from a jackknife over parts of the held-out rows.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from kernmill.core.errors import InputError, assume
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.encoding.surprises import encoded
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation
from kernmill.learner.model import Model
from kernmill.metrics.evaluation import Evaluation, Metrics
from kernmill.metrics.names import LOWER_IS_BETTER, in_figures, spoken
from kernmill.store.folder import StoredModel
from kernmill.targets.names import OF_LOSS
from kernmill.workflows.evaluating import (
    evaluated_in_parts,
    measure_in_parts,
    report_importance,
    rows_to_measure,
    whole_of,
)
from kernmill.workflows.fit import Fitted
from kernmill.workflows.gates import Measure, Rejected, enforce, refuse_unclear_gates, watch_for_drift
from kernmill.workflows.pipeline_plan import Plan
from kernmill.workflows.report import listed
from kernmill.workflows.runtime import Runtime, Source, read_source
from kernmill.workflows.screening.labels import without_outliers
from kernmill.workflows.stretches import at_own_levels, later_than, latest_time

_PARTS, _FEWEST_NEWEST = 20, 20
# In standard errors: a lead that is proof by itself, one that confirms the fit's own validation, and a real drop.
_SURE_LEAD, _CONFIRMING_LEAD, _SURE_DROP = 3.5, 1.5, 2.5
_SHARE_OF_ERROR, _SHARE_OF_LEAD = 0.05, 0.25  # the usual tolerance is the lesser of these
_REMEDY = "To publish without the comparison, set compare = false under [gate] for this run; require still applies."


def enforce_gate(
    runtime: Runtime, plan: Plan, fitted: Fitted, held_out: Partitions[Block], live_model: LiveModel | None
) -> None:
    """Measure the new model, and raise Rejected unless it meets the user's requirements and the default checks."""
    model, is_target_stated = fitted.model, "target_label" in plan.request
    new = _Measured(measure_in_parts(runtime, model, encoded(held_out, fitted.schema), _PARTS))
    runtime.report.show_evaluation(new.whole)
    report_importance(runtime, model, fitted.schema, held_out, round(new.whole.rows))
    enforce(plan.requirements.metrics, [new.whole], is_target_stated)

    with_exposures = encoded(held_out, fitted.schema) if fitted.schema.exposure_col else held_out
    comparison = _Comparison(model, new, _constant_model(with_exposures, model, new.whole))
    live, measures, max_drop = None, comparison.measures[:1], plan.gate.max_drop
    if live_model is not None and not live_model.knows_held_out_rows:
        live = live_model.measured(runtime, plan, model)
        runtime.report.add(live_metrics=live.whole.metrics())
        shared = [measure for measure in comparison.measures if live.value(measure) is not None]
        if live.whole.vocabulary.labels != model.vocabulary.labels:  # its log loss then omits some rows
            shared = [measure for measure in shared if measure.metric != "log_loss"]
        measures = plan.compared(shared)
        if not is_target_stated:
            refuse_unclear_gates(measures, new.whole)
    validated, seed = fitted.validated, plan.request.common.seed
    has_validated = validated is not None and validated.beats_constant(model.target, seed)
    earlier_leads = live_model.earlier_leads(comparison, live) if live_model and max_drop is None else {}

    refits_by_time = plan.publish.refit and plan.split.by == "time"
    if refits_by_time and not model.target_type.has_names and not comparison.leads_enough(has_validated, earlier_leads):
        level_free = _level_free(runtime, model, encoded(held_out, fitted.schema))
        is_measured = all(level_free.new.value(measure) is not None for measure in measures)
        if is_measured and level_free.leads_enough(has_validated, earlier_leads):
            assume(
                "the label's level has shifted within the held-out rows, so the gate judged each stretch at its own."
            )
            comparison = level_free
            live = _level_free(runtime, *live_model.with_rows(plan, model)).new if live_model and live else None

    if live_model and live and live_model.may_know_held_out_rows and max_drop is None:
        assume(
            "the live model did not come from this pipeline, and may have been trained on the held-out rows. So "
            "the new one need only keep half of its lead over a constant. To compare the two, state max-drop."
        )
    elif live:
        for index, measure in enumerate(measures):
            comparison.enforce_no_worse(live, measure, None if index else max_drop)
    comparison.enforce_beats_constant(has_validated)
    comparison.enforce_keeps_lead(earlier_leads)
    model.details["leads_over_constant"] = comparison.leads
    if refits_by_time:
        model.details["gated_until"] = latest_time(held_out)
        if live_model and (since := live_model.stored.model.details.get("gated_until")) is not None:
            _enforce_newest_rows(runtime, fitted, held_out, since)

    figures = [comparison.in_words(measure, live) for measure in measures]
    runtime.report.add(gate=figures)
    runtime.report.show(f"The gate passed: {'; '.join(figures)}.")


def _level_free(runtime: Runtime, model: Model, rows: Partitions[Block]) -> _Comparison:
    """With a constant. For numbers, both are given the level of each stretch of time."""
    if model.target_type.has_names:
        waves = model.predict(rows, runtime.broadcast_limit)
        new = _Measured(evaluated_in_parts(model, waves, _PARTS, model.has_probabilities))
        return _Comparison(model, new, _constant_model(rows, model, new.whole))
    waves, means = at_own_levels(model, rows, runtime.broadcast_limit)
    return _Comparison(model, *(_Measured(evaluated_in_parts(model, own, _PARTS, True)) for own in (waves, [means])))


def _enforce_newest_rows(runtime: Runtime, fitted: Fitted, held_out: Partitions[Block], since: float) -> None:
    """They are too few to show in the whole, yet a forecast leans on them most."""
    newest = held_out.map(partial(later_than, since)).filter(len)
    if sum(newest.map(len).collect()) < _FEWEST_NEWEST:
        return
    on_all, on_newest = (
        _level_free(runtime, fitted.model, encoded(rows, fitted.schema)) for rows in (held_out, newest)
    )
    if on_newest.measures and on_newest.has_lost_lead(on_all.leads):
        measure = on_newest.measures[0]
        raise Rejected(
            f"on the {on_newest.new.whole.rows:,} rows that are new since the live model, "
            f"{on_newest.in_words(measure)}. "
            f"On all the held-out rows it has {on_all.leads[measure.metric]:.0%} less error than a constant. "
            f"Check how the new rows and their labels were made. {_REMEDY}"
        )


class _Measured:
    """One model on the held-out rows."""

    def __init__(self, parts: list[Evaluation]) -> None:
        self.whole = whole_of(parts)
        without_each = (parts[:index] + parts[index + 1 :] for index in range(len(parts)))
        self._jackknife = [reduce(Evaluation.merge, others) for others in without_each if others]

    def value(self, measure: Measure) -> float | None:
        return measure.value_in(self.whole)

    def lead_over(self, other: _Measured, measure: Measure) -> tuple[float, float]:
        """By how much it is better, and the standard error of that. Both must have the metric."""
        pairs = zip([self.whole, *self._jackknife], [other.whole, *other._jackknife], strict=False)
        values = np.array([[measure.value_in(side) for side in pair] for pair in pairs], np.float64)
        lead, *others = (values[:, 0] - values[:, 1]) * (-1 if measure.metric in LOWER_IS_BETTER else 1)
        defined = np.array(others)[~np.isnan(others)]
        return float(lead), math.sqrt((len(defined) - 1) * defined.var()) if len(defined) else 0.0

    def error(self, measure: Measure) -> float:
        return _error(measure.metric, self.value(measure))


def _error(metric: str, value: float | None) -> float:
    """The distance from a perfect model."""
    return (value or 0.0) if metric in LOWER_IS_BETTER else 1 - (value or 0.0)


def _constant_model(rows: Partitions[Block], model: Model, new: Evaluation) -> _Measured:
    """The one answer that suits those rows best."""
    size, exposures = model.batch_rows, model.exposure_reader()
    pieces = rows.flat_map(lambda block: block.pieces(size))
    scored = pieces.map(lambda block: (block, new.constant_predictions(len(block), exposures(block.X))))
    return _Measured(evaluated_in_parts(model, [scored], _PARTS, calibrated=True))


class _Comparison:
    """Of a new model with a constant. `measures` are the default ones that it has, the most informative first."""

    def __init__(self, model: Model, new: _Measured, constant: _Measured) -> None:
        names = list(model.target.gate_metrics)
        if model.target_label is not None:  # with a rare class, accuracy tells nothing and follows the threshold
            names = [name for name in names if name != "accuracy"]
        self.new, self.constant = new, constant
        self.measures = [measure for measure in map(Measure, names) if new.value(measure) is not None]

    @property
    def leads(self) -> dict[str, float]:
        """Over the constant, as shares of its error. A published model keeps them, for the next one's gate."""
        return self.leads_of(self.new.whole.metrics())

    def leads_of(self, metrics: Metrics) -> dict[str, float]:
        errors = {measure.metric: self.constant.error(measure) for measure in self.measures}
        return {
            name: 1 - _error(name, metrics[name]) / error
            for name, error in errors.items()
            if error and metrics.get(name) is not None
        }

    def leads_enough(self, has_validated: bool, earlier_leads: Mapping[str, float]) -> bool:
        return self._beats_constant(has_validated) and not self.has_lost_lead(earlier_leads)

    def _beats_constant(self, has_validated: bool) -> bool:
        errors = _CONFIRMING_LEAD if has_validated else _SURE_LEAD
        for measure in self.measures if self.leads else ():
            lead, noise = self.new.lead_over(self.constant, measure)
            # Few rows prove nothing, so halving the constant's error will do.
            if lead > min(errors * max(noise, self._noise_of_chance(measure)), self.constant.error(measure) / 2):
                return True
        return False

    def enforce_beats_constant(self, has_validated: bool) -> None:
        """`has_validated` says that the fit's own validation found the same, on other rows."""
        if not self.leads:
            raise Rejected("the held-out rows all have one label, so the model cannot be measured. Add rows of others.")
        if self._beats_constant(has_validated):
            return
        raise Rejected(
            f"{self.in_words(self.measures[0])}, which is not clearly better on {self.new.whole.rows:,} held-out rows. "
            "Check that the labels and the columns belong to the same rows; if they do, add rows or better columns."
        )

    def _noise_of_chance(self, measure: Measure) -> float:
        """Mann and Whitney's, for the AUC. A few rows of a rare class may agree by chance, and seem to have none."""
        counts = self.new.whole.actual
        return math.sqrt((counts.sum() + 1) / (12 * counts.prod())) if measure.metric == "auc" else 0.0

    def enforce_no_worse(self, live: _Measured, measure: Measure, max_drop: float | None) -> None:
        if self.new.value(measure) is None or live.value(measure) is None:
            raise Rejected(
                f"{measure.name(self.new.whole)} is undefined on the held-out rows, so the models cannot be compared. "
                "Under [gate], state another metric, or compare = false."
            )
        lead, noise = self.new.lead_over(live, measure)
        if max_drop is None:
            tolerance = _SHARE_OF_ERROR * live.error(measure)
            if self.constant.value(measure) is not None:
                tolerance = min(tolerance, _SHARE_OF_LEAD * abs(self.constant.error(measure) - live.error(measure)))
            max_drop = max(tolerance, _SURE_DROP * noise)
        if -lead > max_drop:
            raise Rejected(f"{self.in_words(measure, live)}: worse by more than {max_drop:.3g}. {_REMEDY}")

    def has_lost_lead(self, other_leads: Mapping[str, float]) -> bool:
        """Over half of it, beyond chance."""
        measure = self.measures[0]
        if (other := other_leads.get(measure.metric)) is None:
            return False
        lead, noise = self.new.lead_over(self.constant, measure)
        return lead + _SURE_DROP * noise < other * self.constant.error(measure) / 2

    def enforce_keeps_lead(self, earlier_leads: Mapping[str, float]) -> None:
        """Data that is broken misleads the live model as well, so its figure of its own day counts too."""
        if self.has_lost_lead(earlier_leads):
            measure = self.measures[0]
            earlier = earlier_leads[measure.metric]
            raise Rejected(
                f"{self.in_words(measure)}. That is {self.leads[measure.metric]:.0%} less error, where the live model "
                f"had {earlier:.0%} less on rows of its own time. Check how the data was made. {_REMEDY}"
            )

    def in_words(self, measure: Measure, live: _Measured | None = None) -> str:
        others = {"the live model": live, "a constant": self.constant}
        values = {name: other.value(measure) for name, other in others.items() if other}
        rivals = " and ".join(f"{in_figures(value)} for {name}" for name, value in values.items() if value is not None)
        name = measure.name(self.new.whole)
        name = spoken(name) if name == measure.metric else name
        return f"{name} is {in_figures(self.new.value(measure))}, against {rivals}"


@dataclass(frozen=True)
class LiveModel:
    """With today's data as it reads it."""

    stored: StoredModel
    data: Dataset  # not encoded, since the split goes by the rows as they were read

    @staticmethod
    def read(runtime: Runtime, plan: Plan, data: Dataset, live: StoredModel) -> LiveModel:
        """Refuses data that the live model cannot be measured on."""
        if live.model.target_type != data.target_type:
            old, new = live.model.target_type.plural, data.target_type.plural
            raise InputError(f"the live model predicts {old}, and the new data has {new}. State task. {_REMEDY}")
        if live.schema.exposure_col != data.schema.exposure_col:
            raise InputError(f"the live model and the new one differ in exposure-col. {_REMEDY}")
        if _reading_of(live.schema) != _reading_of(data.schema):
            data = _read_for_live_model(runtime, plan, data, live)
        elif data.has_gaps and not data.bad_rows and live.schema.encoding is None:
            raise InputError(
                "the new data has missing values, which the live model cannot fill in, so the two cannot be compared. "
                f"Set max_bad_rows to leave such rows out. {_REMEDY}"
            )
        watch_for_drift(runtime, data, live.schema, subject="the live model's training data")
        return LiveModel(live, data)

    @property
    def may_know_held_out_rows(self) -> bool:
        """Since it did not come from this pipeline."""
        version = self.stored.manifest.get("version")
        return version is None or version.startswith("before-")

    @property
    def knows_held_out_rows(self) -> bool:
        """Since it was fitted again with them, and the model that passed the gate is not at hand."""
        return bool(self.stored.model.details.get("refitted"))

    def earlier_leads(self, comparison: _Comparison, today: _Measured | None) -> dict[str, float]:
        """Over a constant: when it was published, or else in its own validation, or else on today's rows."""
        details = self.stored.model.details
        if today is None or not self.may_know_held_out_rows:
            return details.get("leads_over_constant", {})
        return comparison.leads_of(today.whole.metrics() | (details.get("validation") or {}))

    def measured(self, runtime: Runtime, plan: Plan, new: Model) -> _Measured:
        return _Measured(measure_in_parts(runtime, *self.with_rows(plan, new), _PARTS))

    def with_rows(self, plan: Plan, new: Model) -> tuple[Model, Partitions[Block]]:
        """The model as it is to be judged beside the new one, and the held-out rows as its features."""
        model = self.stored.model
        if model.vocabulary.positive != new.vocabulary.positive:
            raise InputError(
                f"the live model and the new one differ in positive-label, so they cannot be compared. {_REMEDY}"
            )
        if model.target_label is not None and new.target_label in model.vocabulary.labels:
            model = model.overridden(target_label=new.target_label)  # both are judged on the same class
        if new.decision.error_costs:  # and by the same costs, under its own threshold
            model = model.with_decision(replace(model.decision, error_costs=new.decision.error_costs))
        if not new.target_type.has_names:  # and by the same loss
            model = copy.copy(model)
            model.params = model.params | {name: new.params.get(name) for name in (*OF_LOSS, "optimize")}
        if new.decision.interval:
            model = model.overridden(prediction_interval=new.decision.interval.share)
        held_out = rows_to_measure(plan.sides_of_split(self.data)[1], self.data.has_weights)
        return model, encoded(held_out, self.stored.schema)


def _reading_of(schema: Schema) -> object:
    """What decides the numbers that a row becomes, before any encoding."""
    other_than_numbers = {
        column.name: (column.kind, column.slots) for column in schema.kinds if column.kind != "number"
    }
    return schema.columns, schema.index_base, other_than_numbers


def _read_for_live_model(runtime: Runtime, plan: Plan, data: Dataset, live: StoredModel) -> Dataset:
    present = {column.name.casefold() for column in data.columns}
    if present and (gone := [column.name for column in live.schema.kinds if column.name.casefold() not in present]):
        raise InputError(
            f"the live model needs {listed(list(map(repr, gone)))}, which {plan.source.name} no longer has, so it "
            f"cannot be measured. {_REMEDY}"
        )
    # The held-out rows must be the same, so it takes the time and the group that the new model's rows showed.
    options = replace(plan.source.options, time_col=data.schema.time_col, group_col=data.schema.group_col)
    options = replace(options, features_col=None, index_base="auto", ignore_col=(), categorical_col=(), text_col=())
    expected = Expectation(replace(live.schema, encoding=None), data.target_type, is_split=True)
    try:
        data = read_source(runtime, Source(plan.source.name, options), expected)
        if not data.target_type.has_names:
            data = without_outliers(data, options)
    except InputError as error:
        raise InputError(f"the live model cannot read the new data: {error} {_REMEDY}") from None
    assume("the feature columns or the index base differ from the live model's, which is measured on its own.")
    return data
