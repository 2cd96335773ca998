"""Label-set metrics for CrossValidator and TrainValidationSplit."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param.shared import HasLabelCol, HasPredictionCol, HasRawPredictionCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType

from kernmill.core.errors import InputError
from kernmill.core.options import Options, choice, option, options_of
from kernmill.data.blocks import Faults
from kernmill.data.columns.vectors import vectors
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix, is_sparse
from kernmill.data.predictions import Predictions
from kernmill.io.readers.tables.labels import arrow_labels
from kernmill.io.readers.tables.table import sized
from kernmill.metrics.label_sets import SetEvaluation
from kernmill.metrics.names import LOWER_IS_BETTER, RANKING_METRICS, SET_METRICS
from kernmill.spark._estimators import LABELS_METADATA, PUBLIC
from kernmill.spark._frames import from_arrow, numbered_columns
from kernmill.spark._params import Keywords, with_params
from kernmill.spark._tasks import Refusal


@dataclass(frozen=True)
class _EvaluatorOptions(Options):
    metricName: str = option("average_precision", choice(*SET_METRICS), "The metric that evaluate returns.")


def _evaluations(batches: Iterable[pa.RecordBatch], vocabulary: Vocabulary) -> Iterator[SetEvaluation | Refusal]:
    for batch in sized(batches):
        label_column, prediction_column, *score_columns = batch.columns
        faults = Faults(np.zeros(len(batch), bool))
        predicted, unknown = vocabulary.indicator(arrow_labels("prediction", prediction_column))
        scores: Matrix = predicted
        if score_columns:
            scores, _ = vectors("rawPrediction", score_columns[0], faults)
        if faults.bad.any() or unknown.any() or scores.shape[1] != len(vocabulary) or label_column.null_count:
            yield Refusal(
                f"every row needs labels, and a prediction and scores that fit the {len(vocabulary)} known ones."
            )
            continue
        scores = scores.toarray() if is_sparse(scores) else scores
        predictions = Predictions(chosen=predicted.toarray() > 0, scores=scores, ranking=scores)
        labels = arrow_labels("label", label_column)
        yield SetEvaluation.of(vocabulary, labels, np.ones(labels.rows, np.int64), predictions, calibrated=False)


@with_params(options_of(_EvaluatorOptions))
class MultilabelEvaluator(
    Keywords,
    Evaluator,
    HasLabelCol,
    HasPredictionCol,
    HasRawPredictionCol,
    DefaultParamsReadable[Any],
    DefaultParamsWritable,
):
    """Kernmill's label-set metrics, the ranking ones included. Empty sets are fine; an undefined metric is an error.

    The labels' order in rawPrediction comes from that column's metadata, which SMLClassifierModel sets. Without it,
    position k is the label k. Without the column, the labels are those that occur, and nothing can be ranked.
    """

    __module__ = PUBLIC

    def isLargerBetter(self) -> bool:
        return self._value("metricName") not in LOWER_IS_BETTER

    def _evaluate(self, dataset: DataFrame) -> float:
        metric = self._value("metricName")
        names = [self.getLabelCol(), self.getPredictionCol()]
        for name in names:
            if name not in dataset.columns or not isinstance(dataset.schema[name].dataType, ArrayType):
                raise InputError(f"MultilabelEvaluator needs an array column {name!r}.")
        score_name, stated = self.getRawPredictionCol(), None
        if score_name in dataset.columns:
            names.append(score_name)
            stated = dataset.schema[score_name].metadata.get(LABELS_METADATA)
        elif metric in RANKING_METRICS:
            raise InputError(f"{metric} needs the scores in a column {score_name!r}.")
        frame = dataset.select(*numbered_columns(dataset, names))
        vocabulary = Vocabulary(tuple(json.loads(stated))) if stated else _implied_labels(frame)
        total = from_arrow(frame, lambda batches: _evaluations(batches, vocabulary)).fold(SetEvaluation.merge)
        value = total.metrics()[metric] if total else None
        if value is None or math.isnan(value):
            raise InputError(f"{metric} is undefined here: no row has both a relevant and an irrelevant label.")
        return value


def _implied_labels(frame: DataFrame) -> Vocabulary:
    """`frame` has the labels as _0, the predictions as _1, and perhaps the scores as _2."""
    if "_2" not in frame.columns:
        occurring = frame.selectExpr("explode(concat(_0, _1)) AS label").distinct().collect()
        return Vocabulary.of([row["label"] for row in occurring] or [0])
    first_row = frame.select("_2").first()
    if first_row is None:
        return Vocabulary((0,))
    scores = first_row["_2"]
    # An array, or an ML vector's struct, of which only a sparse one states its size.
    count = len(scores) if isinstance(scores, list) else (scores["size"] or len(scores["values"]))
    return Vocabulary(tuple(range(count)))
