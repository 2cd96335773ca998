"""A fitted kernel logistic regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.data.scaling import Scaling
from kernmill.learner.model import StoredRows
from kernmill.learner.parts import (
    Contents,
    Json,
    Part,
    Shard,
    scaling_as_part,
    scaling_from_part,
)
from kernmill.learner.terms import Constant, KernelSum, SumModel, Term
from kernmill.svm.calibration import Calibration
from kernmill.svm.examples import Examples
from kernmill.svm.model import SvmModel
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule
from kernmill.targets.base import Target


@dataclass
class LogisticModel(SumModel):
    """logit_k(z) = Σ_j coefficients[j, k]·k(z, centre_j) + intercepts[k]."""

    kind = "logistic"

    target_type: type[Target]
    vocabulary: Vocabulary
    scaling: Scaling
    terms: dict[str, Term]
    class_weights: Array  # as calibrated, with the slope, to take their effect out of the probabilities
    params: Json
    details: Json
    slope: float = 1.0

    @property
    def has_probabilities(self) -> bool:
        return True

    @property
    def kernel_sum(self) -> KernelSum:
        return cast(KernelSum, self.terms["rows"])

    @property
    def intercepts(self) -> Array:
        return cast(Constant, self.terms["constant"]).intercepts

    def prepare(self, X: Matrix) -> Matrix:
        return self.scaling.apply(X)

    def link(self, sums: Array) -> Predictions:
        return self.target.predictions(sums, self.class_weights, self.slope)

    def to_parts(self) -> dict[str, Part]:
        link = Part("link", {"slope": self.slope}, {"class_weights": self.class_weights})
        return {"scaling": scaling_as_part(self.scaling), **self.term_parts(), "link": link}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        link = contents.parts["link"]
        return cls(
            contents.target_type,
            contents.vocabulary,
            scaling_from_part(contents.parts["scaling"]),
            cls.terms_from(contents),
            link.arrays["class_weights"],
            contents.params,
            contents.details,
            link.settings["slope"],
        )

    def stored_rows(self) -> StoredRows:
        kernel = self.kernel_sum.kernel
        shards = LocalPartitions[Shard]([]) if kernel.is_linear else self.kernel_sum.to_part().shards
        return StoredRows(kernel, self.scaling.apply, self.with_named_labels(shards))

    def as_svm(self) -> SvmModel:
        """The same labels from pairs: the pair (a, b) decides by logit_b − logit_a, so the largest logit wins them all.

        A support vector counts only in its own class's pairs, so each centre stands once in every class.
        """
        if not self.target_type.one_label_a_row:
            raise InputError("LIBSVM's format holds one label a row, and this model predicts label sets.")
        own = self.kernel_sum
        classes, count = len(self.vocabulary), own.centres.shape[0]
        if classes == 2:
            members, owners, multipliers = np.arange(count), np.ones(count, np.int32), own.coefficients
            bias = self.intercepts
        else:
            members, owners = np.tile(np.arange(count), classes), np.repeat(np.arange(classes, dtype=np.int32), count)
            multipliers = np.repeat(own.coefficients.T.reshape(-1, 1), classes - 1, axis=1)
            bias = self.intercepts[pairs_of(classes).upper] - self.intercepts[pairs_of(classes).lower]
        support = Examples(np.arange(len(members)), own.centres[members], owners, classes)
        rule = Rule.of(own.kernel, support, multipliers, bias)
        calibration = Calibration([self.slope] * 2, (-np.log(self.class_weights)).tolist()) if classes == 2 else None
        return SvmModel(self.vocabulary, self.scaling, rule, calibration, self.params, {})
