"""A fitted SVM."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.learner.model import Model, Parts, Scorer, Shard, StoredRows
from kernmill.svm.calibration import Calibration, described
from kernmill.svm.examples import Examples
from kernmill.svm.rule import Rule
from kernmill.svm.voting import predictions_from


@dataclass
class SvmModel(Model):
    vocabulary: Vocabulary
    scaling: Scaling
    rule: Rule
    calibration: Calibration | None
    params: dict[str, Any]
    details: dict[str, Any]
    multilabel: bool = field(default=False, init=False)

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None

    @property
    def batch_rows(self) -> int:
        return self.rule.batch_rows

    def scorer(self) -> Scorer:
        return self._predict

    def lend_calibration(self, refitted: Model) -> Model:
        assert isinstance(refitted, SvmModel)
        return replace(refitted, calibration=self.calibration)

    def to_parts(self) -> Parts:
        support = self.rule.support
        classes = Labels(tuple(range(support.class_count)), support.classes)
        shard = Shard(support.keys, support.X, classes, coefficients=self.rule.multipliers, origins=support.origins)
        return Parts(
            self.vocabulary,
            self.multilabel,
            self.rule.kernel,
            self.scaling,
            self.params,
            self.details,
            sections={"svm": described(self.calibration) | {"weight_vectors": self.rule.holds_vectors}},
            arrays={"bias": self.rule.bias},
            shards=LocalPartitions([shard]),
        )

    @staticmethod
    def from_parts(parts: Parts) -> SvmModel:
        (shard,) = parts.shards.collect()
        assert shard.coefficients is not None and isinstance(parts.kernel, Kernel)
        support = Examples(shard.keys, shard.X, shard.labels.codes, len(parts.vocabulary), origins=shard.origins)
        holds_vectors = parts.sections["svm"].get("weight_vectors", False)
        rule = Rule(parts.kernel, support, shard.coefficients, parts.arrays["bias"], holds_vectors=holds_vectors)
        calibration = Calibration.from_json(parts.sections["svm"])
        return SvmModel(parts.vocabulary, parts.scaling, rule, calibration, parts.params, parts.details)

    def stored_rows(self) -> StoredRows:
        rows = super().stored_rows()
        return replace(rows, shards=LocalPartitions([])) if self.rule.holds_vectors else rows

    def _predict(self, X: Matrix) -> Predictions:
        return predictions_from(self.rule.pairs, self.rule.decisions(self.scaling.apply(X)), self.calibration)

    def as_svm(self) -> SvmModel:
        return self
