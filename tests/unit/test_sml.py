import numpy as np
import pytest
from scipy import sparse

import reference
from kernmill.core.errors import InputError
from kernmill.core.model import Predictions
from kernmill.core.params import SmlParams
from kernmill.sml.fit import fit_sml
from support import as_sets, blocks_of, label_sets


def fitted(X, sets, parts=3, **options):
    return fit_sml(blocks_of(X, sets, parts), SmlParams(**{"method": "sml"} | options), multilabel=True)


@pytest.mark.parametrize("limit", [0, 2**30])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 4},
        {"gamma": 100},
        {"gamma": 3, "norm": "l1"},
        {"gamma": 2, "norm": "max"},
        {"gamma": 0.5, "norm": "none"},
        {"kernel": "linear"},
        {"kernel": "poly", "degree": 2, "coef0": 1},
    ],
)
def test_scores_and_sets_equal_plain_loops_by_both_routes(options, store, limit):
    (X, sets), (Z, unused) = label_sets(80), label_sets(25, features=7, seed=1)
    X[3] = 0
    waves = fitted(store(X), sets, **options).score(blocks_of(store(Z), unused, 2), limit)
    result = Predictions.concatenate([predictions for wave in waves for _, predictions in wave.collect()])
    named = {"name" if key == "kernel" else key: value for key, value in options.items()}
    expected = [reference.sml_sums(z, X, sets, 4, **named) for z in Z]
    slack = 1e-4 if "kernel" in options else 0
    np.testing.assert_allclose(result.scores, [scores for scores, _ in expected], rtol=2e-4, atol=slack)
    assert as_sets(result.chosen) == [reference.set_by_size(*sums) for sums in expected]


def test_ties_go_to_the_smaller_size_and_the_smaller_label():
    predictions = fitted(np.ones((2, 1)), [{2}, {0, 1}], 1, gamma=1).scorer()(np.ones((1, 1)))
    assert as_sets(predictions.chosen) == [{0}]


def test_gamma_is_the_best_by_leave_one_out_average_precision():
    X, sets = label_sets(60)

    def precision(gamma):
        rest = [(np.delete(X, i, 0), sets[:i] + sets[i + 1 :]) for i in range(60)]
        scores = [reference.sml_sums(X[i], *rest[i], 4, gamma=gamma)[0] for i in range(60)]
        return reference.ranking_metrics(scores, sets)["average_precision"]

    assert fitted(X, sets, gamma=[0.1, 4, 200]).params["gamma"] == max([0.1, 4, 200], key=precision)
    assert precision(fitted(X, sets).params["gamma"]) >= max(map(precision, [0.5, 2, 8, 32, 256]))


def test_declared_labels():
    X, sets = label_sets(40)
    assert fitted(X, sets, gamma=1, num_labels=6).scorer()(X).scores.shape == (40, 6)
    with pytest.raises(InputError, match="--num-labels 3"):
        fitted(X, sets, gamma=1, num_labels=3)
