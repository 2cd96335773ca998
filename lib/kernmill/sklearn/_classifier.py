"""What the scikit-learn classifiers share."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.data.labels import Label
from kernmill.kernels.names import KERNELS, kernel_class
from kernmill.learner.model import Model
from kernmill.serving import top_k_positions
from kernmill.sklearn._arrays import (
    any_labels,
    is_label_sets,
    single_labels,
)
from kernmill.sklearn._base import Estimator
from kernmill.sml.options import SML_METHODS
from kernmill.targets.classes import Classes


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
            return self._has_radial_kernel()
        is_fitted_with_them = hasattr(self, "_model") and self._model.has_probabilities
        return (
            bool(self.probability) or self.method in ("logistic", "gp") or is_fitted_with_them or self._will_have_them()
        )

    def _will_have_them(self) -> bool:
        try:
            return not hasattr(self, "_model") and self._request().params_for(Classes).as_reported()["probability"]
        except InputError:  # `fit` reports it
            return False

    def _has_radial_kernel(self) -> bool:
        return self.kernel in KERNELS and kernel_class(self.kernel).is_radial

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
