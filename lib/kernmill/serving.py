"""A model for scoring rows in this process."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, reworded
from kernmill.core.partitions import LocalPartitions
from kernmill.core.threads import use_threads
from kernmill.data.blocks import Block
from kernmill.data.encoding.surprises import HOW_TO_REFUSE_GAPS
from kernmill.data.labels import Label, Labels
from kernmill.data.matrix import Matrix, as_matrix, is_sparse
from kernmill.data.predictions import Predictions, best_labels
from kernmill.data.schema import Schema
from kernmill.io.engine import Engine
from kernmill.io.readers.options import ColumnOptions
from kernmill.io.readers.tables.frames import (
    is_frame,
    is_records,
    table_blocks,
    table_features,
    vector_features,
    with_gaps_filled,
)
from kernmill.learner.model import Model
from kernmill.methods import LEARNER_OPTIONS
from kernmill.store.folder import load_model
from kernmill.store.pickling import packed_state, unpacked_state
from kernmill.workflows.estimator_options import in_python_words

_NO_OPTIONS = ColumnOptions()
_USUAL_INTERVAL = 0.9


def open_model(path: str | os.PathLike[str]) -> tuple[Model, Schema]:
    engine = Engine()
    with use_threads(None):
        stored = load_model(engine.locate(os.fspath(path)), engine.tasks)
    return stored.model, stored.schema


def predict_matrix(model: Model, X: Matrix, threads: int | None) -> Predictions:
    with use_threads(threads):
        scorer = model.predictor()
        if not X.shape[0]:  # one row of zeros gives the results their shapes and types
            shape = (1, X.shape[1])
            zeros = as_matrix(sparse.csr_array(shape)) if is_sparse(X) else np.zeros(shape)
            return scorer(zeros).take(np.arange(0))
        return scorer(X)


def with_interval(model: Model, share: float | None) -> Model:
    if share is None and model.decision.interval:
        return model
    return model.overridden(prediction_interval=LEARNER_OPTIONS["prediction_interval"].read(share) or _USUAL_INTERVAL)


def top_k_positions(predictions: Predictions, k: int) -> Array:
    if predictions.spreads is not None:
        raise InputError("predict_top_k ranks labels, and this model predicts numbers. Use predict.")
    return best_labels(predictions.ranking, _count("k", k))


def _count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
    return int(value)


def _needs_reading(X: Any, schema: Schema) -> bool:
    """Whether X's columns are read one by one. A frame of numbers, for a model of plain numbers, is a matrix."""
    if not schema.takes_matrices:
        return True
    if not schema.kinds:
        return False
    if not is_frame(X):
        return is_records(X)
    if not hasattr(X, "iloc") or not set(schema.columns or ()) <= set(X.columns.tolist()):
        return True
    values = _selected(X, schema.columns or ()).to_numpy()
    return values.dtype.kind not in "fiub" or values.shape[1] != len(schema.kinds)


def _records_as_frame(X: Any, schema: Schema) -> Any:
    """For a model that stores no kinds of column."""
    import pandas as pd

    if not X and not isinstance(X, Mapping):
        return np.empty((0, schema.features))
    if not schema.columns:
        raise InputError("the model knows its features by position, not by name, so X must be an array, not dicts.")
    return pd.DataFrame([X] if isinstance(X, Mapping) else list(X))


def _placeholder(schema: Schema) -> Block:
    """One row of zeros and missing strings."""
    width = sum(column.slots for column in schema.kinds if not column.is_string) if schema.kinds else 1
    strings = tuple(pa.nulls(1, pa.string()) for column in schema.kinds if column.is_string)
    return Block(np.arange(1), np.zeros((1, width)), Labels.absent(1), strings=strings)


def _selected(frame: Any, columns: tuple[str, ...]) -> Any:
    """Selecting costs more than scoring a row, so a frame that has just these columns stays as it is."""
    return frame if tuple(frame.columns) == columns else frame[list(columns)]


def _without_options() -> AbstractContextManager[None]:
    """A Predictor has no parameters, so its warnings suggest none."""
    return reworded(lambda message: message.removesuffix(HOW_TO_REFUSE_GAPS))


class Predictor:
    """What `kernmill.load` returns.

    X is a pandas or Polars DataFrame, one row as a dict, or a list of dicts; its columns are found by name. For a model
    of plain numbers it may also be a 2-D array or a scipy sparse matrix, whose column 0 is the first feature, whatever
    the index base of the training file. Outputs have one entry a row, and none for an empty X. Those with one column a
    label follow `classes_`.
    """

    _threads: int | None = None  # an estimator's

    def __init__(self, model: Model, schema: Schema, threads: int | None = None) -> None:
        self._model, self._schema, self._threads = model, schema, threads
        self.classes_ = model.vocabulary.python_array(from_text=schema.dialect is not None)
        self.n_features_in_ = len(schema.kinds) or schema.features

    @property
    def target_label_(self) -> Label | None:
        """Of two classes, the one that the threshold and `explain` are about."""
        return self._model.target_label

    @property
    def threshold_(self) -> float | dict[Label, float] | None:
        """The threshold that `predict` applies, or each label's; None under the method's own rule."""
        return self._model.threshold

    def __getstate__(self) -> dict[str, Any]:
        return packed_state(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(unpacked_state(state))

    @classmethod
    def _open(cls, path: str) -> Predictor:
        return cls(*open_model(path))

    def predict(self, X: Any) -> Array:
        """One label or number a row; for label sets, a rows × labels matrix of 0 and 1."""
        return self._model.target.predicted(self._predictions(X), self.classes_)

    @in_python_words()
    def predict_interval(self, X: Any, share: float | None = None) -> Array:
        """For numbers, rows × 2: bounds meant to hold this share of the true values. Unset: as trained, else 0.9."""
        bounds = self._predictions(X, with_interval(self._model, share)).bounds
        assert bounds is not None
        return bounds

    def predict_top_k(self, X: Any, k: int) -> Array:
        """rows × k: each row's best labels, the best first. With fewer than k labels, it gives them all."""
        return self.classes_[top_k_positions(self._predictions(X), k)]

    def decision_function(self, X: Any) -> Array:
        """For two classes one value a row, positive for the larger label; otherwise rows × labels."""
        return self._predictions(X).scores

    def predict_proba(self, X: Any) -> Array:
        """rows × labels. Plain SML without `probability` gives shares of the similarity, uncalibrated."""
        if not self._model.target_type.has_names:
            raise InputError("this model predicts numbers, and so has no probabilities. See predict_interval.")
        probabilities = self._predictions(X).probabilities
        if probabilities is None:
            raise InputError("this model has no probabilities. Train it again with probability=True (--probability).")
        return probabilities

    def explain(self, X: Any, top_k: int = 5) -> Any:
        """A pandas DataFrame with each row's prediction, its `top_k` `reasons`, and as many `neighbours`.

        A row's `base`, the effects in its `reasons`, and its `rest` add up to the result that is explained.
        Its `attrs["importance"]` maps each input column to its mean absolute effect on these rows.
        """
        from kernmill.workflows.explaining import Explanation
        from kernmill.workflows.runtime import Runtime

        top_k = _count("top_k", top_k)
        blocks = self._blocks(X)
        rows = sum(map(len, blocks))
        # With no rows, a placeholder gives the result's columns their types.
        explained = LocalPartitions[Block](blocks if rows else [_placeholder(self._schema)])
        with use_threads(self._threads):
            explanation = Explanation.of(self._model, self._schema, explained, max(rows, 1))
            waves = explanation.tables(Runtime(broadcast_limit=sys.maxsize), top_k)
            table = pa.concat_tables(table for wave in waves for table in wave.stream())
        frame = table.slice(0, rows).drop_columns("row").to_pandas()
        frame.attrs["importance"] = explanation.importance if rows else {}
        return frame.set_axis(X.index) if hasattr(X, "iloc") else frame

    def _predictions(self, X: Any, model: Model | None = None) -> Predictions:
        with use_threads(self._threads):
            with _without_options():
                is_table = _needs_reading(X, self._schema)
                features = table_features(X, self._schema, _NO_OPTIONS) if is_table else self._matrix(X)
            return predict_matrix(model or self._model, features, self._threads)

    def _blocks(self, X: Any) -> list[Block]:
        """The rows as they were read, and not encoded."""
        with use_threads(self._threads), _without_options():
            if _needs_reading(X, self._schema):
                return table_blocks(X, self._schema, _NO_OPTIONS)
            matrix = self._matrix(X)
        return [Block(np.arange(matrix.shape[0]), matrix, Labels.absent(matrix.shape[0]))]

    def _matrix(self, X: Any) -> Matrix:
        if is_records(X):
            X = _records_as_frame(X, self._schema)
        columns = self._schema.columns
        if hasattr(X, "columns") and columns:
            if not len(X):
                return np.empty((0, self.n_features_in_))
            present = set(X.columns)
            if missing := [name for name in columns if name not in present]:
                raise InputError(f"X lacks the model's feature columns {missing}.")
            X = _selected(X, columns) if len(columns) == self.n_features_in_ else vector_features(X, self._schema)
        if hasattr(X, "columns"):
            X = X.to_numpy(np.float64, na_value=np.nan) if hasattr(X, "iloc") else X.to_numpy()
        X = X if sparse.issparse(X) else np.asarray(X)
        if X.ndim != 2:
            raise InputError(f"X must be 2-D, one row an example, but its shape is {X.shape}. Try X.reshape(1, -1).")
        X = with_gaps_filled(as_matrix(X), self._schema, _NO_OPTIONS)
        if not np.isfinite(X.data if is_sparse(X) else X).all():
            raise InputError("X contains NaN or infinity. Replace them with numbers.")
        # Only the sparse rows of a libsvm file have no stated width.
        if (columns or not is_sparse(X)) and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} columns, and the model {self.n_features_in_} features. Build X as for training."
            )
        return X
