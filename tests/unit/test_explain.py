"""Importance, reasons and neighbours, on data whose causes are planted."""

import itertools
import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

import kernmill
from kernmill.sklearn import KernelClassifier, KernelRegressor, KernelSVC
from mixed_tables import customers, saved
from support import ROOT, label_sets, read_jsonl, write_libsvm

pytestmark = pytest.mark.filterwarnings("ignore:missing values were filled in", "ignore:the model holds no summary")
COLUMNS = list("abcdef")
METHODS = {
    "svm": "--C 3",
    "kmdr": "--C 3 --samples 5",
    "ss-kmdr": "--C 3 --samples 5",
    "cells": "--C 3 --cell-size 100",
    "logistic": "--C 30 --centres 200",
    "sml": "--norm none",
    "sml-ridge": "",
}


def planted(rows, seed):
    """Only b and e matter, and neither does alone."""
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 6)).round(4), columns=COLUMNS)
    labels = np.where(table["b"] * table["e"] > 0, "yes", "no")
    return table.assign(id=[f"r{seed}-{row}" for row in range(rows)], label=labels)


TRAIN, NEW = planted(900, 0), planted(60, 1)


def stored_ids(folder):
    return {name for file in folder.glob("data-*/rows-*") for name in pq.read_table(file)["id"].to_pylist()}


@pytest.fixture
def explained(cli, tmp_path):
    def run(data, *flags):
        report = cli("explain", data, "--model", tmp_path / "m", "--output", tmp_path / "e.jsonl", *flags).report
        return report, read_jsonl(tmp_path / "e.jsonl")

    return run


@pytest.mark.parametrize(
    ("method", "limit"), [(method, "256m") for method in METHODS] + [("cells", "0"), ("sml-ridge", "0")]
)
def test_planted_columns_come_first_and_neighbours_equal_brute_force(cli, explained, tmp_path, method, limit):
    flags = ("--method", method, "--gamma", 0.3, *METHODS[method].split(), "--id-col", "id", "--partitions", 3)
    cli("train", saved(TRAIN, tmp_path / "d.csv"), "--model", tmp_path / "m", *flags)
    report, rows = explained(saved(NEW, tmp_path / "n.csv"), "--top-k", 4, "--broadcast-limit", limit)
    assert list(report["importance"])[:2] in (["b", "e"], ["e", "b"]) and set(report["importance"]) == set(COLUMNS)
    is_clear = (NEW["b"] * NEW["e"]).abs() > 0.3  # near 0, either column would do as well at its usual values
    assert np.mean([rows[place]["reasons"][0]["column"] in "be" for place in np.flatnonzero(is_clear)]) > 0.8
    assert [row["id"] for row in rows] == NEW["id"].tolist()
    model = kernmill.load(tmp_path / "m")
    has_shares = method == "sml" or "probability" in rows[0]
    results = model.predict_proba(NEW)[:, 1] if has_shares else model.decision_function(NEW)
    np.testing.assert_allclose(list(map(total_of, rows)), results, atol=1e-5)
    assert np.ptp([row["base"] for row in rows]) < 1e-5

    stored = TRAIN[TRAIN["id"].isin(stored_ids(tmp_path / "m"))]
    prepare = normalize if method == "sml-ridge" else np.asarray
    similarities = np.exp(-0.3 * cdist(prepare(NEW[COLUMNS]), prepare(stored[COLUMNS]), "sqeuclidean"))
    for row, own in zip(rows, similarities, strict=True):
        nearest, found = np.argsort(-own)[:4], pd.DataFrame(row["neighbours"])
        expected = stored.iloc[nearest].reset_index(names="row")
        assert found[["id", "row", "label"]].values.tolist() == expected[["id", "row", "label"]].values.tolist()
        np.testing.assert_allclose(found["similarity"], own[nearest], rtol=1e-4)


def total_of(row):
    return row["base"] + sum(reason["effect"] for reason in row["reasons"]) + row["rest"]


def exact_shapley(result_of, rows, background):
    """From its definition: the mean gain over every order of the columns."""
    worth = {}
    for size in range(rows.shape[1] + 1):
        for known in itertools.combinations(range(rows.shape[1]), size):
            mixed = np.where(np.isin(np.arange(rows.shape[1]), known), rows[:, None], background)
            worth[frozenset(known)] = result_of(mixed.reshape(-1, rows.shape[1])).reshape(len(rows), -1).mean(axis=1)
    orders, values = list(itertools.permutations(range(rows.shape[1]))), np.zeros(rows.shape)
    for order in orders:
        for turn, column in enumerate(order):
            values[:, column] += worth[frozenset(order[: turn + 1])] - worth[frozenset(order[:turn])]
    return values / len(orders)


def test_effects_come_near_exact_shapley_values():
    X = np.random.default_rng(0).normal(size=(1200, 6))
    X[:, 5] = X[:, 5] > 0.5
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] * (1 + X[:, 5]) + 0.3 * X[:, 4] ** 2
    model = KernelRegressor(effort="quick", centres=200).fit(X, y)
    exact, effects = exact_shapley(model.predict, X[:20], X[-600:]), np.zeros((20, 6))
    for row, reasons in enumerate(model.explain(X[:20], top_k=6)["reasons"]):
        effects[row, [int(own["column"]) for own in reasons]] = [own["effect"] for own in reasons]
    assert np.linalg.norm(effects - exact) < 0.15 * np.linalg.norm(exact)


@pytest.mark.parametrize("top_k", [1, 1000])
def test_words_and_columns_add_up_from_one_base(top_k):
    table = customers(600)
    X, y = table.drop(columns="label"), table["label"]
    model = KernelClassifier(effort="quick").fit(X, y)
    rows = X[:30].assign(remark=[None, "", " ".join(f"w{number} awful" for number in range(150)), *X["remark"][3:30]])
    found = model.explain(rows, top_k=top_k)
    np.testing.assert_allclose(found.apply(total_of, axis=1), model.predict_proba(rows)[:, 1], atol=1e-6)
    assert np.ptp(found["base"]) < 1e-6 and (found["rest"].abs().max() < 1e-6) == (top_k == 1000)
    alone = model.explain(rows[7:8], top_k=top_k)["reasons"][7]
    assert [own["effect"] for own in alone] == pytest.approx([own["effect"] for own in found["reasons"][7]], abs=1e-5)


def test_a_linear_model_of_wide_rows_has_its_own_terms_as_effects():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 1100)) * (random.random((200, 1100)) < np.linspace(0, 0.3, 200)[:, None])
    model = KernelSVC(kernel="linear", C=1, scale="none").fit(sparse.csr_array(X), X[:, :50].sum(axis=1) > 0)
    bias = model.decision_function(np.zeros((1, 1100)))[0]
    weights, rows = model.decision_function(np.eye(1100)) - bias, X[::33]
    found = model.explain(sparse.csr_array(rows), top_k=500)
    np.testing.assert_allclose(found["base"], bias, atol=1e-5)
    for row, (_, own) in zip(rows, found.iterrows(), strict=True):
        columns = [int(reason["column"]) for reason in own["reasons"]]
        assert (
            set(columns) <= set(np.argsort(-np.abs(row))[:200])
            and len(columns) > 0.9 * min(np.count_nonzero(row), 200) - 1
        )
        np.testing.assert_allclose([reason["effect"] for reason in own["reasons"]], (weights * row)[columns], atol=1e-5)
        assert own["rest"] == pytest.approx(np.delete(weights * row, columns).sum(), abs=1e-4)


def test_a_raw_table_is_explained_by_its_columns_and_words(cli, explained, tmp_path):
    flags = ("--method", "logistic", "--C", 10, "--gamma", 0.02, "--centres", 200, "--target-label", "leave")
    cli("train", saved(customers(900), tmp_path / "d.csv"), "--model", tmp_path / "m", *flags)
    new = customers(40, seed=1)
    report, rows = explained(saved(new, tmp_path / "n.csv"), "--top-k", 20)
    assert list(report["importance"])[-1] == "visits" and len(report["importance"]) == 6
    model = kernmill.load(tmp_path / "m")
    for row, source in zip(rows, new.itertuples(), strict=True):
        word = next(reason for reason in row["reasons"] if reason["value"] in ("awful", "great"))
        assert word["column"] == "remark" and (word["effect"] > 0) == (word["value"] == "awful")
        assert total_of(row) == pytest.approx(row["probability"], abs=1e-6)
        values = {reason["column"]: reason["value"] for reason in row["reasons"]}
        assert values["joined"] == str(source.joined.date()) and values["plan"] in ("basic", "plus", "café", None)
    in_python = model.explain(new.set_axis(new.index + 100), top_k=20)
    assert in_python.index[0] == 100
    assert [own["value"] for own in in_python["reasons"][100]] == [own["value"] for own in rows[0]["reasons"]]


def test_wide_sparse_features_go_by_their_indices(cli, explained, tmp_path):
    random = np.random.default_rng(0)
    X = (random.random((500, 1500)) < 0.004).astype(float)
    X[:, 1200] = y = random.integers(2, size=500)
    data = write_libsvm(tmp_path / "d", X, y)
    cli("train", data, "--model", tmp_path / "m", "--C", 10, "--gamma", 0.02)
    report, rows = explained(data, "--sample-rows", 100)
    assert next(iter(report["importance"])) == "1201" and 70 < len(rows) == report["explained_rows"] < 130
    assert all(row["reasons"][0]["column"] == "1201" for row in rows if y[row["row"]])
    fitted = KernelSVC(C=10, gamma=0.02).fit(sparse.csr_array(X), y)
    assert next(iter(fitted.explain(sparse.csr_array(X[:9])).attrs["importance"])) == "1200"


def test_label_sets_keep_their_ids_through_an_update(cli, tmp_path):
    X, sets = label_sets(200)
    table = pd.DataFrame(X, columns=COLUMNS).assign(id=np.arange(200) + 1000, label=list(map(sorted, sets)))
    cli("train", saved(table[:150], tmp_path / "d.parquet"), "--model", tmp_path / "m", "--gamma", 3, "--id-col", "id")
    assert not cli("update", saved(table[150:], tmp_path / "u.parquet"), "--model", tmp_path / "m").report["warnings"]
    cli("explain", saved(table, tmp_path / "n.parquet"), "--model", tmp_path / "m", "--output", tmp_path / "e.csv")
    nearest = [json.loads(text)[0] for text in pd.read_csv(tmp_path / "e.csv")["neighbours"]]
    assert [(own["id"], own["label"]) for own in nearest] == list(
        zip(table["id"].astype(str), table["label"], strict=True)
    )


def test_a_bad_row_keeps_its_place(cli, explained, tmp_path):
    cli("train", saved(TRAIN, tmp_path / "d.csv"), "--model", tmp_path / "m", "--C", 1, "--gamma", 1, "--id-col", "id")
    broken = NEW.astype({"a": str})
    broken.loc[3, "a"] = "oops"
    report, rows = explained(saved(broken, tmp_path / "n.csv"), "--max-bad-rows", 1)
    assert [row["reasons"] is None for row in rows] == [place == 3 for place in range(60)]
    assert report["explained_rows"] == 59


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/fixtures").glob("format-[12]/*/")), ids=lambda path: path.name)
def test_every_stored_model_can_be_explained(folder):
    model = kernmill.load(folder)
    X = np.random.default_rng(0).normal(size=(25, model.n_features_in_))
    table = model.explain(X, top_k=2)
    np.testing.assert_allclose(np.stack(table[table.columns[1]]), model.decision_function(X), atol=1e-6)
    assert table["reasons"].map(len).max() == 2


def test_rare_categories_count_among_the_usual_values():
    """Only shop 0 is common, and it is one of the few with fraud."""
    shops = np.append(np.arange(1000) % 100, [0] * 30)
    X, y = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]}), shops % 13 == 0
    model = KernelClassifier(method="logistic", kernel="linear", C=10).fit(X, y)
    fraud, honest = (reasons[0]["effect"] for reasons in model.explain(X[:2])["reasons"])
    assert fraud > 0.7 and -0.3 < honest < 0


def test_flagged_rows_of_an_array_are_measured_against_the_training_rows():
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = KernelSVC(C=1, gamma=0.3).fit(X, X[:, 0] > 1)
    assert all(reasons[0]["effect"] > 0 for reasons in model.explain(X[X[:, 0] > 1.1])["reasons"])


def test_a_neighbours_row_counts_the_rows_that_were_left_out():
    X, weights = TRAIN[COLUMNS].to_numpy()[:200], np.arange(200) % 3
    model = KernelClassifier(method="sml", gamma=1).fit(X, X[:, 0] > 0, sample_weight=weights)
    assert [own[0]["row"] for own in model.explain(X[[100, 101]])["neighbours"]] == [100, 101]
