"""Spark ML Params, derived from the learners' declarations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
    HasWeightCol,
)

from kernmill.core.options import SIZE, SWITCH, TEXT, THREADS, Option, Options, option, options_of
from kernmill.learner.options import BROADCAST_LIMIT
from kernmill.targets.names import target_type_of
from kernmill.workflows.estimator_options import EstimatorOptions, as_python, in_python_words

P = TypeVar("P", bound=type)
in_spark_words = in_python_words(features_col="featuresCol", label_col="labelCol", weight_col="weightCol")
_FOR_LINEAR_SVC = {
    "regParam": "Use C = 1 / (regParam × rows), or leave C to be tuned.",
    "maxIter": "The solver stops by itself; max_passes and time_limit bound it.",
    "standardization": 'Use scale="standard", or leave the scaling to be chosen.',
    "fitIntercept": "There always is an intercept.",
}


@dataclass(frozen=True)
class SparkOptions(Options):
    broadcast_limit: int = option(
        BROADCAST_LIMIT, SIZE, "A larger SML or cells model stays in its partitions; 0 forces that."
    )
    threads: int | None = option(None, THREADS, "Threads on the driver; -1 is all cores. Unset: those available.")
    verbose: bool = option(False, SWITCH, "Show the fit's progress on the driver, as the command does.")


@dataclass(frozen=True)
class ClassifierOptions(Options):
    double_predictions: bool = option(False, SWITCH, "Predict whole-number labels as doubles, for Spark's evaluators.")


def with_params(options: list[Option]) -> Callable[[P], P]:
    """Gives the class one Param for each option, and Spark's getters and setters for them."""

    def decorate(cls: Any) -> Any:
        cls._options = [*getattr(cls, "_options", []), *options]
        for entry in options:
            setattr(cls, entry.name, Param(Params._dummy(), entry.name, as_python(entry.help), entry.read))
            camel = "".join(word[0].upper() + word[1:] for word in entry.name.split("_"))
            setattr(cls, f"get{camel}", lambda self, name=entry.name: self._value(name))
            setattr(cls, f"set{camel}", lambda self, value, name=entry.name: self.setParams(**{name: value}))
        return cls

    return decorate


def _column(name: str, default: str | None, help: str) -> Option:
    return Option(name, default, TEXT, help, ())


_FEATURES_HELP = "A column of vectors or arrays. KernelClassifier and KernelRegressor also take a list."
_COLUMNS = [
    _column("featuresCol", "features", _FEATURES_HELP),
    _column("labelCol", "label", "The column of labels, or of arrays of them."),
    _column("weightCol", None, "A column of row weights."),
    _column("predictionCol", "prediction", "The name of the predicted label's column."),
]
_SCORE_COLUMNS = [
    _column("rawPredictionCol", "rawPrediction", "The name of the scores' column."),
    _column("probabilityCol", "probability", "The name of the probabilities' column."),
]
INTERVAL_COLUMNS = [
    _column("lowerCol", "lower", "The name of the column of the interval's lower bound."),
    _column("upperCol", "upper", "The name of the column of its upper bound."),
]


def parameters_of(options: EstimatorOptions) -> list[Option]:
    has_names = target_type_of(options.tasks[0]).has_names
    outputs = [*_SCORE_COLUMNS, *options_of(ClassifierOptions)] if has_names else INTERVAL_COLUMNS
    return [*_COLUMNS, *outputs, *options.parameters, *options_of(SparkOptions)]


class Keywords(Params):
    _options: list[Option]

    def __init__(self, **given: Any) -> None:
        super().__init__()
        self._setDefault(**{entry.name: entry.default for entry in self._options if entry.default is not None})
        self.setParams(**given)

    @in_spark_words
    def setParams(self, **given: Any) -> Self:
        for name, value in given.items():
            if not self.hasParam(name):
                advice = f" {_FOR_LINEAR_SVC[name]}" if name in _FOR_LINEAR_SVC else ""
                raise TypeError(f"{type(self).__name__} has no parameter {name!r}.{advice}")
            self.clear(self.getParam(name)) if value is None else self._set(**{name: value})
        return self

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def setLabelCol(self, value: str) -> Self:
        return self.setParams(labelCol=value)

    def setPredictionCol(self, value: str) -> Self:
        return self.setParams(predictionCol=value)

    def setRawPredictionCol(self, value: str) -> Self:
        return self.setParams(rawPredictionCol=value)


@with_params(options_of(SparkOptions))
class PredictorParams(Keywords, HasFeaturesCol, HasLabelCol, HasWeightCol, HasPredictionCol):
    def setFeaturesCol(self, value: str) -> Self:
        return self.setParams(featuresCol=value)

    def setWeightCol(self, value: str) -> Self:
        return self.setParams(weightCol=value)


@with_params(options_of(ClassifierOptions))
class ClassifierParams(PredictorParams, HasRawPredictionCol, HasProbabilityCol):
    def setProbabilityCol(self, value: str) -> Self:
        return self.setParams(probabilityCol=value)
