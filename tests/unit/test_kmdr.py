import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from kernmill.core.threads import use_threads
from kernmill.data.synthetic import sphere
from kernmill.learner.problem import Problem
from kernmill.learner.sampling import quotas
from kernmill.learner.task import CLASSES
from kernmill.svm.fit import SvmTrainer
from kernmill.svm.options import SvmParams
from support import blocks_of

METHODS = [
    {"method": "kmdr"},
    {"method": "ss-kmdr", "smart_size": 800},
    {"method": "ss-kmdr", "smart_size": 400, "smart_samples": 3},
    {"method": "ss-kmdr", "smart_size": 800, "smart_samples": 2, "candidates": "pooled"},
]


def subsamples(X, y, size, count, parts=1):
    training = Problem.of(blocks_of(X, y, parts), SvmParams(), CLASSES).training
    return training.on_samples(size, [training.draw(size, 0, "subsample", n) for n in range(count)], lambda rows: rows)


def scorer(X, y, parts=1, **options):
    params = SvmParams(**{"C": 1, "gamma": 1, "sample_size": 200, "samples": 8} | options)
    return SvmTrainer(blocks_of(X, y, parts), params, CLASSES).finish().scorer()


@pytest.mark.parametrize(("scale_C", "C"), [("none", 1), ("sqrt", 3), ("linear", 9)])
def test_the_mean_rule_is_the_mean_of_its_members_decision_values(scale_C, C):
    (X, y), Z = sphere(1800, 3), sphere(100, 3, seed=1)[0]
    members = [
        SVC(C=C, gamma=1, tol=1e-6).fit(X[rows.rows], y[rows.rows], sample_weight=rows.weights).decision_function(Z)
        for rows in subsamples(X, y, 200, 8)
    ]
    scores = scorer(X, y, 3, method="kmdr", scale_C=scale_C, tol=1e-5)(Z).scores
    np.testing.assert_allclose(scores, np.mean(members, axis=0), atol=2e-4)


def test_subsamples_are_distinct_rows_of_the_whole_set_however_it_is_split():
    X, y = sphere(1000, 2)
    whole, split = subsamples(X, y, 100, 5), subsamples(X, y, 100, 5, parts=7)
    assert [rows.rows.tolist() for rows in whole] == [rows.rows.tolist() for rows in split]
    assert len({tuple(rows.rows) for rows in whole}) == 5
    for rows in split:
        assert len(set(rows.rows)) == 100 and np.ptp(rows.rows) > 800
        np.testing.assert_array_equal(rows.X, X[rows.rows])


def test_a_rare_class_is_drawn_more_but_weighs_the_same():
    y = np.where(np.arange(20_000) % 500 == 0, 1, -1)
    for rows in subsamples(np.ones((len(y), 1)), y, 500, 3):
        positive = rows.labels.codes == 1
        assert positive.sum() == 25 and rows.weights[positive].sum() / rows.weights.sum() == pytest.approx(0.002)


def test_quotas_fill_the_sample_and_miss_no_class():
    random = np.random.default_rng(0)
    for _ in range(300):
        counts = (10 ** random.uniform(0, 4, random.integers(2, 9))).astype(int)
        size = random.integers(30, 500)
        drawn = quotas(counts, size)
        assert (drawn >= 1).all() and (drawn <= counts).all() and abs(drawn.sum() - min(size, counts.sum())) <= 2


@pytest.mark.parametrize("options", METHODS)
def test_a_label_sorted_file_trains_as_well_as_svc(options):
    (X, y), (Z, truth) = sphere(6000, 3), sphere(3000, 3, seed=1)
    order = np.argsort(y)
    accuracy = np.mean(2 * scorer(X[order], y[order], 6, **options)(Z).chosen - 1 == truth)
    assert accuracy > SVC(C=1, gamma=1).fit(X, y).score(Z, truth) - 0.015


@pytest.mark.parametrize("options", METHODS)
def test_two_positives_in_a_thousand_are_found(options):
    random = np.random.default_rng(0)
    y = (np.arange(30_000) % 500 == 0).astype(int)
    X, Z = random.normal(size=(2, len(y), 4)) + 3.0 * y[:, None]
    predictions = scorer(X, y, 3, **options | {"C": 10, "gamma": 0.1, "sample_size": 500})(Z)
    assert roc_auc_score(y, predictions.scores) > 0.99
    assert predictions.chosen[y == 1].mean() > 0.75 and predictions.chosen[y == 0].mean() < 0.002


def test_smart_sampling_comes_closer_to_the_exact_svm_than_the_mean_rule():
    (X, y), Z = sphere(6000, 6), sphere(2000, 6, seed=1)[0]
    exact = SVC(C=1, gamma=1).fit(X, y).decision_function(Z)

    def distance(**options):
        return np.abs(scorer(X, y, **options)(Z).scores - exact).mean()

    for candidates in ("margin", "pooled"):
        assert distance(method="ss-kmdr", smart_size=2000, candidates=candidates) < distance(method="kmdr") / 2


@pytest.mark.parametrize("options", METHODS)
def test_any_number_of_threads_gives_the_same_rule(options):
    (X, y), scores = sphere(3000, 3), []
    for threads in (1, 2, 16):
        with use_threads(threads):
            scores.append(scorer(X, y, 3, **options)(X).scores)
    assert np.array_equal(scores[0], scores[1]) and np.array_equal(scores[0], scores[2])
