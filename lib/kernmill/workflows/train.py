"""Training a model and storing it. Cross-validation, the pipeline and a stream get their training data here too."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kernmill.core import progress
from kernmill.core.errors import InputError, recording_assumptions, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.schema import Schema
from kernmill.io.engine import Engine
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.learner.options import LearnerParams
from kernmill.learner.task import Task
from kernmill.metrics.evaluation import Evaluation
from kernmill.store.folder import check_storable, save_model
from kernmill.svm.options import SvmParams
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes
from kernmill.targets.names import TASKS, target_type_of
from kernmill.workflows.evaluating import measure, report_importance
from kernmill.workflows.fit import Fitted, fit_rows
from kernmill.workflows.gates import NO_REQUIREMENTS, Requirements, check_watched, enforce, watch_for_drift
from kernmill.workflows.report import Report, kinds_in_words
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Read, Runtime, Source, good_rows, read_source
from kernmill.workflows.screening import screened
from kernmill.workflows.starting import Earlier


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    task: Task
    earlier: Earlier | None = None  # to start from


def read_training(
    runtime: Runtime,
    source: Source,
    request: Request,
    *,
    may_sample: bool = False,
    batch: Read | None = None,
    split: str | None = None,
    earlier: Earlier | None = None,
) -> TrainingData:
    """Read the rows, and say what the fit is told about them.

    `may_sample` says that the caller needs the rows for one fit and nothing else, so sampled reading is possible.
    `batch` reads a stream's batch, which may be empty, in place of the whole source.
    `split` is the kind of split that the caller was told to use, which no time or group is then assumed against.
    `earlier` is the model of --start-from, if the caller has opened it.
    """
    earlier = earlier or Earlier.named_by(request, runtime.engine)
    if source.options.task == "auto" and (request.states_loss or source.options.exposure_col):
        source = replace(source, options=replace(source.options, task="regression"))
    is_open = split in (None, "time", "groups") or "validation" in request
    told = request if is_open else request.replaced(validation="random")
    with recording_assumptions() as assumptions:
        if batch is not None:
            dataset = screened(batch(Expectation(may_be_empty=True)), source.options, told)
        else:
            _check_before_reading(source.options, request, may_sample)
            with runtime.report.timed("read"):
                dataset = screened(read_dataset(runtime.engine, source.name, source.options), source.options, told)
            _report_data(runtime.report, dataset)
    dataset = replace(earlier.matched(dataset) if earlier and dataset.rows else dataset, assumptions=tuple(assumptions))
    task = Task(dataset.target_type, declared_labels=dataset.declared_names, sizes=runtime.sizes)
    if (path := request.common.validation_data) and dataset.rows:
        with runtime.report.timed("read"):
            validation = read_validation(runtime.engine, Source(path, source.options), dataset.schema, task.target_type)
        task = replace(task, validation=validation)
    return TrainingData(dataset, task, earlier)


def read_validation(engine: Engine, source: Source, schema: Schema, target_type: type[Target]) -> Partitions[Block]:
    """The rows of --validation-data, read as a model's test data is."""
    return source.read_all(engine, Expectation(schema, target_type)).blocks


def _report_data(report: Report, data: Dataset) -> None:
    report.add(rows=good_rows(data), features=data.schema.features, bad_rows=data.bad_rows)
    if columns := data.columns:
        report.add(
            columns=[{"name": column.name, "kind": column.kind, "missing": column.missing} for column in columns]
        )
    if any(column.kind != "number" for column in columns):
        progress.note(kinds_in_words(columns))


def _check_before_reading(reading: ReadOptions, request: Request, may_sample: bool) -> None:
    if request.method:  # otherwise the data decides the method, and so which options apply
        _check_options(request, TASKS if reading.task == "auto" else [reading.task])
    if reading.read != "sampled":
        return
    params = request.params_for(Classes)
    if not may_sample or reading.max_bad_rows or not _needs_only_drawn_rows(params):
        raise InputError(
            "--read sampled needs a fit that never looks at every row: train with --method kmdr, or ss-kmdr with "
            "--candidates pooled; one --C and --gamma; no --scale, --probability, --max-bad-rows or "
            "tuned threshold. Or use --read all."
        )
    warn("--read sampled parses the features of the drawn rows only; the other rows went unchecked.")


def _check_options(request: Request, tasks: Iterable[str]) -> None:
    """They must suit one of the tasks."""
    errors = []
    for task in tasks:
        try:
            request.params_for(target_type_of(task))
            return
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _needs_only_drawn_rows(params: LearnerParams) -> bool:
    if not isinstance(params, SvmParams):
        return False
    draws_samples = params.method == "kmdr" or (params.method == "ss-kmdr" and params.candidates == "pooled")
    is_unscaled = params.scale in (None, "none")
    return draws_samples and is_unscaled and not (params.holds_rows_out or params.start_from)


def train(
    runtime: Runtime,
    source: Source,
    model_path: str,
    request: Request,
    test: Source | None = None,
    requirements: Requirements = NO_REQUIREMENTS,
) -> Evaluation | None:
    """Returns the evaluation on the test data. A model that misses a requirement raises Rejected, and is not stored."""
    if requirements and test is None:
        raise InputError("--require needs data to measure on. Add --test.")
    runtime.refuse_overwriting(
        inputs=[source.path, test.path if test else None, request.common.validation_data], outputs=[model_path]
    )
    folder = runtime.locate(model_path)
    check_storable(folder)

    training = read_training(runtime, source, request, may_sample=True)
    data = training.dataset
    check_watched(requirements.drift, data.schema)
    is_sampled = source.options.read == "sampled"  # the width is then unknown until rows are drawn
    test_data = None
    if test is not None:  # read before the fit, so that a mistake in it costs no training time
        test_data = read_source(runtime, test, Expectation(data.schema, data.target_type, may_grow=is_sampled))

    fitted = fit(runtime, training, data.blocks, request)
    model, schema = fitted.model, fitted.schema
    if is_sampled and (drawn := model.stored_rows().shards.collect()):
        schema = replace(schema, features=int(drawn[0].X.shape[1]))
    runtime.report.show_model(model, schema.features)

    if not requirements:  # stored first, so that a failure in the test does not lose it
        save_model(folder, model, schema)
    evaluation = None
    if test_data is not None:
        features = fitted.features_of(test_data.blocks, test_data.has_gaps)
        evaluation = measure(runtime, model, features, test_data.has_weights)
        runtime.report.show_evaluation(evaluation)
    if not is_sampled:
        shown = test_data or data
        report_importance(runtime, model, schema, shown.blocks, shown.rows)
    if requirements:
        assert test_data is not None and evaluation is not None
        if requirements.drift:
            watch_for_drift(runtime, test_data, schema, requirements.drift)
        enforce(requirements.metrics, [evaluation], "target_label" in request)
        save_model(folder, model, schema)
    return evaluation


def fit(runtime: Runtime, training: TrainingData, blocks: Partitions[Block], request: Request) -> Fitted:
    """The model that the options ask for, on `blocks`: all of the training data, or a part of it."""
    with runtime.report.timed("fit"):
        fitted = fit_rows(training.dataset, blocks, request, training.task, training.earlier)
    fitted.model.params |= {"task": training.task.target_type.task, "index_base": fitted.schema.index_base}
    return fitted
