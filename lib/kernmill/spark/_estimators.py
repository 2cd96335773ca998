"""The classifiers as pyspark.ml Estimators and Models."""

from __future__ import annotations

import json

from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import ArrayType

from kernmill.core.errors import InputError
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import Expectation, ReadOptions
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.table import Table
from kernmill.learner.model import Model as Fitted
from kernmill.spark._base import PUBLIC, BaseEstimator, BaseModel, ListOfFeatures
from kernmill.spark._keywords import AnyKeywords, SmlKeywords, SvcKeywords
from kernmill.spark._params import ClassifierParams, parameters_of, with_params
from kernmill.targets.names import NAMED_TASKS
from kernmill.workflows.estimator_options import ANY_OPTIONS, SML_OPTIONS, SVC_OPTIONS
from kernmill.workflows.keywords import documented

LABELS_METADATA = "kernmill_labels"


def _fit_doubles(fitted: Fitted) -> bool:
    return all(isinstance(label, int) and abs(label) <= 2**53 for label in fitted.vocabulary.labels)


class _Model(ClassifierParams, BaseModel):
    """`labels` is the order of rawPrediction and probability."""

    def _output_names(self, fitted: Fitted) -> dict[str, str]:
        names = {"chosen": self.getPredictionCol(), "scores": self.getRawPredictionCol()}
        return names | {"chances": self.getProbabilityCol()} if fitted.has_probabilities else names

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


class _Estimator(ClassifierParams, BaseEstimator):
    def _read(self, table: Table, options: ReadOptions) -> Dataset:
        data = read_table(table, table.place, options, Expectation(tasks=NAMED_TASKS))
        if data.target_type.task not in self._model_class._surface.tasks:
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


@with_params(SVC_OPTIONS.entries)
class KernelSVCModel(_Model):
    """Adds prediction, rawPrediction ([−f, f] for two classes) and, if calibrated, probability."""

    __module__ = PUBLIC
    _surface = SVC_OPTIONS


@with_params(SML_OPTIONS.entries)
class SMLClassifierModel(_Model):
    """Adds prediction, rawPrediction and, for sml-ridge, probability. Lazy up to `broadcast_limit`, eager beyond."""

    __module__ = PUBLIC
    _surface = SML_OPTIONS


@with_params(ANY_OPTIONS.parameters)
class KernelClassifierModel(ListOfFeatures, _Model):
    """Adds prediction, rawPrediction and, where the method has them, probability."""

    __module__ = PUBLIC
    _surface = ANY_OPTIONS


@with_params(SVC_OPTIONS.entries)
@documented(parameters_of(SVC_OPTIONS))
class KernelSVC(SvcKeywords, _Estimator):
    """Kernel SVMs. Features are vectors or arrays; labels are numbers or text."""

    __module__ = PUBLIC
    _model_class = KernelSVCModel


@with_params(SML_OPTIONS.entries)
@documented(parameters_of(SML_OPTIONS))
class SMLClassifier(SmlKeywords, _Estimator):
    """Classification by sums of similarities. A label column of arrays holds label sets."""

    __module__ = PUBLIC
    _model_class = SMLClassifierModel


@with_params(ANY_OPTIONS.parameters)
@documented(parameters_of(ANY_OPTIONS))
class KernelClassifier(AnyKeywords, ListOfFeatures, _Estimator):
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
