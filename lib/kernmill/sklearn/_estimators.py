"""The scikit-learn estimators."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.labels import Labels
from kernmill.learner.task import CLASSES, Task
from kernmill.serving import predict_matrix, with_interval
from kernmill.sklearn._arrays import (
    any_labels,
    as_blocks,
    checked_weights,
    number_labels,
    single_labels,
)
from kernmill.sklearn._classifier import Classifier
from kernmill.sklearn._keywords import AnyKeywords, RegressorKeywords, SmlKeywords, SvcKeywords
from kernmill.sklearn._parameters import parameters_of
from kernmill.sklearn._tables import TableEstimator
from kernmill.sml.update import updatable, update_sml
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets
from kernmill.targets.numbers import Numbers
from kernmill.workflows.estimator_options import (
    ANY_OPTIONS,
    REGRESSOR_OPTIONS,
    SML_OPTIONS,
    SVC_OPTIONS,
    documented,
    in_python_words,
)

_PUBLIC = "kernmill.sklearn"  # pickles record each class's module, so it must be one that stays


@documented(parameters_of(SVC_OPTIONS))
class KernelSVC(SvcKeywords, Classifier):
    """A kernel SVM for one label a row. It chooses C, gamma and the scaling, unless you give them.

    It is exact unless `method` says otherwise, or it would need more support vectors than its budget, which it says.
    For scikit-learn's own signature and attributes, use `SVC`.

    Attributes:
        classes_: The labels, in the order of the columns of scores and probabilities.
        params_: The parameters as they were resolved.
        details_: The number of support vectors, and how near the fit came to the optimum.
    """

    __module__ = _PUBLIC
    _options = SVC_OPTIONS

    @in_python_words()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X, with the labels in y. A row of weight 2 counts as two.

        Rows with one value in `groups` are never both fitted and measured.
        """
        return self._fit_matrix(X, y, sample_weight, groups, lambda own: (single_labels(own), CLASSES))


class _AnyLabels(Classifier):
    """y is one label a row, an indicator matrix, or a list of label sets."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _first_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any, groups: Any = None) -> Self:
        return self._fit_matrix(X, y, sample_weight, groups, lambda own: self._first_labels(own, classes))

    def _first_labels(self, y: Any, classes: Any) -> tuple[Labels, Task]:
        labels, are_sets, columns = any_labels(y)
        self._fitted_on_sets, self._y_columns = are_sets and not columns, list(getattr(y, "columns", ()))
        if columns and self._y_columns:
            self.label_names_ = np.array(self._y_columns, object)
        declared = (*(labels.names if columns else ()), *np.asarray(classes).tolist())
        return labels, Task(LabelSets if are_sets else Classes, declared)

    @in_python_words()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on the rows of X, with the labels in y. A row of weight 2 counts as two.

        Rows with one value in `groups` are never both fitted and measured.
        """
        return self._first_fit(X, y, (), sample_weight, groups)


@documented(parameters_of(ANY_OPTIONS))
class KernelClassifier(AnyKeywords, TableEstimator, _AnyLabels):
    """Any of Kernmill's methods; by default the one that does best on validation rows.

    X may be a pandas or Polars DataFrame of numbers, categories, dates, text and vectors, with gaps. y is one label a
    row, a matrix of 0 and 1, or a list of label sets. `predict_proba` is there whichever method is chosen.
    `validation_data` may also be a pair (X, y).

    Attributes:
        classes_: The labels, in the order of the columns of scores and probabilities.
        params_: The parameters as they were resolved. `params_["method"]` is the method.
        details_: Facts about the fit. `details_["choice"]` says why the method was chosen, and
            `details_["validation"]` how well it did on rows that were not fitted.
        columns_: The kind of each column of a DataFrame X.
        label_names_: The column names of a DataFrame y of 0 and 1, in the order of `classes_`.
    """

    __module__ = _PUBLIC
    _options = ANY_OPTIONS

    def _labels_of(self, y: Any) -> tuple[Labels, Task]:
        return self._first_labels(y, ())


@documented(parameters_of(SML_OPTIONS))
class SMLClassifier(SmlKeywords, _AnyLabels):
    """Classification by sums of similarities to the training rows, for label sets or for one label a row.

    y is one label a row, a matrix of 0 and 1, or a list of label sets. With method="sml", `kernel` may be a function
    from two matrices Z and X to their len(Z) × len(X) similarities.

    Attributes:
        classes_: The labels, in the order of the columns of predictions and scores.
        params_: The parameters as they were resolved.
        details_: Facts about the fit.
        label_names_: The column names of a DataFrame y of 0 and 1, in the order of `classes_`.
    """

    __module__ = _PUBLIC
    _options = SML_OPTIONS

    @in_python_words()
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, and any new labels in them. Whatever is tuned is tuned on the first call alone."""
        classes = () if classes is None else classes
        if not hasattr(self, "classes_"):
            return self._first_fit(X, y, classes, sample_weight)
        X = self._features(X, y)
        labels, are_sets, columns = any_labels(y, self._fitted_on_sets)
        if columns:
            labels = replace(labels, names=self._labels_of_columns(y, columns))
            if hasattr(self, "label_names_") and hasattr(y, "columns"):
                self.label_names_ = np.array(list(y.columns), object)
        if are_sets and self._model.target_type.one_label_a_row:
            raise InputError("y holds label sets, and the model was fitted on one label a row.")
        data = as_blocks(X, labels, checked_weights(sample_weight, X.shape[0]))
        declared = [*(labels.names if columns else ()), *np.asarray(classes).tolist()]
        with self._fitting():
            return self._adopt(update_sml(updatable(self._model), data, None, declared), y)

    def _labels_of_columns(self, y: Any, count: int) -> tuple[Any, ...]:
        """A later indicator matrix follows `classes_`, as predictions do. Labels 0, 1, ... may be continued."""
        known, names = self._model.vocabulary.labels, getattr(self, "_y_columns", [])
        if hasattr(y, "columns") and list(y.columns)[: len(names)] != names:
            raise InputError(f"y's columns must start with those of the first fit, in order: {names}.")
        if count == len(known):
            return known
        if known != tuple(range(len(known))):
            raise InputError(f"y has {count} columns, and the model {len(known)} labels. Pass label sets instead.")
        return tuple(range(count))


@documented(parameters_of(REGRESSOR_OPTIONS))
class KernelRegressor(RegressorKeywords, RegressorMixin, TableEstimator):
    """Predicts a number for each row, and an interval around it. By default it is `gp` for a table.

    X is as for `KernelClassifier`. A skewed y, such as prices or counts, needs no transformation.

    Attributes:
        params_: The parameters as they were resolved. `params_["method"]` is the method.
        details_: Facts about the fit. `details_["validation"]` says how well it did on rows that were not fitted.
        columns_: The kind of each column of a DataFrame X.
    """

    __module__ = _PUBLIC
    _options = REGRESSOR_OPTIONS

    def _labels_of(self, y: Any) -> tuple[Labels, Task]:
        return number_labels(y), Task(Numbers)

    def predict(self, X: Any) -> Array:
        """One number a row."""
        return self._predictions(X).chosen

    @in_python_words()
    def predict_interval(self, X: Any, share: float | None = None) -> Array:
        """rows × 2: bounds meant to hold this share of the true values. Unset: `prediction_interval`, else 0.9."""
        check_is_fitted(self)
        bounds = predict_matrix(with_interval(self._deciding_model(), share), self._features(X), self._threads).bounds
        assert bounds is not None
        return bounds
