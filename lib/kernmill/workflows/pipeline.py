"""Split, train, gate, publish and score; and the rollback that undoes a publish."""

from __future__ import annotations

import json
from dataclasses import replace

from kernmill.core.errors import InputError
from kernmill.data.schema import Schema
from kernmill.io.readers.formats import check_columns
from kernmill.io.readers.options import Expectation
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replace_file
from kernmill.io.writing import check_output
from kernmill.learner.parts import Json
from kernmill.store import versions
from kernmill.store.folder import StoredModel, load_model, refuse_foreign
from kernmill.store.manifests import RUNS, live_manifest
from kernmill.targets.base import Target
from kernmill.workflows.default_gate import LiveModel, enforce_gate
from kernmill.workflows.evaluating import rows_to_measure
from kernmill.workflows.fit import Fitted
from kernmill.workflows.gates import Rejected, check_watched, watch_for_drift
from kernmill.workflows.pipeline_plan import Plan
from kernmill.workflows.predicting import write_scores
from kernmill.workflows.runtime import Runtime, good_rows, open_model, read_source
from kernmill.workflows.starting import Earlier
from kernmill.workflows.train import TrainingData, fit, read_training

_OF_THE_GATED_FIT = ("choice", "candidates", "started_from", "leads_over_constant", "gated_until")


def run_pipeline(runtime: Runtime, plan: Plan) -> bool:
    """Returns False if the run had already finished. The report then has the fields that it had at that time.

    If the new model does not pass the gate, or cannot be trained, any live model scores before the error is raised.
    Rows that have drifted more than is allowed are not scored. A rerun goes on from the last step that was done.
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
        live = load_model(folder, runtime.engine.tasks) if live_manifest(folder) else None
        versions.refuse_taken_name(folder, plan.run_id)
        folder.storage.check_commits(folder.path)
        try:
            published, gated = _passing_the_gate(runtime, plan, folder, live)
        except InputError as failure:
            if live and to_score and output:
                _score_in_its_place(runtime, plan, live, failure)
            raise
        of_gated = (gated.model, gated.schema) if gated else None
        earlier = live.manifest if live else {}
        versions.publish(folder, (published.model, published.schema), plan.run_id, earlier, plan.publish.keep, of_gated)
    report.add(run_id=plan.run_id, model_version=plan.run_id)
    report.show_values({"published": plan.run_id})
    if to_score and output:
        stored = open_model(runtime, plan.model_path, version=plan.run_id)  # even if another is live by now
        _score(runtime, plan, stored, f"The version {plan.run_id} is published, but")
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


def _passing_the_gate(
    runtime: Runtime, plan: Plan, folder: Location, live: StoredModel | None
) -> tuple[Fitted, Fitted | None]:
    """The model to publish and, if that is a refit, the one that passed."""
    gated = live and versions.as_gated(folder, live, runtime.engine.tasks)
    plan, earlier = _with_own_start(runtime, plan, folder, gated or live)
    training = read_training(runtime, plan.source, plan.request, split=plan.split.by, earlier=earlier)
    data = training.dataset
    plan = plan.for_columns_of(data.schema)
    _check_scoring(plan, data.target_type, data.schema)
    if (to_score := plan.source_to_score) and to_score.path:
        check_columns(runtime.engine, to_score.path, to_score.options, Expectation(data.schema, needs_labels=False))
    # Before the long fit, since the data may not suit the live model.
    compared = LiveModel.read(runtime, plan, data, gated or live) if live and plan.gate.compare else None
    rest, held_out = plan.sides_of_split(data)
    fitted = fit(runtime, training, rest, plan.request)
    runtime.report.show_model(fitted.model, fitted.schema.features)
    enforce_gate(runtime, plan, fitted, rows_to_measure(held_out, data.has_weights), compared)
    return (_refitted(runtime, plan, training, fitted), fitted) if plan.publish.refit else (fitted, None)


def _check_scoring(plan: Plan, target_type: type[Target], schema: Schema) -> None:
    target_type.refuse_meaningless({"top_k": plan.score.top_k})
    check_watched(plan.requirements.drift, schema)


def _with_own_start(
    runtime: Runtime, plan: Plan, folder: Location, live: StoredModel | None
) -> tuple[Plan, Earlier | None]:
    """A pipeline may start from its own model, and while there is none it starts afresh."""
    path = plan.request.common.start_from
    if path is None or runtime.locate(path).resolved().path != folder.resolved().path:
        return plan, None
    if live is None:
        return replace(plan, request=plan.request.without("start_from")), None
    return plan, Earlier(f"the live model{_named(live)}", live.model, live.schema)


def _refitted(runtime: Runtime, plan: Plan, training: TrainingData, gated: Fitted) -> Fitted:
    """With the settings and the kernel that passed the gate."""
    start = replace(training, earlier=Earlier("the model that passed the gate", gated.model, gated.schema))
    fitted = fit(runtime, start, training.dataset.blocks, plan.request)
    details, of_gated = fitted.model.details, gated.model.details
    del details["started_from"]
    details |= {name: of_gated[name] for name in _OF_THE_GATED_FIT if name in of_gated} | {"refitted": True}
    runtime.report.add_model(fitted.model, fitted.schema.features)
    runtime.report.show(f"Fitted it again on all the {good_rows(training.dataset):,} rows.")
    return fitted


def _named(live: StoredModel) -> str:
    return f" {version}" if (version := live.manifest.get("version")) else ""


def _score_in_its_place(runtime: Runtime, plan: Plan, live: StoredModel, failure: InputError) -> None:
    """The report goes on describing the new model, but for its version and the drift."""
    kind = Rejected if isinstance(failure, Rejected) else InputError
    try:
        _check_scoring(plan, live.model.target_type, live.schema)
        _score(runtime, plan, live, "The live model stays, but")
    except InputError as error:
        if str(error) == str(failure):
            raise
        raise kind(f"{failure} The live model could not score either: {error}") from None
    runtime.report.add(model_version=live.manifest.get("version"))
    raise kind(f"{failure} The live model{_named(live)} stays, and has written the scores.") from None


def _score(runtime: Runtime, plan: Plan, stored: StoredModel, state: str) -> None:
    source, output = plan.source_to_score, plan.score.output
    assert source and output
    data = read_source(runtime, source, Expectation(stored.schema, stored.model.target_type, needs_labels=False))
    try:
        watch_for_drift(runtime, data, stored.schema, plan.requirements.drift)
    except Rejected as error:
        raise Rejected(
            f"{error} {state} no scores were written. Mend the rows to score, or the requirement, and repeat the run."
        ) from None
    write_scores(runtime, stored.model, data, plan.score.top_k, output, runtime.engine.writes_parts)
    runtime.report.add(scored_rows=data.rows)


def _read_receipt(receipt: Location) -> Json:
    try:
        return dict(json.loads(receipt.read()))
    except (ValueError, TypeError):
        raise InputError(f"the receipt {receipt} is damaged. Remove it, and the run will be finished again.") from None
