"""What the pyspark.ml Estimators and Models share: fitting, transforming, saving and loading."""

from __future__ import annotations

import gc
import json
import os
import time
from dataclasses import replace
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from kernmill.core.errors import InputError, recording_assumptions
from kernmill.core.options import options_of
from kernmill.core.progress import showing_progress
from kernmill.core.threads import use_threads
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.io.readers.tables.table import Table
from kernmill.io.storage.safe_writes import replace_file
from kernmill.learner.model import Model as Fitted
from kernmill.learner.model import model_of
from kernmill.learner.task import Task
from kernmill.spark._engine import engine_for
from kernmill.spark._feature_sources import feature_source
from kernmill.spark._frames import frame_table
from kernmill.spark._jobs import release_unused
from kernmill.spark._params import PredictorParams, in_spark_words
from kernmill.spark._transforming import with_predictions
from kernmill.store.folder import load_model, save_model
from kernmill.store.manifests import SPARK_METADATA
from kernmill.store.pickling import packed_state, unpacked_state
from kernmill.workflows.estimator_options import EstimatorOptions
from kernmill.workflows.fit import fit_rows
from kernmill.workflows.request import Request
from kernmill.workflows.screening import screened
from kernmill.workflows.sources import Source
from kernmill.workflows.training_data import read_validation

PUBLIC = "kernmill.spark"  # saved pipelines record each class's module, so it must be one that stays
_KEPT_PARAMS = (
    "broadcast_limit",
    "threads",
    "double_predictions",
    *(entry.name for entry in options_of(ColumnOptions)),
)


def _name_or_names(value: Any) -> str | list[str]:
    return value if isinstance(value, str) else TypeConverters.toListString(value)


class BaseModel(PredictorParams, Model, MLReadable[Any], MLWritable):
    """`details` has what the report says of the fit."""

    _surface: ClassVar[EstimatorOptions]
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
        source = feature_source(dataset, features, self._schema, self._surface.column_options(self._value))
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
        return self._surface.overridden(self._fitted, self._value)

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
                if param.name.endswith("Col") or param.name in _KEPT_PARAMS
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
        is_its_own = metadata.get("class", "").endswith(f".{self._class.__name__}")
        model = self._class(**self._class._surface.of_model(stored.model, is_its_own))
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


class ListOfFeatures(Params):
    featuresCol: Param[Any] = Param(
        Params._dummy(), "featuresCol", "A vector or array column, or a list of raw columns.", _name_or_names
    )


def _on_the_driver(fitted: Fitted, limit: int) -> Fitted:
    """A model that will be broadcast is gathered now, so that it needs none of the fit's caches."""
    return fitted if fitted.stays_in_partitions(limit) else model_of(fitted.contents().gathered())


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
        engine, surface = engine_for(dataset.sparkSession), self._model_class._surface
        request, label, features = Request(**surface.stated(self._value)), self.getLabelCol(), self.getFeaturesCol()
        columns = (features,) if isinstance(features, str) else tuple(features)
        reading = ReadOptions(**vars(surface.column_options(self._value)))
        options = replace(reading, features_col=columns, label_col=label, weight_col=self._value("weightCol"))
        with use_threads(self._value("threads")):
            with recording_assumptions() as assumptions:
                data = self._read(frame_table(dataset, "the DataFrame"), options)
            settled = replace(options, task=data.target_type.task)
            data = screened(replace(data, assumptions=tuple(assumptions)), settled, request)
            task = Task(data.target_type, data.declared_names)
            if path := request.common.validation_data:
                task = replace(
                    task, validation=read_validation(engine, Source(path, reading), data.schema, data.target_type)
                )
            fitted = fit_rows(data, data.blocks, request, task)
        schema = replace(fitted.schema, label_type=self._label_type(dataset, fitted.model))
        kept = _on_the_driver(fitted.model, self._value("broadcast_limit"))
        model = self._model_class()._resetUid(self.uid)._adopt(kept, schema)
        return self._copyValues(model)  # type: ignore[no-any-return, unused-ignore]

    def _read(self, table: Table, options: ReadOptions) -> Dataset:
        raise NotImplementedError

    def _label_type(self, dataset: DataFrame, fitted: Fitted) -> str | None:
        """In Spark's notation, if predictions are to be cast to it."""
        return None
