"""Split, train, gate, publish and score; and the rollback that undoes a publish."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace

from kernmill.core.errors import InputError, assume
from kernmill.data.encoding.surprises import encoded
from kernmill.io.readers.formats import check_columns
from kernmill.io.readers.options import Expectation
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replace_file
from kernmill.io.writers.output import check_output
from kernmill.learner.parts import Json
from kernmill.store import versions
from kernmill.store.folder import StoredModel, load_model, refuse_foreign
from kernmill.store.manifests import RUNS, live_manifest
from kernmill.workflows.default_gate import PARTS, Comparison, Measured, constant_on
from kernmill.workflows.drifting import check_watched, watch_for_drift
from kernmill.workflows.evaluating import measure_in_parts, report_importance, rows_to_measure
from kernmill.workflows.fit import Fitted
from kernmill.workflows.gates import Metrics, Rejected, enforce, refuse_unclear_gates
from kernmill.workflows.pipeline_plan import Plan
from kernmill.workflows.predicting import Scoring
from kernmill.workflows.rival import Rival
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source, open_model, read_source
from kernmill.workflows.train import fit
from kernmill.workflows.training_data import read_training


@dataclass(frozen=True)
class PipelineResult:
    version: str
    metrics: Metrics = field(default_factory=dict)  # on the held-out rows; empty if an earlier attempt published
    live_metrics: Metrics | None = None  # those of the model that was replaced
    scored_rows: int | None = None
    earlier_receipt: Json | None = None  # if the run had already finished, and so nothing was done


@dataclass(frozen=True)
class RolledBack:
    version: str
    stored: StoredModel


def run_pipeline(runtime: Runtime, plan: Plan) -> PipelineResult:
    """Raises Rejected, with nothing changed, if the new model does not pass the gate; and after the publish,
    with nothing scored, if the rows to score have drifted more than is allowed.

    A rerun goes on from the last step that was done: after a publish it only scores, and after that nothing.
    """
    runtime.refuse_overwriting([*plan.inputs, plan.request.common.validation_data], plan.outputs)
    folder = runtime.locate(plan.model_path)
    refuse_foreign(folder)
    receipt = folder / RUNS / f"{plan.run_id}.json"
    if receipt.stat():
        return _read_receipt(receipt, plan.run_id)
    if plan.score.output:
        check_output(runtime.locate(plan.score.output))

    if plan.run_id in versions.kept_versions(folder):
        result = PipelineResult(plan.run_id)
    else:
        result = _train_and_publish(runtime, plan, folder)
    runtime.observer.published(plan.run_id)

    if plan.source_to_score and plan.score.output:
        result = replace(result, scored_rows=_score(runtime, plan, plan.source_to_score, plan.score.output))
    _write_receipt(receipt, result, runtime.observer.receipt_fields())
    return result


def rollback(runtime: Runtime, model_path: str, version: str | None = None) -> RolledBack:
    """Make a kept version live: by default the one that was live before."""
    folder = runtime.locate(model_path)
    target = versions.rollback_target(folder, version)
    stored = load_model(folder, runtime.engine.tasks, target)  # a damaged one must not go live
    versions.restore(folder, target)
    return RolledBack(target, stored)


def _train_and_publish(runtime: Runtime, plan: Plan, folder: Location) -> PipelineResult:
    versions.refuse_taken_name(folder, plan.run_id)
    folder.storage.check_commits(folder.path)
    live = load_model(folder, runtime.engine.tasks) if live_manifest(folder) else None
    training = read_training(runtime, plan.source, plan.request, split=plan.split.by)
    data = training.dataset
    plan = plan.for_columns_of(data.schema)
    data.target_type.refuse_meaningless({"top_k": plan.score.top_k})
    check_watched(plan.requirements.drift, data.schema)
    if (to_score := plan.source_to_score) and to_score.path:
        check_columns(runtime.engine, to_score.path, to_score.options, Expectation(data.schema, needs_labels=False))
    rival = Rival.read(runtime, plan, data, live) if live and plan.gate.compare else None  # before the long fit
    rest, held_out = plan.sides_of_split(data)
    fitted = fit(runtime, training, rest, plan.request)
    model, schema = fitted.model, fitted.schema
    runtime.observer.model_fitted(model, schema.features)

    held_out = rows_to_measure(held_out, data.has_weights)
    new = Measured(measure_in_parts(runtime, model, encoded(held_out, schema), PARTS))
    evaluation = new.whole
    runtime.observer.evaluated(evaluation)
    report_importance(runtime, model, schema, held_out, round(evaluation.rows))
    enforce(plan.requirements.metrics, [evaluation], "target_label" in plan.request)
    live_metrics = _pass_gate(
        runtime, plan, fitted, Comparison.of(model, new, constant_on(held_out, model, new)), rival
    )

    gated_against = live.manifest if live else {}
    versions.publish(folder, model, schema, plan.run_id, gated_against, plan.publish.keep)
    return PipelineResult(plan.run_id, evaluation.metrics(), live_metrics)


def _pass_gate(
    runtime: Runtime, plan: Plan, fitted: Fitted, comparison: Comparison, rival: Rival | None
) -> Metrics | None:
    """Returns the live model's metrics."""
    model, live, measures = fitted.model, None, comparison.measures[:1]
    if rival is not None:
        live = rival.measured(runtime, plan, model)
        runtime.observer.live_model_evaluated(live.whole.metrics())
        same_labels = rival.live.model.vocabulary.labels == model.vocabulary.labels  # or its log loss omits some rows
        usual = [own for own in comparison.measures if live.value(own) is not None]
        measures = plan.compared([own for own in usual if same_labels or own.metric != "log_loss"])
        if "target_label" not in plan.request:
            refuse_unclear_gates(measures, comparison.new.whole)
        if rival.may_know_held_out_rows and plan.gate.max_drop is None:
            assume(
                "the live model did not come from this pipeline, and may have been trained on the held-out rows. So "
                "the new one need only keep half of its lead over a constant. To compare the two, state max-drop."
            )
        else:
            for place, measure in enumerate(measures):
                comparison.enforce_no_worse(live, measure, None if place else plan.gate.max_drop)
    seed = plan.request.common.seed
    comparison.enforce_beats_constant(
        fitted.validated is not None and fitted.validated.beats_constant(model.target, seed)
    )
    if rival and live and plan.gate.max_drop is None:
        comparison.enforce_keeps_lead(rival.earlier_leads(comparison, live))
    model.details["leads_over_constant"] = comparison.leads
    runtime.observer.gate_passed([comparison.in_words(measure, live) for measure in measures])
    return live.whole.metrics() if live else None


def _score(runtime: Runtime, plan: Plan, source: Source, output: str) -> int:
    """Scores with this run's version, even if another is live by now. Returns the number of rows."""
    stored = open_model(runtime, plan.model_path, version=plan.run_id)
    data = read_source(runtime, source, Expectation(stored.schema, stored.model.target_type, needs_labels=False))
    try:
        watch_for_drift(runtime, data, stored.schema, plan.requirements.drift)
    except Rejected as error:
        raise Rejected(
            f"{error} The version {plan.run_id} is published, but no scores were written. "
            "Mend the rows to score, or the requirement, and repeat the run."
        ) from None
    Scoring(stored.model, data, plan.score.top_k).write(runtime, output)
    runtime.observer.rows_scored(data.rows)
    return data.rows


def _write_receipt(receipt: Location, result: PipelineResult, callers_fields: Json) -> None:
    """The receipt marks the run as finished. Its keys are those of a report."""
    fields = callers_fields | {"run_id": result.version, "model_version": result.version, "metrics": result.metrics}
    if result.live_metrics is not None:
        fields["live_metrics"] = result.live_metrics
    if result.scored_rows is not None:
        fields["scored_rows"] = result.scored_rows
    replace_file(receipt, json.dumps(fields).encode())


def _read_receipt(receipt: Location, run_id: str) -> PipelineResult:
    try:
        fields = dict(json.loads(receipt.read()))
    except (ValueError, TypeError):
        raise InputError(f"the receipt {receipt} is damaged. Remove it, and the run will be finished again.") from None
    return PipelineResult(
        run_id, fields.get("metrics", {}), fields.get("live_metrics"), fields.get("scored_rows"), earlier_receipt=fields
    )
