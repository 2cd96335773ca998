"""kernmill stream."""

from contextlib import closing
from dataclasses import replace

from kernmill.cli.run import Run
from kernmill.spark._streaming import batches
from kernmill.workflows.sources import Source
from kernmill.workflows.streaming import Stream, learn_from_stream, score_stream, with_stream_method


def execute(run: Run) -> None:
    job = run.job
    request = with_stream_method(run.settings.request)  # a wrong method is refused before Spark starts
    source = Source(job.data, replace(run.reading, read="all"))
    runtime = run.start([source.path, job.model, job.output, job.checkpoint])

    interval = None if job.once else job.interval
    checkpoint = runtime.locate(job.checkpoint)
    # Nothing is watched until the workflow has made its checks and asks for a batch.
    arriving = batches(runtime.engine, source.name, source.options, checkpoint, interval, job.files_per_batch)
    stream = Stream(source, job.checkpoint, run.resources.enter_context(closing(arriving)))
    if job.output:
        score_stream(runtime, stream, job.model, job.output, job.top_k, run.settings.overrides)
    else:
        learn_from_stream(runtime, stream, job.model, request, job.window)
