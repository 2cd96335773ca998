"""Reading training data and fitting a model, as cv, the pipeline and a stream do too; and `train`, which stores it."""

from __future__ import annotations

from dataclasses import replace

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.io.readers.options import Expectation
from kernmill.metrics.evaluation import Evaluation
from kernmill.store.folder import check_storable, save_model
from kernmill.workflows.evaluating import measure, report_importance
from kernmill.workflows.fit import Fitted, fit_rows
from kernmill.workflows.gates import NO_REQUIREMENTS, Requirements, check_watched, enforce, watch_for_drift
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source, read_source
from kernmill.workflows.training_data import TrainingData, read_training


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
        fitted = fit_rows(training.dataset, blocks, request, training.task)
    fitted.model.params |= {"task": training.task.target_type.task, "index_base": fitted.schema.index_base}
    return fitted
