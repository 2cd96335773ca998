"""A fitted SVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.data.scaling import Scaling
from kernmill.learner.model import Model, Scorer, StoredRows
from kernmill.learner.parts import (
    Contents,
    Part,
    Shard,
    kernel_as_json,
    kernel_from_json,
    scaling_as_part,
    scaling_from_part,
)
from kernmill.svm.calibration import Calibration, described
from kernmill.svm.examples import Examples
from kernmill.svm.rule import Rule
from kernmill.svm.voting import predictions_from
from kernmill.targets.classes import Classes


@dataclass
class SvmModel(Model):
    kind = "svm"
    target_type = Classes

    vocabulary: Vocabulary
    scaling: Scaling
    rule: Rule
    calibration: Calibration | None
    params: dict[str, Any]
    details: dict[str, Any]

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None

    @property
    def batch_rows(self) -> int:
        return self.rule.batch_rows

    def scorer(self) -> Scorer:
        return self._predict

    def _shards(self) -> LocalPartitions[Shard]:
        support = self.rule.support
        classes = Labels(tuple(range(support.class_count)), support.classes)
        shard = Shard(support.keys, support.X, classes, coefficients=self.rule.multipliers, origins=support.origins)
        return LocalPartitions([shard])

    def to_parts(self) -> dict[str, Part]:
        rule = self.rule
        settings = {"kernel": kernel_as_json(rule.kernel), "weight_vectors": rule.holds_vectors}
        rows = Part(self.kind, settings | described(self.calibration), {"bias": rule.bias}, self._shards())
        return {"scaling": scaling_as_part(self.scaling), "rows": rows}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        own, scaling = contents.parts["rows"], scaling_from_part(contents.parts["scaling"])
        (shard,) = own.shards.collect()
        assert shard.coefficients is not None
        support = Examples(shard.keys, shard.X, shard.labels.codes, len(contents.vocabulary), origins=shard.origins)
        kernel, holds_vectors = kernel_from_json(own.settings["kernel"]), own.settings.get("weight_vectors", False)
        rule = Rule(kernel, support, shard.coefficients, own.arrays["bias"], holds_vectors=holds_vectors)
        calibration = Calibration.from_json(own.settings)
        return cls(contents.vocabulary, scaling, rule, calibration, contents.params, contents.details)

    def stored_rows(self) -> StoredRows:
        shards = LocalPartitions[Shard]([]) if self.rule.holds_vectors else self._shards()
        return StoredRows(self.rule.kernel, self.scaling.apply, self.with_named_labels(shards))

    def _predict(self, X: Matrix) -> Predictions:
        return predictions_from(self.rule.pairs, self.rule.decisions(self.scaling.apply(X)), self.calibration)
