"""The scikit-learn estimators that tune themselves, and what their classifiers share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.data.labels import Label, Labels
from kernmill.kernels.names import KERNELS, kernel_class
from kernmill.learner.model import Model
from kernmill.learner.task import CLASSES, Task
from kernmill.serving import predict_matrix, top_k_positions, with_interval
from kernmill.sklearn._arrays import (
    any_labels,
    as_blocks,
    checked_weights,
    is_label_sets,
    number_labels,
    single_labels,
)
from kernmill.sklearn._base import Estimator, TableEstimator, parameters_of
from kernmill.sklearn._keywords import AnyKeywords, RegressorKeywords, SmlKeywords, SvcKeywords
from kernmill.sml.fit import updatable, update_sml
from kernmill.sml.options import SML_METHODS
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


class Classifier(ClassifierMixin, Estimator):
    _fitted_on_sets = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "_model"):  # the first release's pickles lack it
            self.target_label_ = self._model.target_label

    def _adopt(self, model: Model, y: Any = None) -> Self:
        self.target_label_ = model.target_label
        if y is not None and (positive := model.vocabulary.positive) is not None and not np.isin(y, (-1, 1)).all():
            warn(
                f"predict gives 1 for {positive!r} and -1 for the rest. The estimator's own score allows for that; "
                "for any other scorer, such as scoring='accuracy', turn y into 1 and -1 first."
            )
        is_loaded_from_text = y is None and self._schema is not None and self._schema.dialect is not None
        self.classes_ = model.vocabulary.python_array(is_loaded_from_text)
        y_holds_labels = y is not None and model.target_type.one_label_a_row and model.vocabulary.positive is None
        dtype = np.asarray(y).dtype if y_holds_labels else None
        if dtype is not None and np.array_equal(self.classes_, self.classes_.astype(dtype)):
            self.classes_ = self.classes_.astype(dtype)
        return super()._adopt(model, y)

    @property
    def threshold_(self) -> float | dict[Label, float] | None:
        """The one that `predict` applies, or each label's; None under the method's own rule."""
        return self._deciding_model().threshold

    def _has_probabilities(self) -> bool:
        if self.method in SML_METHODS:
            return self.kernel in KERNELS and kernel_class(self.kernel).is_radial
        if self.probability or self.method in ("logistic", "gp"):
            return True
        if hasattr(self, "_model"):
            return self._model.has_probabilities
        try:
            return self._request().params_for(Classes).as_reported()["probability"]
        except InputError:  # `fit` reports it
            return False

    def predict(self, X: Any) -> Array:
        """One label a row; for label sets, a matrix of 0 and 1 whose columns follow `classes_`."""
        predictions = self._predictions(X)
        return self._model.target.predicted(predictions, self.classes_)

    def predict_top_k(self, X: Any, k: int) -> Array:
        """rows × k: each row's best labels, the best first."""
        predictions = self._predictions(X)
        return self.classes_[top_k_positions(predictions, k)]

    def decision_function(self, X: Any) -> Array:
        """For two classes one value a row, positive for the larger label; otherwise one column a label."""
        return self._predictions(X).scores

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """One column a label. With method="sml" these are shares of the total similarity, unless `probability`."""
        probabilities = self._predictions(X).probabilities
        if probabilities is None:
            raise InputError("this model was fitted without probabilities. Fit it again with probability=True.")
        return probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; for label sets, the share of rows whose whole set is right."""
        check_is_fitted(self)
        vocabulary = self._model.vocabulary
        if not self._model.target_type.one_label_a_row and is_label_sets(y, self._fitted_on_sets):
            truth, unknown = vocabulary.indicator(any_labels(y, True)[0])
            right = (truth.toarray() == self.predict(X)).all(axis=1) & (unknown == 0)
            return float(np.average(right, weights=sample_weight))
        if vocabulary.positive is not None:
            y = self.classes_[vocabulary.classes(single_labels(y))]
        return float(super().score(X, y, sample_weight))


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

    def _labels_of(self, y: Any) -> tuple[Labels, Task]:
        return single_labels(y), CLASSES


class _AnyLabels(Classifier):
    """y is one label a row, an indicator matrix, or a list of label sets."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _labels_of(self, y: Any) -> tuple[Labels, Task]:
        labels, are_sets, columns = any_labels(y)
        self._fitted_on_sets, self._y_columns = are_sets and not columns, list(getattr(y, "columns", ()))
        if columns and self._y_columns:
            self.label_names_ = np.array(self._y_columns, object)
        return labels, Task(LabelSets if are_sets else Classes, labels.names if columns else ())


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
        classes = [] if classes is None else np.asarray(classes).tolist()
        if not hasattr(self, "classes_"):
            return self._fit(X, y, sample_weight, None, classes)
        self._require(y)
        X = self._features(X)
        labels, are_sets, columns = any_labels(y, self._fitted_on_sets)
        if columns:
            labels = replace(labels, names=self._labels_of_columns(y, columns))
            if hasattr(self, "label_names_") and hasattr(y, "columns"):
                self.label_names_ = np.array(list(y.columns), object)
        if are_sets and self._model.target_type.one_label_a_row:
            raise InputError("y holds label sets, and the model was fitted on one label a row.")
        data = as_blocks(X, labels, checked_weights(sample_weight, X.shape[0]))
        declared = [*(labels.names if columns else ()), *classes]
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
