"""Split, train, gate, publish and score; and the rollback that undoes a publish."""

from __future__ import annotations

import json

from kernmill.core.errors import InputError
from kernmill.io.readers.formats import check_columns
from kernmill.io.readers.options import Expectation
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replace_file
from kernmill.io.writing import check_output
from kernmill.learner.parts import Json
from kernmill.store import versions
from kernmill.store.folder import load_model, refuse_foreign
from kernmill.store.manifests import RUNS, live_manifest
from kernmill.workflows.default_gate import LiveModel, enforce_gate
from kernmill.workflows.evaluating import rows_to_measure
from kernmill.workflows.gates import Rejected, check_watched, watch_for_drift
from kernmill.workflows.pipeline_plan import Plan
from kernmill.workflows.predicting import write_scores
from kernmill.workflows.runtime import Runtime, Source, open_model, read_source
from kernmill.workflows.train import fit, read_training


def run_pipeline(runtime: Runtime, plan: Plan) -> bool:
    """Returns False if the run had already finished. The report then has the fields that it had at that time.

    Raises Rejected, with nothing changed, if the new model does not pass the gate; and after the publish, with nothing
    scored, if the rows to score have drifted more than is allowed. A rerun goes on from the last step that was done.
    """
    report, to_score, output = runtime.report, plan.source_to_score, plan.score.output
    inputs = [plan.source.path, to_score.path if to_score else None, plan.request.common.validation_data]
    runtime.refuse_overwriting(inputs, [plan.model_path, output])
    folder = runtime.locate(plan.model_path)
    refuse_foreign(folder)
    receipt = folder / RUNS / f"{plan.run_id}.json"  # it marks the run as finished
    if receipt.stat():
        report.add(**_read_receipt(receipt))
        return False
    if output:
        check_output(runtime.locate(output))

    if plan.run_id not in versions.kept_versions(folder):
        _train_and_publish(runtime, plan, folder)
    report.add(run_id=plan.run_id, model_version=plan.run_id)
    report.show_values({"published": plan.run_id})
    if to_score and output:
        _score(runtime, plan, to_score, output)
    fields = {name: value for name, value in report.as_json().items() if name not in ("seconds", "date")}
    replace_file(receipt, json.dumps(fields).encode())
    return True


def rollback(runtime: Runtime, model_path: str, version: str | None = None) -> str:
    """Make a kept version live, by default the one that was live before, and return its name."""
    folder = runtime.locate(model_path)
    version = versions.rollback_target(folder, version)
    stored = load_model(folder, runtime.engine.tasks, version)  # a damaged one must not go live
    versions.restore(folder, version)
    runtime.report.add_model(stored.model, stored.schema.features)
    runtime.report.add(model_version=version)
    runtime.report.show_values({"live": version})
    return version


def _train_and_publish(runtime: Runtime, plan: Plan, folder: Location) -> None:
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
    compared = LiveModel.read(runtime, plan, data, live) if live and plan.gate.compare else None  # before the long fit
    rest, held_out = plan.sides_of_split(data)
    fitted = fit(runtime, training, rest, plan.request)
    runtime.report.show_model(fitted.model, fitted.schema.features)
    enforce_gate(runtime, plan, fitted, rows_to_measure(held_out, data.has_weights), compared)
    versions.publish(folder, fitted.model, fitted.schema, plan.run_id, live.manifest if live else {}, plan.publish.keep)


def _score(runtime: Runtime, plan: Plan, source: Source, output: str) -> None:
    """Scores with this run's version, even if another is live by now."""
    stored = open_model(runtime, plan.model_path, version=plan.run_id)
    data = read_source(runtime, source, Expectation(stored.schema, stored.model.target_type, needs_labels=False))
    try:
        watch_for_drift(runtime, data, stored.schema, plan.requirements.drift)
    except Rejected as error:
        raise Rejected(
            f"{error} The version {plan.run_id} is published, but no scores were written. "
            "Mend the rows to score, or the requirement, and repeat the run."
        ) from None
    write_scores(runtime, stored.model, data, plan.score.top_k, output, runtime.engine.writes_parts)
    runtime.report.add(scored_rows=data.rows)


def _read_receipt(receipt: Location) -> Json:
    try:
        return dict(json.loads(receipt.read()))
    except (ValueError, TypeError):
        raise InputError(f"the receipt {receipt} is damaged. Remove it, and the run will be finished again.") from None
