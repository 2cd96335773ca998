"""From the decision values of every pair of classes to predictions."""

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.predictions import Predictions
from kernmill.svm.calibration import AWAITED, Calibration, evidence
from kernmill.svm.pairs import Pairs, tally, votes


def choose_classes(pairs: Pairs, decisions: Array) -> Array:
    """A tied vote goes to the smaller label, as in LIBSVM."""
    return (decisions[:, 0] >= 0).astype(np.int64) if len(pairs) == 1 else votes(pairs, decisions).argmax(axis=1)


def predictions_from(pairs: Pairs, decisions: Array, calibration: Calibration | None) -> Predictions:
    if len(pairs) == 1:
        scores = decisions[:, 0]
        chosen, ranking = choose_classes(pairs, decisions), np.stack([-scores, scores], axis=1)
    else:
        counts, confidence = tally(pairs, decisions)
        chosen = counts.argmax(axis=1)
        scores = ranking = counts + confidence / (3 * (np.abs(confidence) + 1))  # scikit-learn's "ovr" values
    if calibration is None:
        return Predictions(chosen, scores, ranking)
    own = evidence(pairs, decisions)
    if calibration == AWAITED:
        return Predictions(chosen, scores, ranking, evidence=own)
    return Predictions(chosen, scores, ranking, calibration.probabilities(own, chosen))
