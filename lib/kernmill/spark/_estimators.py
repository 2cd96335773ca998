"""The pyspark.ml Estimators and Models: fitting, transforming, saving and loading."""

from __future__ import annotations

import gc
import json
import os
import time
from dataclasses import replace
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from kernmill.core.errors import InputError, recording_assumptions
from kernmill.core.options import options_of
from kernmill.core.progress import showing_progress
from kernmill.core.threads import use_threads
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import TRAINING, ColumnOptions, Expectation, ReadOptions
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.table import Table
from kernmill.io.storage.safe_writes import replace_file
from kernmill.learner.model import Model as Fitted
from kernmill.learner.model import model_of
from kernmill.learner.task import Task
from kernmill.spark._engine import engine_for
from kernmill.spark._frames import frame_table
from kernmill.spark._jobs import release_unused
from kernmill.spark._keywords import AnyKeywords, RegressorKeywords, SmlKeywords, SvcKeywords
from kernmill.spark._params import (
    INTERVAL_COLUMNS,
    ClassifierParams,
    PredictorParams,
    in_spark_words,
    parameters_of,
    with_params,
)
from kernmill.spark._transforming import feature_source, with_predictions
from kernmill.store.folder import load_model, save_model
from kernmill.store.manifests import SPARK_METADATA
from kernmill.store.pickling import packed_state, unpacked_state
from kernmill.targets.names import NAMED_TASKS
from kernmill.targets.numbers import Numbers
from kernmill.workflows.estimator_options import (
    ANY_OPTIONS,
    REGRESSOR_OPTIONS,
    SML_OPTIONS,
    SVC_OPTIONS,
    EstimatorOptions,
    documented,
)
from kernmill.workflows.fit import fit_rows
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Source
from kernmill.workflows.screening import screened
from kernmill.workflows.starting import Earlier
from kernmill.workflows.train import read_validation

PUBLIC = "kernmill.spark"  # saved pipelines record each class's module, so it must be one that stays
LABELS_METADATA = "kernmill_labels"
_COLUMN_OPTIONS = [entry.name for entry in options_of(ColumnOptions)]
_SAVED_PARAMS = ("broadcast_limit", "threads", "double_predictions", *_COLUMN_OPTIONS)  # beside the ...Col ones


def _name_or_names(value: Any) -> str | list[str]:
    """Pickled estimators name this function."""
    return value if isinstance(value, str) else TypeConverters.toListString(value)


class ListOfFeatures(Params):
    featuresCol: Param[Any] = Param(
        Params._dummy(), "featuresCol", "A vector or array column, or a list of raw columns.", _name_or_names
    )


class BaseModel(PredictorParams, Model, MLReadable[Any], MLWritable):
    """`details` has what the report says of the fit."""

    _estimator_options: ClassVar[EstimatorOptions]
    _fitted: Fitted
    _schema: Schema

    def _adopt(self, fitted: Fitted, schema: Schema) -> Any:
        self._fitted, self._schema = fitted, schema
        self.labels, self.details, self.resolved_params = list(fitted.vocabulary.labels), fitted.details, fitted.params
        self.resolved_threshold = fitted.threshold
        return self

    def __getstate__(self) -> dict[str, Any]:
        return packed_state(vars(self), "_fitted")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(unpacked_state(state, "_fitted"))
        self._copy_params()  # an older pickle lacks the newer Params
        self._params = None

    def __copy__(self) -> Self:
        """Spark copies a model for every `transform` with parameters. The copy shares the fitted model."""
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    @in_spark_words
    def _transform(self, dataset: DataFrame) -> DataFrame:
        features, fitted = self.getFeaturesCol(), self._deciding_model()
        names = self._output_names(fitted)
        taken = [name.lower() for name in dataset.columns]  # Spark's names ignore case
        for name in filter(None, names.values()):
            if name.lower() in taken:
                raise InputError(f"there already is a column {name!r}. Drop it, or give the output another name.")
            taken.append(name.lower())
        source = feature_source(dataset, features, self._schema, self._estimator_options.column_options(self._value))
        with use_threads(self._value("threads")):
            frame, result = with_predictions(dataset, source, fitted, self._value("broadcast_limit"))
        for part, name in names.items():
            if name:
                frame = frame.withColumn(name, self._output(part, F.col(result)[part], name))
        return frame.drop(result)

    def _output_names(self, fitted: Fitted) -> dict[str, str]:
        """The column for each part of `with_predictions`' result."""
        raise NotImplementedError

    def _output(self, part: str, value: Column, name: str) -> Column:
        return value

    def _deciding_model(self) -> Fitted:
        """`threshold`, `at_least_one` and `prediction_interval` may be set after the fit."""
        return self._estimator_options.overridden(self._fitted, self._value)

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Any]:
        return _Reader(cls)


class _Writer(MLWriter):
    """A Kernmill model folder, with Spark's metadata beside the manifest."""

    def __init__(self, model: BaseModel) -> None:
        super().__init__()
        self._model = model

    def save(self, path: str) -> None:
        """Unlike Spark's own, an overwrite deletes nothing until the new model is whole."""
        model, folder = self._model, engine_for(self.sparkSession).locate(os.fspath(path))
        if folder.entries() and not self.shouldOverwrite:
            raise FileExistsError(f"{path} already exists. Use write().overwrite().save(path) to replace it.")
        with use_threads(None):
            save_model(folder, model._deciding_model(), model._schema)
        metadata = {
            "class": f"{PUBLIC}.{type(model).__name__}",
            "timestamp": int(time.time() * 1000),
            "sparkVersion": self.sparkSession.version,
            "uid": model.uid,
            "paramMap": {
                param.name: value
                for param, value in model._paramMap.items()
                if param.name.endswith("Col") or param.name in _SAVED_PARAMS
            },
            "defaultParamMap": {},
            "trainedOn": model._schema.columns or [],
        }
        replace_file(folder / SPARK_METADATA / "part-00000", json.dumps(metadata).encode() + b"\n")


class _Reader(MLReader[Any]):
    def __init__(self, model_class: type[BaseModel]) -> None:
        super().__init__()
        self._class = model_class

    def load(self, path: str) -> BaseModel:
        """Any model folder of this learner, whichever surface wrote it."""
        engine = engine_for(self.sparkSession)
        folder = engine.locate(os.fspath(path))
        with use_threads(None):
            stored = load_model(folder, engine.tasks)
        file, columns = folder / SPARK_METADATA / "part-00000", stored.schema.columns or ()
        metadata = json.loads(file.read()) if file.stat() else {}
        saved_by_it = metadata.get("class", "").endswith(f".{self._class.__name__}")
        model = self._class(**self._class._estimator_options.of_model(stored.model, saved_by_it))
        model.setParams(
            featuresCol=columns[0] if len(columns) == 1 < stored.schema.features and not stored.schema.kinds else None,
            labelCol=stored.schema.label_col,
        )
        if metadata:
            saved = {name: value for name, value in metadata["paramMap"].items() if model.hasParam(name)}
            is_retrained = metadata.get("trainedOn", list(columns)) != list(columns)  # by another surface, since
            if is_retrained or (isinstance(saved.get("featuresCol"), list) and not isinstance(model, ListOfFeatures)):
                saved.pop("featuresCol", None)
            model._resetUid(metadata["uid"]).setParams(**saved)
        return model._adopt(stored.model, stored.schema)  # type: ignore[no-any-return, unused-ignore]


class BaseEstimator(PredictorParams, Estimator[Any], DefaultParamsReadable[Any], DefaultParamsWritable):
    _model_class: ClassVar[type[BaseModel]]

    @in_spark_words
    def _fit(self, dataset: DataFrame) -> BaseModel:
        try:
            with showing_progress(self._value("verbose")):
                return self._fitted_on(dataset)
        finally:  # a cache that is left would keep its executors from being given back
            gc.collect()
            release_unused()

    def _fitted_on(self, dataset: DataFrame) -> BaseModel:
        engine, declared = engine_for(dataset.sparkSession), self._model_class._estimator_options
        request, label, features = Request(**declared.stated(self._value)), self.getLabelCol(), self.getFeaturesCol()
        columns = (features,) if isinstance(features, str) else tuple(features)
        reading = ReadOptions(**vars(declared.column_options(self._value)))
        options = replace(reading, features_col=columns, label_col=label, weight_col=self._value("weightCol"))
        with use_threads(self._value("threads")):
            with recording_assumptions() as assumptions:
                data = self._read(frame_table(dataset, "the DataFrame"), options)
            settled = replace(options, task=data.target_type.task)
            data = screened(replace(data, assumptions=tuple(assumptions)), settled, request)
            task, earlier = Task(data.target_type, data.declared_names), Earlier.named_by(request, engine)
            data = earlier.matched(data) if earlier else data
            if path := request.common.validation_data:
                validation = read_validation(engine, Source(path, reading), data.schema, data.target_type)
                task = replace(task, validation=validation)
            fitted = fit_rows(data, data.blocks, request, task, earlier)
        schema = replace(fitted.schema, label_type=self._label_type(dataset, fitted.model))
        kept = fitted.model
        if not kept.stays_in_partitions(self._value("broadcast_limit")):
            kept = model_of(kept.contents().gathered())  # so that it needs none of the fit's caches
        model = self._model_class()._resetUid(self.uid)._adopt(kept, schema)
        return self._copyValues(model)  # type: ignore[no-any-return, unused-ignore]

    def _read(self, table: Table, options: ReadOptions) -> Dataset:
        raise NotImplementedError

    def _label_type(self, dataset: DataFrame, fitted: Fitted) -> str | None:
        """In Spark's notation, if predictions are to be cast to it."""
        return None


def _fit_doubles(fitted: Fitted) -> bool:
    return all(isinstance(label, int) and abs(label) <= 2**53 for label in fitted.vocabulary.labels)


class _ClassifierModel(ClassifierParams, BaseModel):
    """`labels` is the order of rawPrediction and probability."""

    def _output_names(self, fitted: Fitted) -> dict[str, str]:
        names = {"chosen": self.getPredictionCol(), "scores": self.getRawPredictionCol()}
        return names | {"probabilities": self.getProbabilityCol()} if fitted.has_probabilities else names

    def _output(self, part: str, value: Column, name: str) -> Column:
        if part != "chosen":
            return array_to_vector(value).alias(name, metadata={LABELS_METADATA: json.dumps(self.labels)})
        kind = self._prediction_type()
        return value.cast(kind) if kind else value

    def _prediction_type(self) -> str | None:
        if not self._value("double_predictions"):
            return self._schema.label_type
        if not _fit_doubles(self._fitted):
            raise InputError("double_predictions needs labels that are whole numbers. Use a StringIndexer first.")
        return "double" if self._fitted.target_type.one_label_a_row else "array<double>"


class _Classifier(ClassifierParams, BaseEstimator):
    def _read(self, table: Table, options: ReadOptions) -> Dataset:
        data = read_table(table, table.place, options, Expectation(tasks=NAMED_TASKS))
        if data.target_type.task not in self._model_class._estimator_options.tasks:
            raise InputError(
                f"the column {options.label_col!r} holds label sets, and KernelSVC needs one label a row. "
                "Use SMLClassifier."
            )
        return data

    def _label_type(self, dataset: DataFrame, fitted: Fitted) -> str | None:
        """None for labels that are columns' names, or were split from text."""
        label = self.getLabelCol()
        kind = dataset.schema[label].dataType if label in dataset.columns else None
        if kind is None or isinstance(kind, ArrayType) == fitted.target_type.one_label_a_row:
            return None
        return self._prediction_type(kind.simpleString(), fitted)

    def _prediction_type(self, label_type: str, fitted: Fitted) -> str:
        is_signed = fitted.vocabulary.positive is not None  # 1 and −1, whatever the labels were
        return "double" if is_signed and label_type in ("string", "boolean") else label_type


@with_params(SVC_OPTIONS.parameters)
class KernelSVCModel(_ClassifierModel):
    """Adds prediction, rawPrediction ([−f, f] for two classes) and, if calibrated, probability."""

    __module__ = PUBLIC
    _estimator_options = SVC_OPTIONS


@with_params(SML_OPTIONS.parameters)
class SMLClassifierModel(_ClassifierModel):
    """Adds prediction, rawPrediction and, for sml-ridge, probability. Lazy up to `broadcast_limit`, eager beyond."""

    __module__ = PUBLIC
    _estimator_options = SML_OPTIONS


@with_params(ANY_OPTIONS.parameters)
class KernelClassifierModel(ListOfFeatures, _ClassifierModel):
    """Adds prediction, rawPrediction and, where the method has them, probability."""

    __module__ = PUBLIC
    _estimator_options = ANY_OPTIONS


@with_params(SVC_OPTIONS.parameters)
@documented(parameters_of(SVC_OPTIONS))
class KernelSVC(SvcKeywords, _Classifier):
    """Kernel SVMs. Features are vectors or arrays; labels are numbers or text."""

    __module__ = PUBLIC
    _model_class = KernelSVCModel


@with_params(SML_OPTIONS.parameters)
@documented(parameters_of(SML_OPTIONS))
class SMLClassifier(SmlKeywords, _Classifier):
    """Classification by sums of similarities. A label column of arrays holds label sets."""

    __module__ = PUBLIC
    _model_class = SMLClassifierModel


@with_params(ANY_OPTIONS.parameters)
@documented(parameters_of(ANY_OPTIONS))
class KernelClassifier(AnyKeywords, ListOfFeatures, _Classifier):
    """Any method; by default the one that does best on validation rows. `featuresCol` may list raw columns.

    A label column of arrays holds label sets. Whole-number classes are predicted as doubles, for Spark's evaluators.
    """

    __module__ = PUBLIC
    _model_class = KernelClassifierModel

    def _prediction_type(self, label_type: str, fitted: Fitted) -> str:
        is_whole = label_type in ("tinyint", "smallint", "int", "bigint")
        if is_whole and _fit_doubles(fitted):
            return "double"
        return super()._prediction_type(label_type, fitted)


@with_params([*INTERVAL_COLUMNS, *REGRESSOR_OPTIONS.parameters])
class KernelRegressorModel(ListOfFeatures, BaseModel):
    """Adds prediction and, while `prediction_interval` is set, lower and upper. All are doubles."""

    __module__ = PUBLIC
    _estimator_options = REGRESSOR_OPTIONS

    def _output_names(self, fitted: Fitted) -> dict[str, str]:
        bounds = {"lower": self._value("lowerCol"), "upper": self._value("upperCol")}
        return {"chosen": self.getPredictionCol()} | (bounds if fitted.decision.interval else {})


@with_params([*INTERVAL_COLUMNS, *REGRESSOR_OPTIONS.parameters])
@documented(parameters_of(REGRESSOR_OPTIONS))
class KernelRegressor(RegressorKeywords, ListOfFeatures, BaseEstimator):
    """Predicts a number for each row. By default it is `gp` for a table. `featuresCol` may list raw columns."""

    __module__ = PUBLIC
    _model_class = KernelRegressorModel

    def _read(self, table: Table, options: ReadOptions) -> Dataset:
        return read_table(table, table.place, replace(options, task=Numbers.task), TRAINING)
