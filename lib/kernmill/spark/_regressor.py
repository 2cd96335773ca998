"""KernelRegressor as a pyspark.ml Estimator and Model."""

from __future__ import annotations

from dataclasses import replace

from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import TRAINING, ReadOptions
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.table import Table
from kernmill.learner.model import Model as Fitted
from kernmill.spark._base import PUBLIC, BaseEstimator, BaseModel, ListOfFeatures
from kernmill.spark._keywords import RegressorKeywords
from kernmill.spark._params import INTERVAL_COLUMNS, parameters_of, with_params
from kernmill.targets.numbers import Numbers
from kernmill.workflows.estimator_options import REGRESSOR_OPTIONS
from kernmill.workflows.keywords import documented


@with_params([*INTERVAL_COLUMNS, *REGRESSOR_OPTIONS.parameters])
class KernelRegressorModel(ListOfFeatures, BaseModel):
    """Adds prediction and, while `prediction_interval` is set, lower and upper. All are doubles."""

    __module__ = PUBLIC
    _surface = REGRESSOR_OPTIONS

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
