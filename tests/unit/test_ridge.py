from dataclasses import replace

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import label_ranking_average_precision_score, log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from kernmill.core.threads import use_threads
from kernmill.data.blocks import Block
from kernmill.learner.task import LABEL_SETS
from kernmill.sml import ridge
from kernmill.sml.fit import fit_sml
from kernmill.sml.options import SIZES, Sizes, SmlParams
from kernmill.sml.rows import BlockSums, all_weights
from support import blocks_of, indicator, label_sets, labels_of


def fitted(X, sets, parts=3, weights=None, task=LABEL_SETS, sizes=SIZES, **options):
    return fit_sml(blocks_of(X, sets, parts, weights), SmlParams(**options), task, sizes)


def kernel_ridge(X, Y, Z, gamma, penalty, weights=None):
    prior = np.average(Y, axis=0, weights=weights)
    return prior + KernelRidge(alpha=penalty, kernel="rbf", gamma=gamma).fit(X, Y - prior, weights).predict(Z)


def fitted_values(model, Z):
    rule = model.rule
    return rule.evidence([part.sums(rule.prepare(Z)) for part in rule.expansions(model.rows.collect())])[0]


def test_one_block_is_kernel_ridge():
    (X, sets), Z = label_sets(200), label_sets(30, seed=1)[0]
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    model = fitted(X, sets, weights=weights, scale="none")
    terms = model.rule.ridge
    expected = kernel_ridge(normalize(X), indicator(sets, 4), normalize(Z), terms.gamma, terms.penalty, weights)
    np.testing.assert_allclose(fitted_values(model, Z), expected, atol=2e-4)


@pytest.mark.parametrize("labels", [100, 5000])
def test_many_labels_give_kernel_ridge_in_the_room_of_the_rows(labels):
    random = np.random.default_rng(0)
    X, Z, weights = random.normal(size=(300, 6)), random.normal(size=(30, 6)), random.uniform(0.5, 2, 300)
    sets = [set(random.choice(labels, 3, replace=False).tolist()) for _ in X]
    model = fitted(X, sets, weights=weights, scale="none", gamma=4, num_labels=labels)
    terms, (part,) = model.rule.ridge, model.rows.collect()
    expected = kernel_ridge(normalize(X), indicator(sets, labels), normalize(Z), terms.gamma, terms.penalty, weights)
    np.testing.assert_allclose(fitted_values(model, Z), expected, atol=2e-4)
    assert part.coefficients.shape[1] <= min(labels, len(X))
    predicted = model.scorer()(Z).probabilities.sum(axis=1).mean()
    assert predicted == pytest.approx(3, rel=0.2)  # the calibration counts the labels that it left out

    assert isinstance(model.rule.expansions([part])[1], BlockSums) == (labels == 5000)
    table = all_weights([part], model.rule.vocabulary, model.rule.total_weight)  # as the ONNX export takes them
    from_table = rbf_kernel(normalize(Z), part.block.X, gamma=terms.gamma) @ table
    np.testing.assert_allclose(from_table + np.average(indicator(sets, labels), 0, weights), expected, atol=2e-4)


@pytest.mark.long
def test_blocks_of_full_size_give_the_mean_of_kernel_ridge_on_each():
    count, gamma, penalty = 11_999, 2.0, 0.9
    tuned = replace(LABEL_SETS, earlier_params={"ridge_gamma": gamma, "ridge_penalty": penalty})  # a search is slow
    (X, sets), Z = label_sets(count), label_sets(200, seed=1)[0]
    Y, weights = indicator(sets, 4), np.random.default_rng(0).lognormal(size=count)
    with use_threads(1):
        model = fitted(X, sets, parts=5, weights=weights, task=tuned, gamma=8)

    blocks = [part.block.rows for part in model.rows.collect()]
    assert sorted(map(len, blocks)) == [3999, 4000, 4000]
    assert sorted(np.concatenate(blocks)) == list(range(count))
    for rows in blocks:  # each draws on the whole file, so that sorted data does no harm
        assert np.bincount(rows * 4 // count, minlength=4).min() > 900

    members = []
    with use_threads(1):
        for rows in blocks:
            own_penalty = penalty * len(rows) / count
            members.append(kernel_ridge(normalize(X[rows]), Y[rows], normalize(Z), gamma, own_penalty, weights[rows]))
    expected = np.average(members, axis=0, weights=[weights[rows].sum() for rows in blocks])
    np.testing.assert_allclose(fitted_values(model, Z), expected, atol=5e-4)


def test_the_closed_form_equals_leaving_each_row_out():
    X, sets = label_sets(40)
    X, Y = normalize(X), indicator(sets, 4)
    solution = ridge._solve(Block(np.arange(40), X, labels_of(sets)), 1.5, 0.3)
    peer, centred = KernelRidge(alpha=0.3, kernel="rbf", gamma=1.5), Y - Y.mean(axis=0)
    left_out = np.array([peer.fit(np.delete(X, i, 0), np.delete(centred, i, 0)).predict(X[[i]])[0] for i in range(40)])
    np.testing.assert_allclose(solution.residuals(), centred - left_out, atol=1e-4)
    np.testing.assert_allclose(solution.left_out(np.arange(40)), left_out - peer.fit(X, centred).predict(X), atol=1e-4)


@pytest.mark.parametrize("block_rows", [4000, 200])
def test_probabilities_are_calibrated_and_rank_no_worse_than_plain_sml(block_rows):
    (X, sets), (Z, truth) = label_sets(600, features=20), label_sets(2000, features=20, seed=1)
    truth, predictions = indicator(truth, 4), fitted(X, sets, sizes=Sizes(block_rows)).scorer()(Z)
    chances, plain = predictions.probabilities, fitted(X, sets, method="sml").scorer()(Z)
    assert (predictions.chosen == (chances >= 0.5)).all() and log_loss(truth.ravel(), chances.ravel()) < 0.25
    assert abs(np.maximum(chances, 1 - chances).mean() - np.mean(predictions.chosen == truth)) < 0.02
    assert label_ranking_average_precision_score(truth, chances) > label_ranking_average_precision_score(
        truth, plain.scores
    )


def test_at_least_one():
    X, sets = label_sets(200)
    free, forced = (fitted(X, sets, gamma=4).overridden(at_least_one=on).predictor()(X) for on in (False, True))
    empty = ~free.chosen.any(axis=1)
    assert empty.any() and (forced.chosen[~empty] == free.chosen[~empty]).all()
    assert (forced.chosen[empty] == np.eye(4, dtype=bool)[free.scores[empty].argmax(axis=1)]).all()


def test_features_in_different_units_get_scaled():
    X, sets = label_sets(300)
    assert fitted(X * [1, 1e3, 1e-3, 1, 50, 1] + 100, sets).params["scale"] == "standard"


@pytest.mark.parametrize("method", ["sml", "sml-ridge"])
def test_any_number_of_threads_gives_the_same_scores(method):
    random, scores = np.random.default_rng(0), []
    X, sets = random.normal(size=(600, 5)), [(row % 3, 3 + row // 2) for row in range(600)]
    for threads in (1, 2, 16):
        with use_threads(threads):
            scores.append(fitted(X, sets, sizes=Sizes(block_rows=150), method=method).scorer()(X).scores)
    assert np.array_equal(scores[0], scores[1]) and np.array_equal(scores[0], scores[2])
