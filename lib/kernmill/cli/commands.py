"""The commands: for each, what --help says of it, and a function that hands the settings to a workflow.

Each function imports its own workflow, so that --help loads no NumPy, and no command loads what only another needs.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from kernmill.cli.options import JobOptions, RunOptions, Settings
from kernmill.cli.run import Run
from kernmill.core import progress
from kernmill.core.errors import InputError, warn
from kernmill.core.options import Option, options_of
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.options import OVERRIDES
from kernmill.methods import LEARNER_OPTIONS, option_groups
from kernmill.workflows.gates import parse_requirements

COMMANDS: dict[str, Command] = {}


@dataclass(kw_only=True)
class Command:
    """As a decorator, it enters the function in COMMANDS, under its name."""

    help: str
    examples: tuple[str, ...]  # arguments, for --help
    required: tuple[str, ...] = ()  # fields of JobOptions, as are the next two
    optional: tuple[str, ...] = ()
    positional: str | None = "data"
    learns: bool = False
    decides: bool = False  # it takes the options that override a stored model's decision
    sections: tuple[str, ...] = ()  # of its configuration file

    def __call__(self, execute: Callable[[Run, Settings], None]) -> None:
        self.execute = execute
        COMMANDS[execute.__name__.removeprefix("_")] = self

    def groups(self) -> dict[str, list[Option]]:
        """Its options, under the titles that --help gives them."""
        names, reads_data = self.required + self.optional, "data" in self.required
        groups = {"job": [entry for entry in options_of(JobOptions) if entry.name in names]}
        if self.learns:
            groups |= option_groups()
        elif reads_data:
            groups["job"].append(LEARNER_OPTIONS["seed"])
        if self.decides:
            groups["decision"] = [LEARNER_OPTIONS[name] for name in OVERRIDES]
        if reads_data:
            groups["input"] = options_of(ReadOptions)
        groups["run"] = options_of(RunOptions)
        return groups


@Command(
    help="Train a model and store it.",
    examples=(
        "customers.csv --label-col churned --id-col customer --model model --test later.csv",
        "tickets.csv --label-col tags --task multilabel --model tagger",
        "sales.csv --label-col price --task regression --prediction-interval 0.9 --model pricer",
        "train.svm --C 10 --gamma 0.3 --model model --master 'local[4]'",
    ),
    required=("data", "model"),
    optional=("test", "require"),
    learns=True,
)
def _train(run: Run, settings: Settings) -> None:
    from kernmill.workflows.train import train

    job, requirements = settings.job, parse_requirements(settings.job.require)
    test = settings.source(job.test) if job.test else None
    train(run.start(settings), settings.source(), job.model, settings.request, test, requirements)


@Command(
    help="Predict with a stored model.",
    examples=("new.csv --model model --output scores.parquet", "tickets.csv --model tagger --top-k 3"),
    required=("data", "model"),
    optional=("output", "top_k", "require"),
    decides=True,
)
def _predict(run: Run, settings: Settings) -> None:
    from kernmill.workflows.predicting import predict

    job, required = settings.job, parse_requirements(settings.job.require)
    if required.metrics and "require" in settings.from_flags:
        raise InputError("predict has no labels, so it can only require drift. For a metric, use kernmill evaluate.")
    if required.metrics:  # a configuration file may serve other commands too
        progress.note("The requirements on metrics are not checked, since predict has no labels.")
    runtime = run.start(settings)
    predict(runtime, settings.source(), job.model, job.output, job.top_k, settings.overrides, required.drift)


@Command(
    help="Measure a stored model on labelled data.",
    examples=("later.csv --model model --require 'auc>=0.8' --report report.html",),
    required=("data", "model"),
    optional=("require",),
    decides=True,
)
def _evaluate(run: Run, settings: Settings) -> None:
    from kernmill.workflows.evaluating import evaluate

    requirements = parse_requirements(settings.job.require)
    evaluate(run.start(settings), settings.source(), settings.job.model, requirements, settings.overrides)


@Command(
    help="Say which columns matter, and with --output each row's reasons and most similar training rows.",
    examples=("new.csv --model model --output reasons.jsonl",),
    required=("data", "model"),
    optional=("output", "top_k", "sample_rows"),
    decides=True,
)
def _explain(run: Run, settings: Settings) -> None:
    from kernmill.workflows.explaining import explain

    job, runtime = settings.job, run.start(settings)
    explain(runtime, settings.source(), job.model, job.output, job.top_k, job.sample_rows, settings.overrides)


@Command(
    help="Cross-validate a method.",
    examples=("customers.csv --label-col churned --folds 5 --method logistic --report logistic.json",),
    required=("data",),
    optional=("folds", "split", "require"),
    learns=True,
)
def _cv(run: Run, settings: Settings) -> None:
    from kernmill.workflows.cross_validation import cross_validate

    job, required = settings.job, parse_requirements(settings.job.require)
    if required.drift:
        raise InputError("cv measures no drift, since its folds come from one table. Remove that requirement.")
    cross_validate(run.start(settings), settings.source(), settings.request, job.folds, job.split, required.metrics)


@Command(
    help="Order methods by their cv reports.",
    examples=("logistic.json svm.json",),
    required=("reports",),
    positional="reports",
)
def _compare(run: Run, settings: Settings) -> None:
    from kernmill.workflows.comparing import compare

    compare(run.start(settings), settings.job.reports)


@Command(
    help="Add rows to a stored sml or sml-ridge model.",
    examples=("today.csv --model tagger --window 1000000",),
    required=("data", "model"),
    optional=("window",),
)
def _update(run: Run, settings: Settings) -> None:
    from kernmill.workflows.updating import update

    update(run.start(settings), settings.source(), settings.job.model, settings.job.window)


@Command(
    help="Update a model from a watched folder, or with --output score what arrives there.",
    examples=("incoming/ --model tagger --checkpoint checkpoint --once",),
    required=("data", "model", "checkpoint"),
    optional=("window", "output", "top_k", "interval", "once", "files_per_batch"),
    learns=True,
)
def _stream(run: Run, settings: Settings) -> None:
    from kernmill.spark._streaming import batches
    from kernmill.workflows.streaming import Stream, learn_from_stream, score_stream, with_stream_method

    request = with_stream_method(settings.request)  # a wrong method is refused before Spark starts
    job, runtime = settings.job, run.start(settings)
    source = replace(settings.source(), options=replace(settings.reading, read="all"))
    checkpoint, interval = runtime.locate(job.checkpoint), None if job.once else job.interval
    # Nothing is watched until the workflow has made its checks and asks for a batch.
    arriving = batches(runtime.engine, source.name, source.options, checkpoint, interval, job.files_per_batch)
    stream = Stream(source, job.checkpoint, run.enter_context(closing(arriving)))
    if job.output:
        score_stream(runtime, stream, job.model, job.output, job.top_k, settings.overrides)
    else:
        learn_from_stream(runtime, stream, job.model, request, job.window)


@Command(
    help="Describe a data set or a model.", examples=("customers.csv --label-col churned", "model"), required=("data",)
)
def _inspect(run: Run, settings: Settings) -> None:
    from kernmill.workflows.inspecting import inspect

    inspect(run.start(settings), settings.source())


@Command(
    help="Write a model as an ONNX graph, or in LIBSVM's format.",
    examples=("--model model --to onnx --output model.onnx",),
    positional=None,
    required=("model", "to", "output"),
    optional=("precision",),
)
def _export(run: Run, settings: Settings) -> None:
    from kernmill.workflows.exporting import export_libsvm, export_onnx, libsvm_files

    job = settings.job
    assert job.output is not None  # the command requires it
    if job.to not in ("libsvm", "onnx"):
        raise InputError(f"--to must be libsvm or onnx, not {job.to!r}.")
    if job.precision and job.to != "onnx":
        raise InputError("--precision is for --to onnx. Leave it out.")
    runtime = run.start(settings, *libsvm_files(job.output))
    if job.to == "onnx":
        export_onnx(runtime, job.model, job.output, job.precision)
    else:
        export_libsvm(runtime, job.model, job.output)


@Command(
    help="Split, train, gate, publish and score, as one TOML file says.",
    examples=("--config nightly.toml --date 2026-03-01",),
    positional=None,
    required=("data", "model"),
    optional=("run_id", "date", "require"),
    learns=True,
    sections=("split", "gate", "publish", "score"),
)
def _pipeline(run: Run, settings: Settings) -> None:
    from kernmill.workflows.pipeline import run_pipeline
    from kernmill.workflows.pipeline_plan import Gate, Plan, Publish, RunName, Score, Split

    name = RunName.of(settings.job.run_id, settings.job.date)
    paths = {
        key: name.fill(path)
        for key in ("data", "model", "validation_data", "start_from")
        if (path := settings.given.get(key))
    }
    settings = settings.replaced(**paths, report=tuple(map(name.fill, settings.options.report)))
    run.adopt(settings)
    score = settings.section("score", Score)
    plan = Plan(
        run_id=name.run_id,
        source=settings.source(),
        model_path=settings.job.model,
        request=settings.request,
        split=settings.section("split", Split),
        gate=settings.section("gate", Gate),
        publish=settings.section("publish", Publish),
        score=replace(
            score, data=score.data and name.fill(score.data), output=score.output and name.fill(score.output)
        ),
        require=settings.job.require,
        origin=str(settings.options.config),
    )
    run.report.add(run_id=plan.run_id)
    to_score = plan.source_to_score
    if not run_pipeline(run.start(settings, to_score.path if to_score else None, plan.score.output), plan):
        run.keep_existing_reports()
        warn(
            f"the run {plan.run_id} has already finished, so nothing was changed. Give another --run-id to train anew."
        )


@Command(
    help="Make an earlier published version live.",
    examples=("--model model --to 2026-02-27",),
    positional=None,
    required=("model",),
    optional=("to",),
)
def _rollback(run: Run, settings: Settings) -> None:
    from kernmill.workflows.pipeline import rollback

    rollback(run.start(settings), settings.job.model, settings.job.to)


@Command(
    help="Train and evaluate both learners on local Spark.",
    examples=("--output demo",),
    positional=None,
    optional=("output",),
)
def _demo(run: Run, settings: Settings) -> None:
    from kernmill.cli.demo import run_demo

    run_demo(run, settings)
