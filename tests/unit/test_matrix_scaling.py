import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from kernmill.gp.matrix_scaling import fit_matrix, scaled

CLASSES = 5


def drawn(rows, classes=CLASSES, seed=0):
    """True logits, and a class from them for each row."""
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(rows, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def blurred(logits):
    """Each class takes in some of its neighbour's logit."""
    return logits + 0.6 * np.roll(logits, 1, axis=1) + np.arange(logits.shape[1]) / 4


def loss_of(logits, codes):
    return log_loss(codes, softmax(logits, axis=1), labels=range(logits.shape[1]))


def fitted(logits, codes, weights=None):
    return fit_matrix(logits, np.eye(logits.shape[1])[codes], np.ones(len(codes)) if weights is None else weights)


def test_it_recovers_the_true_logits_from_blurred_ones():
    (logits, codes), (new_logits, new_codes) = drawn(8000), drawn(20_000, seed=1)
    matrix, _ = fitted(blurred(logits), codes)
    best = loss_of(new_logits, new_codes)
    assert loss_of(blurred(new_logits), new_codes) > 1.2 * best
    assert loss_of(scaled(blurred(new_logits), matrix), new_codes) == pytest.approx(best, rel=0.005)


def test_true_logits_of_few_rows_and_many_classes_are_not_made_worse():
    (new_logits, new_codes), on_new_rows, in_validation = drawn(5000, 30, seed=99), [], []
    for seed in range(20):
        logits, codes = drawn(1000, 30, seed)
        matrix, crossed = fitted(logits, codes)
        on_new_rows.append(loss_of(new_logits if matrix is None else scaled(new_logits, matrix), new_codes))
        in_validation.append(loss_of(crossed, codes) / loss_of(logits, codes))
    assert np.mean(on_new_rows) == pytest.approx(loss_of(new_logits, new_codes), rel=0.002)
    assert np.mean(in_validation) == pytest.approx(1, rel=0.002)


def test_rows_count_by_their_weights():
    (logits, codes), (new_logits, new_codes) = drawn(16_000), drawn(20_000, seed=1)
    is_spoiled = np.arange(len(codes)) >= 8000
    matrix, _ = fitted(blurred(logits), np.where(is_spoiled, 0, codes), np.where(is_spoiled, 1e-9, 1))
    best = loss_of(new_logits, new_codes)
    assert loss_of(scaled(blurred(new_logits), matrix), new_codes) == pytest.approx(best, rel=0.005)
