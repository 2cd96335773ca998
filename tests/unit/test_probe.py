from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

import kernmill
from kernmill.core.errors import InputError
from kernmill.data.blocks import BLOCK_BYTES
from kernmill.data.predictions import Predictions
from kernmill.learner.task import LABEL_SETS
from kernmill.sklearn import SMLClassifier
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from support import blocks_of, indicator, label_sets, write_libsvm


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("limit", [0, 1 << 30])
def test_the_sums_are_those_over_the_nearest_cells(store, limit):
    (X, sets), (Z, _) = label_sets(3000), label_sets(200, seed=1)
    model = fit_model(blocks_of(store(X), sets, 4), Request(method="sml", gamma=3, probe=3), LABEL_SETS)
    model = replace(model, nbytes=5 * BLOCK_BYTES)  # so that a large model's cells lie in several blocks
    waves = model.score(blocks_of(store(Z), [0] * 200, 2), limit)
    scores = Predictions.concatenate([own for wave in waves for _, own in wave.collect()]).scores
    X, Z, centres = normalize(X), normalize(Z), model.probe.index.centres
    cell_of_row, visited = cdist(X, centres).argmin(axis=1), np.argsort(cdist(Z, centres), axis=1)[:, :3]
    counts = (visited[:, :, None] == cell_of_row).any(axis=1)
    assert counts.mean() < 0.4
    np.testing.assert_allclose(scores, np.exp(-3 * cdist(Z, X, "sqeuclidean")) * counts @ indicator(sets, 4), rtol=1e-3)


def test_probing_every_cell_is_the_full_sum_however_small_it_is():
    (X, sets), (Z, _) = label_sets(1500), label_sets(100, seed=1)
    full, probed = (SMLClassifier(method="sml", gamma=5000, probe=probe).fit(X, sets) for probe in (None, 100))
    assert full.decision_function(Z).max(axis=1).min() == 0  # so only the ranking is left
    np.testing.assert_array_equal(probed.predict(Z), full.predict(Z))


def test_a_stored_model_keeps_its_cells_through_an_update(cli, tmp_path):
    X, sets = label_sets(2000)
    old, new = (
        write_libsvm(tmp_path / "old", X[:1500], sets[:1500]),
        write_libsvm(tmp_path / "new", X[1500:], sets[1500:]),
    )
    cli("train", old, "--model", tmp_path / "m", "--method", "sml", "--gamma", 3000, "--probe", 1)
    assert (kernmill.load(tmp_path / "m").predict(X[1500:]) != indicator(sets[1500:], 4)).any()
    assert cli("update", new, "--model", tmp_path / "m").report["params"]["probe"] == 1
    np.testing.assert_array_equal(kernmill.load(tmp_path / "m").predict(X[1500:]), indicator(sets[1500:], 4))


def test_a_kernel_that_does_not_fade_is_refused():
    with pytest.raises(InputError, match='kernel="rbf"'):
        SMLClassifier(method="sml", kernel="linear", probe=2).fit(*label_sets(20))
