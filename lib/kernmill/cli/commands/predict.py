"""kernmill predict."""

from kernmill.cli.run import Run
from kernmill.io.writers.output import print_predictions
from kernmill.workflows.predicting import predict, prepare_scoring
from kernmill.workflows.sources import Source


def execute(run: Run) -> None:
    job = run.job
    source = Source(job.data, run.reading)
    runtime = run.start([source.path, job.model, job.output])
    if job.output:
        predict(runtime, source, job.model, job.output, job.top_k, run.settings.overrides)
    else:
        scoring = prepare_scoring(runtime, source, job.model, job.top_k, run.settings.overrides)
        with run.report.timed("predict"):
            print_predictions(scoring.tables(runtime), column="top_labels" if job.top_k else "prediction")
