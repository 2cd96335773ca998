"""The live model that a pipeline's new one is compared with, and today's data as that model reads it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.core.errors import InputError, assume
from kernmill.data.encoding.surprises import encoded
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation
from kernmill.learner.model import Model
from kernmill.store.folder import StoredModel
from kernmill.workflows.default_gate import PARTS, Comparison, Measured
from kernmill.workflows.drifting import watch_for_drift
from kernmill.workflows.evaluating import measure_in_parts, rows_to_measure
from kernmill.workflows.pipeline_plan import Plan
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.screening.labels import without_outliers
from kernmill.workflows.sources import Source, read_source

_REMEDY = "To publish without the comparison, set compare = false under [gate] for this run; require still applies."


@dataclass(frozen=True)
class Rival:
    live: StoredModel
    data: Dataset  # not encoded, since the split goes by the rows as they were read

    @staticmethod
    def read(runtime: Runtime, plan: Plan, data: Dataset, live: StoredModel) -> Rival:
        """Refuses data that the live model cannot be measured on."""
        if live.model.target_type != data.target_type:
            old, new = live.model.target_type.plural, data.target_type.plural
            raise InputError(f"the live model predicts {old}, and the new data has {new}. State task. {_REMEDY}")
        if _reading_of(live.schema) != _reading_of(data.schema):
            data = _read_its_way(runtime, plan, data, live)
        elif data.has_gaps and not data.bad_rows and live.schema.encoding is None:
            raise InputError(
                "the new data has missing values, which the live model cannot fill in, so the two cannot be compared. "
                f"Set max_bad_rows to leave such rows out. {_REMEDY}"
            )
        watch_for_drift(runtime, data, live.schema, subject="the live model's training data")
        return Rival(live, data)

    @property
    def may_know_held_out_rows(self) -> bool:
        """Since it did not come from this pipeline."""
        version = self.live.manifest.get("version")
        return version is None or version.startswith("before-")

    def earlier_leads(self, comparison: Comparison, measured: Measured) -> dict[str, float]:
        """Over a constant: when it was published, or else in its own validation, or else on today's rows."""
        details, validated = self.live.model.details, self.live.model.details.get("validation") or {}
        if not self.may_know_held_out_rows:
            return dict(details.get("leads_over_constant", {}))
        return comparison.leads_of(measured.whole.metrics() | validated)

    def measured(self, runtime: Runtime, plan: Plan, new: Model) -> Measured:
        model = self.live.model
        if model.vocabulary.positive != new.vocabulary.positive:
            raise InputError(
                f"the live model and the new one differ in positive-label, so they cannot be compared. {_REMEDY}"
            )
        if model.target_label is not None and new.target_label in model.vocabulary.labels:
            model = model.overridden(target_label=new.target_label)  # both are judged on the same class
        if new.decision.error_costs:  # and by the same costs, under its own threshold
            model = model.with_decision(replace(model.decision, error_costs=new.decision.error_costs))
        if new.decision.interval:
            model = model.overridden(prediction_interval=new.decision.interval.share)
        held_out = rows_to_measure(plan.sides_of_split(self.data)[1], self.data.has_weights)
        return Measured(measure_in_parts(runtime, model, encoded(held_out, self.live.schema), PARTS))


def _reading_of(schema: Schema) -> object:
    """What decides the numbers that a row becomes, before any encoding."""
    other_than_numbers = {
        column.name: (column.kind, column.slots) for column in schema.kinds if column.kind != "number"
    }
    return schema.columns, schema.index_base, other_than_numbers


def _read_its_way(runtime: Runtime, plan: Plan, data: Dataset, live: StoredModel) -> Dataset:
    present = {column.name.casefold() for column in data.columns}
    if present and (gone := [column.name for column in live.schema.kinds if column.name.casefold() not in present]):
        raise InputError(
            f"the live model needs {', '.join(map(repr, gone[:8]))}, which {plan.source.name} no longer has, so it "
            f"cannot be measured. {_REMEDY}"
        )
    left_to_the_model = replace(
        plan.source.options, features_col=None, index_base="auto", ignore_col=(), categorical_col=(), text_col=()
    )
    # The held-out rows must be the same, so it takes the time and the group that the new model's rows showed.
    left_to_the_model = replace(left_to_the_model, time_col=data.schema.time_col, group_col=data.schema.group_col)
    expected = Expectation(replace(live.schema, encoding=None), data.target_type, is_split=True)
    try:
        data = read_source(runtime, Source(plan.source.name, left_to_the_model), expected)
        if not data.target_type.has_names:
            data = without_outliers(data, left_to_the_model)
    except InputError as error:
        raise InputError(f"the live model cannot read the new data: {error} {_REMEDY}") from None
    assume("the feature columns or the index base differ from the live model's, which is measured on its own.")
    return data
