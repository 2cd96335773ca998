import json

import numpy as np
import pytest
from scipy.stats import ttest_rel
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.svm import SVC

from kernmill.data.synthetic import sphere
from kernmill.workflows.comparing import beats
from support import label_sets, read_jsonl, write_libsvm


def test_modulo_folds_equal_scikit_learn(cli, tmp_path):
    X, y = sphere(300, 3)
    report = cli(
        "cv", write_libsvm(tmp_path / "d", X, y), "--folds", 4, "--split", "modulo", "--C", 1, "--gamma", 1
    ).report
    expected = cross_val_score(SVC(gamma=1), X, y, cv=PredefinedSplit(np.arange(300) % 4))
    assert [fold["accuracy"] for fold in report["folds"]] == pytest.approx(expected)
    assert (report["metrics"]["accuracy"], report["metrics_std"]["accuracy"]) == pytest.approx(
        (expected.mean(), expected.std(ddof=1))
    )


def test_beating_is_a_paired_t_test():
    random = np.random.default_rng(0)
    outcomes = set()
    for a, b in random.normal(size=(200, 2, 6)) + np.array([[1], [0]]):
        test = ttest_rel(a, b)
        first, second = ([{"f1": value, "coverage": value} for value in own] for own in (a, b))
        outcomes.add(won := test.pvalue < 0.05 and test.statistic > 0)
        assert beats(first, second, "f1") == beats(second, first, "coverage") == won
    assert outcomes == {True, False}


def test_compare_orders_methods_measured_on_the_same_folds(cli, tmp_path):
    data = write_libsvm(tmp_path / "d", *label_sets(500))
    for name, options in {
        "good": "--gamma 6",
        "twin": "--gamma 6",
        "flat": "--gamma 1e-4",
        "other": "--gamma 6 --seed 1",
    }.items():
        cli("cv", data, "--folds", 5, "--method", "sml", *options.split(), "--report", tmp_path / f"{name}.json")
    report = cli("compare", *(tmp_path / f"{name}.json" for name in ("flat", "good", "twin"))).report
    assert report["total_order"] == {"good": 5, "twin": 5, "flat": -10}
    assert report["partial_order"]["coverage"] == [["good", "flat"], ["twin", "flat"]]
    cli("compare", tmp_path / "good.json", tmp_path / "other.json", check=False).refused("same folds")
    (tmp_path / "no.json").write_text(json.dumps({"metrics": {}}))
    cli("compare", tmp_path / "good.json", tmp_path / "no.json", check=False).refused("no.json", "kernmill cv")


def test_top_k_replaces_the_scores_of_thousands_of_labels(cli, tmp_path):
    X = label_sets(2500)[0]
    data = write_libsvm(tmp_path / "d", X, [{row, (row * 7) % 2500} for row in range(2500)])
    test = write_libsvm(tmp_path / "t", X[:20], [0] * 20)
    cli("train", data, "--model", tmp_path / "m", "--method", "sml", "--gamma", 20)
    cli("predict", test, "--model", tmp_path / "m", "--output", tmp_path / "all.jsonl")
    cli("predict", test, "--model", tmp_path / "m", "--output", tmp_path / "top.jsonl", "--top-k", 3)
    for whole, top in zip(read_jsonl(tmp_path / "all.jsonl"), read_jsonl(tmp_path / "top.jsonl"), strict=True):
        best = sorted(range(2500), key=lambda label, whole=whole: -whole["scores"][label])[:3]
        assert top == {
            "row": whole["row"],
            "prediction": whole["prediction"],
            "top_labels": best,
            "top_scores": [whole["scores"][k] for k in best],
        }
