"""A fitted SVM."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernmill.core.labels import Vocabulary
from kernmill.core.matrix import Matrix
from kernmill.core.model import Model, Predictions, Scorer
from kernmill.core.scaling import Scaling
from kernmill.svm.calibration import probabilities
from kernmill.svm.rule import Rule, votes


@dataclass
class SvmModel(Model):
    vocabulary: Vocabulary
    scaling: Scaling
    rule: Rule
    slopes: list[float] | None  # of the calibration
    params: dict[str, Any]
    details: dict[str, Any]
    multilabel: bool = field(default=False, init=False)

    @property
    def has_probabilities(self) -> bool:
        return self.slopes is not None

    @property
    def batch_rows(self) -> int:
        return self.rule.batch_rows

    def scorer(self) -> Scorer:
        return self._predict

    def _predict(self, X: Matrix) -> Predictions:
        pairs, decisions = self.rule.pairs, self.rule.decisions(self.scaling.apply(X))
        if len(pairs) == 1:
            scores = decisions[:, 0]
            chosen, ranking = (scores >= 0).astype(np.int64), np.stack([-scores, scores], axis=1)
        else:
            tally = votes(pairs, decisions)
            confidence = (decisions[:, pairs.number] * pairs.sign).sum(axis=2)
            chosen = tally.argmax(axis=1)  # a tie goes to the smaller label, as in LIBSVM
            scores = ranking = tally + confidence / (3 * (np.abs(confidence) + 1))  # scikit-learn's "ovr" values
        calibrated = None if self.slopes is None else probabilities(self.slopes, pairs, decisions, chosen)
        return Predictions(chosen, scores, ranking, calibrated)
