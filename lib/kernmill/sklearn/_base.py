"""What the scikit-learn estimators share. Their parameters come from the learners' declarations."""

from __future__ import annotations

import html
import numbers
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, recording_assumptions, without_warnings
from kernmill.core.options import SWITCH, THREADS, Kind, Option, Options, option, options_of
from kernmill.core.partitions import Partitions
from kernmill.core.progress import showing_progress
from kernmill.core.threads import use_threads
from kernmill.data.blocks import Block
from kernmill.data.encoding.drift import with_medians_in_gaps, with_summaries
from kernmill.data.labels import Label, Labels
from kernmill.data.matrix import Matrix, as_matrix
from kernmill.data.predictions import Predictions
from kernmill.data.schema import Schema
from kernmill.io.engine import Engine
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.io.readers.tables.frames import (
    column_names,
    is_frame,
    is_records,
    read_frame,
    table_features,
    vector_features,
    with_gaps_filled,
)
from kernmill.learner.model import Model
from kernmill.learner.task import Task
from kernmill.serving import Predictor, open_model, predict_matrix
from kernmill.sklearn._arrays import (
    any_labels,
    as_blocks,
    checked_weights,
    frame_if_it_has_gaps,
    group_hashes,
    number_labels,
    some_rows,
    with_groups,
    with_labels,
)
from kernmill.store.folder import save_model
from kernmill.store.pickling import packed_state, unpacked_state
from kernmill.targets.base import Target
from kernmill.workflows.estimator_options import EstimatorOptions, in_python_words
from kernmill.workflows.fit import Fitted, fit_rows
from kernmill.workflows.report import validation_in_words
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Source
from kernmill.workflows.screening import screened
from kernmill.workflows.starting import Earlier
from kernmill.workflows.train import read_validation


@dataclass(frozen=True)
class SklearnOptions(Options):
    random_state: Any = option(None, Kind(lambda value: value, "", ""), "An int or a RandomState. It overrides seed.")
    threads: int | None = option(None, THREADS, "-1 is all cores. Unset: those available, up to OMP_NUM_THREADS.")
    n_jobs: int | None = option(None, THREADS, "scikit-learn's name for threads.")
    verbose: bool = option(False, SWITCH, "Show the fit's progress, as the command does.")


def parameters_of(options: EstimatorOptions) -> list[Option]:
    return [*options.parameters, *options_of(SklearnOptions)]


_MATRIX_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_FITTED_ATTRIBUTES = ("classes_", "params_", "details_", "columns_", "target_label_", "label_names_")


def _finds_columns_by_name(X: Any, schema: Schema) -> bool:
    if not schema.takes_matrices:
        return True
    is_named = is_records(X) or (is_frame(X) and all(isinstance(name, str) for name in column_names(X)))
    return bool(schema.kinds) and is_named


class Estimator(BaseEstimator):
    _options: ClassVar[EstimatorOptions]
    _model: Model
    method: str
    threads: int | None
    n_jobs: int | None
    verbose: bool
    columns_: dict[str, str]
    _schema: Schema | None = None  # of a model that was loaded, or fitted on a table

    def __getstate__(self) -> dict[str, Any]:
        state = packed_state(super().__getstate__())
        state.pop("_some_rows", None)  # they are the user's own objects, which a later installation may not open
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        newer_parameters = {entry.name: entry.default for entry in parameters_of(self._options)}
        super().__setstate__(newer_parameters | unpacked_state(state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _repr_html_inner(self) -> str:
        """scikit-learn's diagram, and under it what was chosen and how well it validated."""
        details = getattr(self, "details_", {})
        sentences = filter(None, [details.get("choice"), validation_in_words(details)])
        return str(super()._repr_html_inner()) + "".join(f"<p>{html.escape(text)}</p>" for text in sentences)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = dict(super()._repr_mimebundle_(**options))
        return bundle | {"text/html": self._repr_html_inner()} if "text/html" in bundle else bundle

    @property
    def _threads(self) -> int | None:
        checked = SklearnOptions(threads=self.threads, n_jobs=self.n_jobs)
        return checked.threads or checked.n_jobs

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        with use_threads(self._threads), showing_progress(self.verbose):
            yield

    def _request(self) -> Request:
        values = self._options.stated(partial(getattr, self))
        if isinstance(self.random_state, numbers.Integral):
            values["seed"] = self.random_state
        elif self.random_state is not None:
            values["seed"] = check_random_state(self.random_state).randint(2**31 - 1)
        return Request(**values)

    def _labels_of(self, y: Any) -> tuple[Labels, Task]:
        raise NotImplementedError

    @in_python_words()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X, with the labels in y. A row of weight 2 counts as two.

        Rows with one value in `groups` are never both fitted and measured.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, classes: Sequence[Label] = ()) -> Self:
        """X is a matrix. `classes` are labels that y need not have."""
        request = self._start_fit(y)
        matrix = validate_data(self, X, **_MATRIX_CHECKS)
        (labels, task), rows = self._labels_of(y), matrix.shape[0]
        task = replace(task, is_table=not sparse.issparse(X), declared_labels=(*task.declared_labels, *classes))
        with self._fitting():
            blocks = as_blocks(matrix, labels, checked_weights(sample_weight, rows))
            data = Dataset(blocks, rows, Schema(features=0, index_base_assumed=True), task.target_type)
            fitted = self._fitted(data, request, task, sample_weight is not None, groups)
        self._adopt(fitted.model, y)
        self._schema = with_summaries(self._input_schema(), matrix)  # the features' usual values, for `explain`
        return self

    def _fitted(self, data: Dataset, request: Request, task: Task, has_weights: bool, groups: Any) -> Fitted:
        """The data's blocks have their labels and weights."""
        data = replace(
            data,
            blocks=with_groups(data.blocks, group_hashes(groups, data.rows)),
            target_type=task.target_type,
            has_weights=has_weights,
            has_groups=data.has_groups or groups is not None,
        )
        unnamed = None if hasattr(self, "feature_names_in_") else data.schema.columns  # none of which is an id
        reading = ReadOptions(**vars(self._column_options()), task=task.target_type.task, features_col=unnamed)
        data, earlier = screened(data, reading, request), Earlier.named_by(request, Engine())
        data = earlier.matched(data, may_reorder=False) if earlier else data  # an array may stand for the frame later
        self._schema = data.schema if data.schema.columns else None
        if (given := request.common.validation_data) is not None:
            task = replace(task, validation=self._validation_rows(given, task.target_type))
        return fit_rows(data, data.blocks, request, task, earlier)

    def _validation_rows(self, given: str | tuple[Any, Any], target_type: type[Target]) -> Partitions[Block]:
        if isinstance(given, str):
            source = Source(given, ReadOptions(**vars(self._column_options())))
            return read_validation(Engine(), source, self._input_schema(), target_type)
        if len(given) != 2:
            raise InputError("validation_data must be a path, or a pair (X, y).")
        X, y = given
        labels = any_labels(y, not target_type.one_label_a_row)[0] if target_type.has_names else number_labels(y)
        if self._schema and is_frame(X):
            return with_labels(read_frame(X, self._column_options(), self._schema), labels, None)
        return as_blocks(self._features(X), labels, None)

    def _column_options(self) -> ColumnOptions:
        return self._options.column_options(partial(getattr, self))

    def _input_schema(self) -> Schema:
        names = getattr(self, "feature_names_in_", None)
        columns = None if names is None else tuple(names)
        return self._schema or Schema(self.n_features_in_, columns=columns, index_base_assumed=True)

    def _start_fit(self, y: Any) -> Request:
        """Forgets the old model, which must not answer under the new columns if this fit fails."""
        request = self._request()
        for name in ("_model", "_schema", "_some_rows", "_importances", *_FITTED_ATTRIBUTES):
            self.__dict__.pop(name, None)
        self._require(y)
        return request

    def _require(self, y: Any) -> None:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _features(self, X: Any) -> Matrix:
        schema, kinds = self._schema, getattr(self, "columns_", {})
        is_array = not (is_frame(X) or is_records(X) or sparse.issparse(X))
        if is_array and schema and schema.kinds and "ignored" in kinds.values() and np.shape(X)[1:] == (len(kinds),):
            import pandas as pd

            X = pd.DataFrame(X, columns=list(kinds))  # it stands for the frame of the fit, with all its columns
        if schema and _finds_columns_by_name(X, schema):
            with use_threads(self._threads):
                return table_features(X, schema, self._column_options())
        if schema and len(schema.columns or ()) == 1 < schema.features and is_frame(X):
            return vector_features(X, schema)
        if not (schema and schema.kinds) and not self.__sklearn_tags__().input_tags.allow_nan:
            return as_matrix(validate_data(self, X, reset=False, **_MATRIX_CHECKS))
        matrix = as_matrix(validate_data(self, X, reset=False, ensure_all_finite="allow-nan", **_MATRIX_CHECKS))
        if schema and schema.kinds:
            return with_gaps_filled(matrix, schema, self._column_options())
        return as_matrix(check_array(with_medians_in_gaps(matrix, schema), accept_sparse="csr"))

    def _adopt(self, model: Model, y: Any = None) -> Self:
        self._model, self.params_, self.details_ = model, model.params, model.details
        return self

    @in_python_words()
    def _predictions(self, X: Any) -> Predictions:
        check_is_fitted(self)
        return predict_matrix(self._deciding_model(), self._features(X), self._threads)

    def _deciding_model(self) -> Model:
        """`threshold`, `at_least_one` and `prediction_interval` may be set after the fit."""
        return self._options.overridden(self._model, partial(getattr, self))

    @in_python_words()
    def explain(self, X: Any, top_k: int = 5) -> Any:
        """As `explain` of `kernmill.load`'s model: a DataFrame with each row's reasons and most similar rows."""
        check_is_fitted(self)
        return Predictor(self._deciding_model(), self._input_schema(), self._threads).explain(X, top_k)

    @in_python_words()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the model as a folder that every surface of Kernmill opens."""
        check_is_fitted(self)
        with use_threads(self._threads):
            save_model(Engine().locate(os.fspath(path)), self._deciding_model(), self._input_schema())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A fitted estimator from a model folder, whichever surface trained it."""
        model, schema = open_model(path)
        estimator = cls(**cls._options.of_model(model))
        if schema.exposure_col:
            estimator.exposure_col = schema.exposure_col
        estimator._schema, estimator.n_features_in_ = schema, len(schema.kinds) or schema.features
        if schema.columns and len(schema.columns) == estimator.n_features_in_:
            estimator.feature_names_in_ = np.array(schema.columns, object)
        return estimator._adopt(model)


_IMPORTANCE_ROWS = 200


class TableEstimator(Estimator):
    """Its X may also be a raw frame, or an array with gaps."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "refuse"
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, classes: Sequence[Label] = ()) -> Self:
        if is_frame(X):
            self._fit_frame(X, y, sample_weight, groups)
        elif replace(self._column_options(), keep_values=(), missing=None) != ColumnOptions():
            raise InputError("the parameters about columns need X to be a DataFrame. Pass one, or leave them unset.")
        elif (frame := frame_if_it_has_gaps(X)) is not None:  # a table's encoding fills them in
            self._fit_frame(frame, y, sample_weight, groups)
        else:
            super()._fit(X, y, sample_weight, groups, classes)
        self._some_rows = some_rows(X, _IMPORTANCE_ROWS)
        return self

    @property
    def feature_importances_(self) -> Array:
        """How far each input column moves the result, as shares that add up to 1. It is measured when first read."""
        check_is_fitted(self)
        if not hasattr(self, "_importances"):
            if not hasattr(self, "_some_rows"):
                raise AttributeError('a stored model has no feature_importances_. See explain(X).attrs["importance"].')
            with without_warnings():  # the fit has seen these rows
                by_name = self.explain(self._some_rows, top_k=1).attrs["importance"]
            names = map(str, getattr(self, "feature_names_in_", range(self.n_features_in_)))
            sizes = np.array([by_name.get(name, 0.0) for name in names])
            self._importances: Array = sizes / (sizes.sum() or 1)
        return self._importances

    def _fit_frame(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        if groups is not None and self.group_col:
            raise InputError("groups and group_col both give the groups. Keep one.")
        request = self._start_fit(y)
        validate_data(self, X, skip_check_array=True)  # it notes the columns' names and their number
        labels, task = self._labels_of(y)
        with self._fitting():
            with recording_assumptions() as assumptions:
                data = read_frame(X, self._column_options())
            blocks = with_labels(data, labels, checked_weights(sample_weight, data.rows))
            data = replace(data, blocks=blocks, assumptions=tuple(assumptions))
            fitted = self._fitted(data, request, task, sample_weight is not None, groups)
        kinds = {column.name: column.kind for column in data.columns}
        self._schema, self.columns_ = fitted.schema, kinds | dict.fromkeys(fitted.schema.ignored_columns, "ignored")
        return self._adopt(fitted.model, y)
