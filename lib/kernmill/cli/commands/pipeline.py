"""kernmill pipeline."""

from dataclasses import replace

from kernmill.cli.config_file import checked_keys
from kernmill.cli.run import Run
from kernmill.cli.settings import Declaration
from kernmill.core.errors import warn
from kernmill.core.options import options_of
from kernmill.workflows.pipeline import run_pipeline
from kernmill.workflows.pipeline_plan import Gate, Plan, Publish, Score, Split
from kernmill.workflows.run_names import RunName
from kernmill.workflows.sources import Source


def execute(run: Run) -> None:
    name = RunName.of(run.job.run_id, run.job.date)
    run.report_files.paths = [name.fill(path) for path in run.report_files.paths]
    if run.validation_path:
        run.validation_path = name.fill(run.validation_path)
    plan = _plan(run, name)
    run.report.add(run_id=plan.run_id, data=plan.source.name, model=plan.model_path)
    filled_job = replace(run.job, data=plan.source.name, model=plan.model_path, output=plan.score.output)
    runtime = run.start([*plan.inputs, *plan.outputs], filled_job)

    result = run_pipeline(runtime, plan)
    if result.earlier_receipt is not None:
        run.report.add(**result.earlier_receipt)
        run.report_files.spare_existing()
        warn(
            f"the run {plan.run_id} has already finished, so nothing was changed. Give another --run-id to train anew."
        )


def _plan(run: Run, name: RunName) -> Plan:
    split = _section(run, "split", Split)
    gate = _section(run, "gate", Gate)
    publish = _section(run, "publish", Publish)
    score = _section(run, "score", Score)
    request = run.settings.request
    if run.validation_path:
        request = request.replaced(validation_data=run.validation_path)
    return Plan(
        run_id=name.run_id,
        source=Source(name.fill(run.job.data), run.reading),
        model_path=name.fill(run.job.model),
        request=request,
        split=split,
        gate=gate,
        publish=publish,
        score=replace(
            score,
            data=name.fill(score.data) if score.data else None,
            output=name.fill(score.output) if score.output else None,
        ),
        require=run.job.require,
        origin=str(run.options.config),
    )


def _section(run: Run, title: str, step: type[Declaration]) -> Declaration:
    known = {entry.name: entry for entry in options_of(step)}
    table = run.settings.sections.get(title, {})
    return step(**checked_keys(table, known, place=f"{run.options.config} [{title}]"))
