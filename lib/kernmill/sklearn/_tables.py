"""What the estimators that take raw frames share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, recording_assumptions, without_warnings
from kernmill.data.labels import Labels
from kernmill.io.readers.options import ColumnOptions
from kernmill.io.readers.tables.frames import is_frame, read_frame
from kernmill.learner.task import Task
from kernmill.sklearn._arrays import checked_weights, frame_if_it_has_gaps, some_rows, with_labels
from kernmill.sklearn._base import Estimator
from kernmill.workflows.estimator_options import in_python_words

_IMPORTANCE_ROWS = 200


class TableEstimator(Estimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "refuse"
        return tags

    def _labels_of(self, y: Any) -> tuple[Labels, Task]:
        raise NotImplementedError

    @in_python_words()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X, with the labels in y. A row of weight 2 counts as two.

        Rows with one value in `groups` are never both fitted and measured.
        """
        if is_frame(X):
            self._fit_frame(X, y, sample_weight, groups)
        elif replace(self._column_options(), keep_values=(), missing=None) != ColumnOptions():
            raise InputError("the parameters about columns need X to be a DataFrame. Pass one, or leave them unset.")
        elif (frame := frame_if_it_has_gaps(X)) is not None:  # a table's encoding fills them in
            self._fit_frame(frame, y, sample_weight, groups)
        else:
            self._fit_matrix(X, y, sample_weight, groups, self._labels_of)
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
        request = self._request()
        if groups is not None and self.group_col:
            raise InputError("groups and group_col both give the groups. Keep one.")
        self._start_fit(y)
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
