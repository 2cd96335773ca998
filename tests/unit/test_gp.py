"""`--method gp` as users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import label_ranking_average_precision_score, log_loss, roc_auc_score
from sklearn.tree import DecisionTreeRegressor

import kernmill
from kernmill.data.synthetic import checkerboard, sphere, waves
from kernmill.gp.shaping import tree_cuts
from kernmill.learner.task import Sizes, Task
from kernmill.sklearn import KernelClassifier
from kernmill.stages.additive import locate
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from mixed_tables import customers, payments, saved
from support import blocks_of, indicator, label_sets, read_jsonl, write_libsvm

IN_PARTS = {"centres": 40, "cell_size": 200}  # so that a small table takes the path of a large one
each_path = pytest.mark.parametrize("path", [{}, IN_PARTS], ids=["exact", "parts"])


def gp(**options):
    return KernelClassifier(method="gp", **options)


def test_idle_columns_do_not_hide_the_ones_that_matter():
    (X, y), (Z, truth) = checkerboard(1200, 3, idle_features=10), checkerboard(1000, 3, idle_features=10, seed=1)
    assert gp().fit(X, y).score(Z, truth) > 0.95


@each_path
def test_probabilities_are_near_the_true_ones(path):
    (X, y, _), (Z, _, f) = waves(3000, 3), waves(3000, 3, seed=1)
    assert np.abs(gp(**path).fit(X, y).predict_proba(Z)[:, 1] - 1 / (1 + np.exp(-f))).mean() < 0.04


def test_cells_find_detail_that_the_centres_miss_and_are_left_out_where_there_is_none():
    (X, y), (Z, truth) = checkerboard(6000, 10), checkerboard(2000, 10, seed=1)
    detailed = gp(**IN_PARTS).fit(X, y)
    assert detailed.details_["cells"] > 10 and detailed.score(Z, truth) > 0.93
    assert (
        gp(**IN_PARTS, validation_data=(Z, np.random.default_rng(0).permutation(truth))).fit(X, y).details_["cells"]
        == 0
    )


@pytest.mark.parametrize("classes", [2, 3])
@each_path
def test_one_seed_gives_one_model_on_any_partitioning(classes, path):
    task = Task(sizes=Sizes(measured_rows=600, cells_per_region=4))
    X = checkerboard(1500, 5)[0]
    X, y = X[np.arange(1800) % 1500], np.floor(5 * X[np.arange(1800) % 1500]).sum(axis=1).astype(int) % classes
    first, other = (fit_model(blocks_of(X, y, parts), Request(method="gp", **path), task) for parts in (1, 7))
    assert first.details == other.details and bool(first.details["cells"]) == bool(path)
    np.testing.assert_allclose(other.scorer()(X).probabilities, first.scorer()(X).probabilities, atol=2e-4)
    reseeded = fit_model(blocks_of(X, y), Request(method="gp", seed=1, **path), task)
    assert not np.allclose(reseeded.scorer()(X).scores, first.scorer()(X).scores, atol=1e-3)


@pytest.mark.parametrize(("rows", "least_auc"), [(10, 0.6), (50, 0.8), (200, 0.9)])
def test_tiny_tables(rows, least_auc):
    train, test = payments(rows, offset=0), payments(2000, 1, offset=0)
    chances = gp().fit(train[["a", "b", "c"]], train["label"]).predict_proba(test[["a", "b", "c"]])
    assert roc_auc_score(test["label"], chances[:, 1]) > least_auc
    assert log_loss(test["label"], chances) < np.log(2)


@each_path
def test_a_class_of_three_rows_beside_constant_columns(path):
    X, y = make_blobs([400, 400, 6], centers=[[0, 0], [3, 0], [0, 9]], random_state=0, shuffle=False)
    X = np.column_stack([np.ones(len(X)), X, np.zeros(len(X))])
    chances = gp(**path).fit(X[:-3], y[:-3]).predict_proba(X)[:, 2]
    assert chances[-3:].min() > max(0.2, chances[:800].max())


def test_copies_that_arise_by_chance_are_separate_observations():
    X = np.random.default_rng(0).integers(2, size=(4000, 2))
    assert gp().fit(X, X[:, 0] ^ X[:, 1]).predict_proba([[0, 0], [0, 1]])[:, 1] == pytest.approx([0, 1], abs=0.02)


@each_path
def test_nothing_but_constant_columns_gives_the_base_rate(path):
    model = gp(**path).fit(np.ones((200, 3)), np.arange(200) % 4 == 0)
    assert model.predict_proba([[1, 1, 1], [5, 0, 1]])[:, 1] == pytest.approx([0.25, 0.25], abs=0.03)


@each_path
def test_two_hundred_classes(path):
    X, y = make_blobs(3000, 8, centers=200, random_state=0)
    assert gp(**path).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.97


@each_path
def test_doubling_every_row_costs_nothing(path):
    (X, y, _), (Z, truth, _) = waves(1000, 5), waves(3000, 5, seed=1)
    once, twice = (gp(**path).fit(np.tile(X, (times, 1)), np.tile(y, times)).predict_proba(Z) for times in (1, 2))
    assert log_loss(truth, twice) < 1.03 * log_loss(truth, once)


def test_a_weight_of_two_is_a_copy_and_a_weight_of_none_is_no_row():
    X, y, _ = waves(400, 3)
    weights = np.arange(400) % 3
    copied = gp().fit(X.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(gp().fit(X, y, weights).predict_proba(X), copied.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("rows", [400, 2500])
def test_rows_whose_weights_have_decayed_to_almost_nothing_do_not_count(rows):
    (X, y), (Z, truth) = sphere(rows, 3), sphere(2000, 3, seed=1)
    is_old = np.arange(rows) % 3 == 0
    weights = np.where(is_old, 1e-60, 1)
    model = KernelClassifier(effort="quick").fit(X, np.where(is_old, y[::-1], y), sample_weight=weights)
    assert model.score(Z, truth) > KernelClassifier(effort="quick").fit(X[~is_old], y[~is_old]).score(Z, truth) - 0.02


def test_class_weights_move_the_decision_and_leave_the_probabilities():
    table = payments(1500)
    X, y = table[["a", "b", "c"]], table["label"]
    plain, weighted = gp().fit(X, y), gp(class_weight={"fraud": 9}).fit(X, y)
    chances = plain.predict_proba(X)
    np.testing.assert_allclose(weighted.predict_proba(X), chances, atol=1e-9)
    assert np.array_equal(weighted.predict(X) == "fraud", chances[:, 0] > 0.1)


@each_path
def test_label_sets(path):
    X, sets = label_sets(1600)
    model, truth = gp(**path).fit(X[:1000], sets[:1000]), indicator(sets[1000:], 4)
    assert np.mean(model.predict(X[1000:]) == truth) > 0.9
    assert label_ranking_average_precision_score(truth, model.predict_proba(X[1000:])) > 0.97


@each_path
def test_every_kind_of_column_is_used_and_the_model_is_stored_whole(tmp_path, path):
    def table(rows, seed):
        own = customers(rows, seed)
        vectors = np.random.default_rng(seed).normal(size=(rows, 40)) + 0.2 * (own[["label"]] == "leave").to_numpy()
        return own.drop(columns="label").assign(embedding=list(vectors)), own["label"]

    (X, y), (Z, truth) = table(2500, 0), table(600, 1)
    model = gp(**path).fit(X, y)
    chances = model.predict_proba(Z)
    assert roc_auc_score(truth, chances[:, 1]) > 0.96
    for name in ("spend", "plan", "joined", "remark", "embedding"):
        shuffled = Z.assign(**{name: Z[name].sample(frac=1, random_state=0).to_numpy()})
        assert log_loss(truth, model.predict_proba(shuffled)) > 1.03 * log_loss(truth, chances), name
    model.save(tmp_path / "m")
    for other in (kernmill.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other.predict_proba(Z), chances, atol=1e-9)


@pytest.mark.long
def test_a_category_of_many_values_has_an_effect_for_each():
    random = np.random.default_rng(0)
    shops, effects = random.integers(6000, size=70_000), 2 * random.normal(size=6000)
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "amount": random.normal(size=len(shops))})
    y = effects[shops] + random.logistic(size=len(shops)) > 0
    chances = gp(centres=50).fit(X[:60_000], y[:60_000]).predict_proba(X[60_000:])[:, 1]
    assert roc_auc_score(y[60_000:], chances) > roc_auc_score(y[60_000:], effects[shops[60_000:]]) - 0.05


def test_what_it_refuses(cli, tmp_path):
    X = np.eye(20, 10_001, 9981)
    train = ("train", write_libsvm(tmp_path / "d", X, np.arange(20) % 2), "--model", tmp_path / "m", "--method", "gp")
    cli(*train, check=False).refused("up to 10,000 features", "--method svm")
    cli(*train, "--gamma", 1, check=False).refused("--gamma does not apply")


@pytest.mark.parametrize("flags", ["", "--centres 40 --cell-size 200"])
def test_thresholds_reasons_neighbours_and_drift(cli, tmp_path, flags):
    train, test = saved(payments(3000), tmp_path / "a.csv"), saved(payments(6000, 1), tmp_path / "b.csv")
    model = ("--model", tmp_path / "m")
    options = ("--method", "gp", "--id-col", "id", "--target-label", "fraud", "--min-recall", 0.8, *flags.split())
    metrics = cli("train", train, *model, "--test", test, *options).report["metrics"]
    assert metrics["recall"] == pytest.approx(0.8, abs=0.07)
    outcome = cli("explain", train, *model, "--output", tmp_path / "why.jsonl", "--sample-rows", 100)
    assert list(outcome.report["importance"]) == ["a", "b", "c"]
    assert all(row["neighbours"][0]["id"].startswith("p0-") for row in read_jsonl(tmp_path / "why.jsonl"))
    moved = saved(payments(500, 2).assign(b=9.0), tmp_path / "c.csv")
    assert "drifted from the training data: 'b'" in cli("predict", moved, *model, "--output", tmp_path / "o.csv").err


def test_the_trees_cuts_are_scikit_learns():
    random = np.random.default_rng(0)
    X = random.integers(0, 200, (3000, 6)).astype(np.float32)
    truth = np.column_stack([X[:, 0] > 70, np.sin(X[:, 1] / 20) * X[:, 2] / 99]) + random.normal(size=(3000, 2))
    tree = DecisionTreeRegressor(max_leaf_nodes=32, min_samples_leaf=5).fit(X, truth).tree_
    expected = sorted((index, cut) for index, cut in zip(tree.feature, tree.threshold, strict=True) if index >= 0)
    found = sorted(tree_cuts(X.T.astype(float, order="C"), np.argsort(X.T).astype(np.int32, order="C"), truth))
    assert [index for index, _ in found] == [index for index, _ in expected]
    # scikit-learn cuts half way to the next value of the leaf, and few values are missing from a leaf.
    assert all(0 < above - cut < 5 for (_, above), (_, cut) in zip(found, expected, strict=True))


def test_knots_are_found_as_numpy_interpolates():
    knots = [np.array([0.0, 1]), np.array([-3, 0.5, 0.6, 2, 9]), np.arange(8.0)]
    values = np.vstack([np.random.default_rng(0).normal(2, 5, (200, 3)), [0, 0.5, 7], [1e300, -1e300, 3]])
    below, shares = locate(values, np.array([0, 2, 7, 15]), np.concatenate(knots))
    for place, (own, first) in enumerate(zip(knots, (0, 2, 7), strict=True)):
        expected = np.interp(values[:, place], own, np.arange(len(own)))
        np.testing.assert_allclose(below[:, place] - first + shares[:, place], expected, atol=1e-12)
    assert (below < [1, 6, 14]).all()
