"""kernmill predict."""

from kernmill.cli.run import Run
from kernmill.core import progress
from kernmill.core.errors import InputError
from kernmill.io.writers.output import print_predictions
from kernmill.workflows.gates import parse_requirements
from kernmill.workflows.predicting import predict, prepare_scoring
from kernmill.workflows.sources import Source


def execute(run: Run) -> None:
    job = run.job
    requirements = parse_requirements(job.require)
    if requirements.metrics:
        if "require" in run.settings.from_flags:  # a configuration file may serve other commands too
            raise InputError(
                "predict has no labels, so it can only require drift. For a metric, use kernmill evaluate."
            )
        progress.note("The requirements on metrics are not checked, since predict has no labels.")
    source = Source(job.data, run.reading)
    runtime = run.start([source.path, job.model, job.output])
    if job.output:
        predict(runtime, source, job.model, job.output, job.top_k, run.settings.overrides, requirements.drift)
    else:
        scoring = prepare_scoring(runtime, source, job.model, job.top_k, run.settings.overrides, requirements.drift)
        bounds = ["lower", "upper"] if scoring.model.decision.interval else []
        with run.report.timed("predict"):
            print_predictions(scoring.tables(runtime), ["top_labels" if job.top_k else "prediction", *bounds])
