import math
from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import laplacian_kernel

import reference
from kernmill.core.errors import InputError
from kernmill.data.predictions import Predictions
from kernmill.learner.task import CLASSES, LABEL_SETS
from kernmill.sml.fit import fit_sml
from kernmill.sml.options import SIZES, Sizes, SmlParams
from support import as_sets, blocks_of, indicator, kept_rows, label_sets


def fitted(X, sets, parts=3, sizes=SIZES, **options):
    return fit_sml(blocks_of(X, sets, parts), SmlParams(**{"method": "sml"} | options), LABEL_SETS, sizes)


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


def test_the_sums_of_many_labels_come_back_in_several_batches():
    X, sets = label_sets(100)
    model, data = fitted(X, sets, gamma=4, num_labels=20_000), blocks_of(X, sets)
    by_broadcasts, (in_tasks,) = list(model.score(data, 0)), model.score_in_tasks(data)
    for batches in ([scored for wave in by_broadcasts for scored in wave.collect()], in_tasks.collect()):
        assert len(batches) == 3 and np.concatenate([block.rows for block, _ in batches]).tolist() == list(range(100))
        scores = np.concatenate([predictions.scores for _, predictions in batches])
        np.testing.assert_allclose(scores[:, :4], model.scorer()(X).scores[:, :4], rtol=1e-4)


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


def test_the_majority_rule_equals_plain_loops_with_and_without_a_majority():
    (X, sets), Z = label_sets(80), label_sets(60, seed=1)[0]
    sums = [reference.sml_sums(z, X, sets, 4, gamma=3) for z in Z]
    assert {max(by_size.values()) > sum(by_size.values()) / 2 for _, by_size in sums} == {True, False}
    chosen = fitted(X, sets, gamma=3, label_set="majority").scorer()(Z).chosen
    assert as_sets(chosen) == [reference.set_by_majority(*own) for own in sums]


def test_the_threshold_rule_equals_plain_loops():
    (X, sets), Z = label_sets(80), label_sets(60, seed=1)[0]

    def shares(z, rows, own):
        scores, by_size = reference.sml_sums(z, rows, own, 4, gamma=3)
        return [score / sum(by_size.values()) for score in scores]

    left_out = [shares(X[i], np.delete(X, i, 0), sets[:i] + sets[i + 1 :]) for i in range(80)]
    line = LinearRegression().fit(left_out, list(map(reference.best_cut, left_out, sets)))
    expected = [
        {k for k, share in enumerate(own) if share > line.predict([own])[0]} for own in (shares(z, X, sets) for z in Z)
    ]
    model = fitted(X, sets, gamma=3, label_set="threshold")
    np.testing.assert_allclose(model.rule.threshold, [*line.coef_, line.intercept_], atol=1e-4)
    assert as_sets(model.scorer()(Z).chosen) == expected


@pytest.mark.parametrize("options", [{"label_set": "majority"}, {"label_set": "threshold"}, {"method": "sml-ridge"}])
def test_a_kernel_that_can_be_negative_refuses_what_needs_shares(options):
    with pytest.raises(InputError, match="shares"):
        fitted(*label_sets(20), kernel="linear", **options)


def test_one_label_a_row_is_the_special_case():
    X, Z = label_sets(60)[0], label_sets(30, seed=1)[0]
    y = X[:, :3].argmax(axis=1)
    expected = [np.argmax(reference.sml_sums(z, X, [{own} for own in y], 3, gamma=5)[0]) for z in Z]
    model = fit_sml(blocks_of(X, y, 2), SmlParams(method="sml", gamma=5), CLASSES)
    np.testing.assert_array_equal(model.scorer()(Z).chosen, expected)


def test_a_similarity_function_of_the_user():
    (X, sets), Z = label_sets(60), label_sets(10, seed=1)[0]
    scores = fitted(X, sets, kernel=laplacian_kernel, norm="none").scorer()(Z).scores
    np.testing.assert_allclose(scores, laplacian_kernel(Z, X) @ indicator(sets, 4))
    with pytest.raises(InputError, match="shape"):
        fitted(X, sets, kernel=lambda Z, X: np.ones(3)).scorer()(Z)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_one_centroid_a_set_is_its_normalised_mean_weighted_by_its_size(store):
    X, sets = label_sets(200)
    rows = kept_rows(fitted(store(X), sets, gamma=1, sketch="centroid", sketch_fraction=0))
    assert len(rows) == len(set(map(frozenset, sets)))
    for first, centroid, weight in zip(rows.rows, rows.X, rows.weights, strict=True):
        members = [reference.unit(x, "l2") for x, own in zip(X, sets, strict=True) if own == sets[first]]
        assert weight == len(members)
        np.testing.assert_allclose(centroid, reference.unit(np.mean(members, axis=0), "l2"), atol=1e-6)


@pytest.mark.parametrize("fraction", [0, 0.002, 0.1])
def test_a_set_with_most_rows_is_clustered_in_pieces_to_the_same_count(fraction):
    X, sets = label_sets(1000)
    sets[100:] = [{1, 2}] * 900
    small = Sizes(piece_rows=150, task_rows=300)
    models = [fitted(X, sets, parts, small, gamma=1, sketch="centroid", sketch_fraction=fraction) for parts in (1, 5)]
    whole, split = (kept_rows(model) for model in models)
    sizes = Counter(map(frozenset, sets)).values()
    assert len(whole) == sum(max(1, math.ceil(round(fraction * size, 9))) for size in sizes)
    assert whole.weights.sum() == 1000
    np.testing.assert_allclose(whole.X, split.X, atol=1e-6)


def test_a_uniform_sketch_keeps_its_share_from_all_over_the_data():
    X, sets = label_sets(1000)
    kept = [
        kept_rows(fitted(X, sets, parts, gamma=1, sketch="uniform", sketch_fraction=0.13, seed=seed)).rows
        for parts, seed in ((1, 0), (7, 0), (1, 1))
    ]
    assert len(kept[0]) == 130 and np.ptp(kept[0]) > 950 and kept[0].tolist() == kept[1].tolist() != kept[2].tolist()
