"""kernmill train."""

from kernmill.cli.run import Run
from kernmill.core.errors import InputError
from kernmill.workflows.gates import parse_requirements
from kernmill.workflows.sources import Source
from kernmill.workflows.train import train


def execute(run: Run) -> None:
    job = run.job
    requirements = parse_requirements(job.require)
    if requirements and not job.test:
        raise InputError("--require needs data to measure on. Add --test.")
    source = Source(job.data, run.reading)
    test = Source(job.test, run.reading) if job.test else None
    runtime = run.start([source.path, test.path if test else None, job.model])
    train(runtime, source, job.model, run.settings.request, test, requirements)
