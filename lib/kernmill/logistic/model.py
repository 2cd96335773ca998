"""A fitted kernel logistic regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.origins import Origins
from kernmill.data.predictions import Predictions
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.kernels.expansion import KernelExpansion
from kernmill.learner.model import Json, Model, Parts, Scorer, Shard, StoredRows
from kernmill.logistic.loss import Link
from kernmill.svm.calibration import Calibration
from kernmill.svm.examples import Examples
from kernmill.svm.model import SvmModel
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule


@dataclass
class LogisticModel(Model):
    """logit_k(z) = Σ_j coefficients[j, k]·k(z, centre_j) + intercepts[k]."""

    vocabulary: Vocabulary
    multilabel: bool
    scaling: Scaling
    kernel: Kernel
    centres: Matrix
    coefficients: Array
    intercepts: Array
    class_weights: Array  # as calibrated, with the slope, to take their effect out of the probabilities
    params: Json
    details: Json
    centre_labels: Labels
    origins: Origins | None  # None for the linear kernel, whose centres are no rows
    slope: float = 1.0

    @property
    def has_probabilities(self) -> bool:
        return True

    @cached_property
    def _expansion(self) -> KernelExpansion:
        return KernelExpansion(self.kernel, self.centres, self.coefficients)

    def scorer(self) -> Scorer:
        return self._predict

    def _predict(self, X: Matrix) -> Predictions:
        logits = self._expansion(self.scaling.apply(X)) + self.intercepts
        return Link(len(self.vocabulary), self.multilabel).predictions(logits, self.class_weights, self.slope)

    def to_parts(self) -> Parts:
        count = self.centres.shape[0]
        shard = Shard(
            np.arange(count), self.centres, self.centre_labels, coefficients=self.coefficients, origins=self.origins
        )
        return Parts(
            self.vocabulary,
            self.multilabel,
            self.kernel,
            self.scaling,
            self.params,
            self.details,
            sections={"logistic": {"slope": self.slope}},
            arrays={"intercepts": self.intercepts, "class_weights": self.class_weights},
            shards=LocalPartitions([shard]),
        )

    @staticmethod
    def from_parts(parts: Parts) -> LogisticModel:
        (shard,) = parts.shards.collect()
        assert shard.coefficients is not None and isinstance(parts.kernel, Kernel)
        return LogisticModel(
            parts.vocabulary,
            parts.multilabel,
            parts.scaling,
            parts.kernel,
            shard.X,
            shard.coefficients,
            parts.arrays["intercepts"],
            parts.arrays["class_weights"],
            parts.params,
            parts.details,
            shard.labels,
            shard.origins,
            parts.sections.get("logistic", {}).get("slope", 1.0),
        )

    def lend_calibration(self, refitted: Model) -> Model:
        assert isinstance(refitted, LogisticModel)
        return replace(refitted, class_weights=self.class_weights, slope=self.slope)

    def stored_rows(self) -> StoredRows:
        rows = super().stored_rows()
        return replace(rows, shards=LocalPartitions([])) if self.kernel.is_linear else rows

    def as_svm(self) -> SvmModel:
        """The same labels from pairs: the pair (a, b) decides by logit_b − logit_a, so the largest logit wins them all.

        A support vector counts only in its own class's pairs, so each centre stands once in every class.
        """
        if self.multilabel:
            raise InputError("LIBSVM's format holds one label a row, and this model predicts label sets.")
        classes, count = len(self.vocabulary), self.centres.shape[0]
        if classes == 2:
            members, owners, multipliers = np.arange(count), np.ones(count, np.int32), self.coefficients
            bias = self.intercepts
        else:
            members, owners = np.tile(np.arange(count), classes), np.repeat(np.arange(classes, dtype=np.int32), count)
            multipliers = np.repeat(self.coefficients.T.reshape(-1, 1), classes - 1, axis=1)
            bias = self.intercepts[pairs_of(classes).upper] - self.intercepts[pairs_of(classes).lower]
        support = Examples(np.arange(len(members)), self.centres[members], owners, classes)
        rule = Rule.of(self.kernel, support, multipliers, bias)
        calibration = Calibration([self.slope] * 2, (-np.log(self.class_weights)).tolist()) if classes == 2 else None
        return SvmModel(self.vocabulary, self.scaling, rule, calibration, self.params, {})
