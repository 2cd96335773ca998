"""A model of a raw table, through the commands and in Python."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import kernmill
from kernmill.cli import main
from kernmill.sklearn import KernelClassifier, KernelSVC
from mixed_tables import FEATURES, customers, saved
from support import ROOT, write_libsvm

pytestmark = pytest.mark.filterwarnings("ignore:missing values were filled in")
FIXED = ("--C", 3, "--gamma", 0.05, "--tol", 1e-5)
TABLE, NEW = customers(1100), customers(60, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    assert main(["train", str(saved(TABLE, folder / "d.csv")), "--model", str(folder / "m"), *map(str, FIXED)]) == 0
    return folder / "m"


@pytest.fixture
def predicted(cli, tmp_path):
    def run(model, path, *flags):
        report = cli("predict", path, "--model", model, "--output", tmp_path / "out.parquet", *flags).report
        return pd.read_parquet(tmp_path / "out.parquet")["score"].to_numpy(), report["assumptions"] + report["warnings"]

    return run


def test_no_options(cli, tmp_path):
    test = saved(customers(1000, seed=2), tmp_path / "test.csv")
    report = cli("train", saved(TABLE[:400], tmp_path / "d.csv"), "--test", test, "--model", tmp_path / "m").report
    kinds = ["number", "number", "category", "date", "number", "text"]
    gaps = TABLE[:400][FEATURES].isna().sum()
    assert report["columns"] == [
        {"name": n, "kind": k, "missing": gaps[n]} for n, k in zip(FEATURES, kinds, strict=True)
    ]
    assert report["metrics"]["auc"] > 0.91  # without the text or the plan, the best possible is under 0.9


def test_one_row_has_one_score_everywhere(model, predicted, tmp_path):
    expected, _ = predicted(model, saved(NEW, tmp_path / "new.csv"))
    assert roc_auc_score(NEW["label"] == "stay", expected) > 0.85
    backwards = NEW[NEW.columns[::-1]]
    german = saved(backwards, tmp_path / "de.csv", sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="NULL")
    loaded, fitted = (
        kernmill.load(model),
        KernelClassifier(C=3, gamma=0.05, tol=1e-5).fit(TABLE[FEATURES], TABLE["label"]),
    )
    results = [
        predicted(model, german)[0],
        predicted(model, saved(backwards, tmp_path / "new.parquet"))[0],
        loaded.decision_function(backwards),
        loaded.decision_function(pd.read_csv(tmp_path / "new.csv", dtype=str)),
        loaded.decision_function(pl.from_pandas(backwards).with_columns(pl.col("plan").cast(pl.Categorical))),
        np.concatenate([loaded.decision_function(NEW[row : row + 1]) for row in range(len(NEW))]),
        KernelSVC.load(model).decision_function(backwards),
        fitted.decision_function(backwards),
        pickle.loads(pickle.dumps(fitted)).decision_function(pl.from_pandas(NEW)),
    ]
    for scores in results:
        np.testing.assert_allclose(scores, expected, atol=2e-4)


def test_the_split_into_files_does_not_show(cli, model, tmp_path):
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(TABLE)), 7)):
        saved(TABLE.iloc[rows], tmp_path / f"parts/{number}.parquet")
    cli("train", tmp_path / "parts", "--model", tmp_path / "m", *FIXED)
    scores = [kernmill.load(path).decision_function(NEW) for path in (model, tmp_path / "m")]
    np.testing.assert_allclose(*scores, atol=2e-4)


def test_gaps_and_unseen_categories_are_scored_and_counted(cli, model, predicted, tmp_path):
    rows = NEW.dropna()[:6].assign(plan=["gold", "gold", "tin", "plus", "plus", "plus"], visits=[1, 2, 3, 4, 5, None])
    scores, (gaps, unseen) = predicted(model, path := saved(rows, tmp_path / "new.csv"))
    assert np.isfinite(scores).all() and len(scores) == 6
    assert "1 in 'visits'" in gaps and "3 in 'plan' (such as 'gold')" in unseen
    cli("predict", path, "--model", model, "--missing", "refuse", check=False).refused("new.csv:7:", "--missing impute")
    assert np.isnan(predicted(model, path, "--max-bad-rows", 1)[0]).tolist() == [False] * 5 + [True]


def test_input_without_the_columns_is_refused(cli, model, tmp_path):
    lacking = saved(NEW.drop(columns="plan"), tmp_path / "new.csv")
    cli("predict", lacking, "--model", model, check=False).refused("no column 'plan'")
    cli("predict", write_libsvm(tmp_path / "d", [[1.0]], [1]), "--model", model, check=False).refused("table")
    cli("export", "--model", model, "--output", tmp_path / "x", "--to", "libsvm", check=False).refused("encodes")
    with pytest.raises(ValueError, match="DataFrame"):
        kernmill.load(model).predict(np.zeros((1, 6)))


def test_numbers_stay_libsvms_problem_and_a_gap_is_the_median(cli, predicted, tmp_path):
    table = TABLE[:200][["spend", "visits", "label"]].assign(spend=lambda own: own["spend"] / 100)
    filled = table.fillna({"spend": table["spend"].median()})
    reference = SVC(C=3, gamma=0.05, tol=1e-6).fit(filled.iloc[:, :2].to_numpy(), filled["label"])
    for training in (table, filled):
        cli("train", saved(training, tmp_path / "d.csv"), "--model", tmp_path / "m", *FIXED)
        scores, _ = predicted(tmp_path / "m", saved(table, tmp_path / "new.csv"))
        np.testing.assert_allclose(scores, reference.decision_function(filled.iloc[:, :2].to_numpy()), atol=2e-3)
        np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(table), scores, atol=2e-4)


def test_a_model_without_an_encoding_refuses_gaps(cli, tmp_path):
    numbers = TABLE[:50][["spend", "visits"]]
    KernelSVC(C=1, gamma=1).fit(numbers.fillna(0), TABLE["label"][:50]).save(tmp_path / "m")
    cli("predict", saved(numbers, tmp_path / "d.csv"), "--model", tmp_path / "m", check=False).refused(
        "d.csv:5:", "empty"
    )


def test_cross_validation_fits_the_encoding_inside_each_fold(cli, tmp_path):
    """The labels are random, so only rates that had seen the held-out rows could rank them."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"shop": [f"s{n}" for n in random.integers(0, 250, 2400)], "label": random.integers(0, 2, 2400)}
    )
    options = {"method": "logistic", "C": 1, "gamma": 0.1, "centres": 50}
    flags = [f"--{name}={value}" for name, value in options.items()]
    report = cli("cv", saved(table, tmp_path / "d.csv"), "--folds", 2, *flags).report
    in_python = cross_val_score(KernelClassifier(**options), table[["shop"]], table["label"], cv=2, scoring="roc_auc")
    assert [report["metrics"]["auc"], in_python.mean()] == pytest.approx([0.5, 0.5], abs=0.045)


def test_an_update_encodes_its_rows_as_training_did(cli, tmp_path):
    first, later = TABLE[:150].assign(note="x"), TABLE[150:200].assign(note="y")
    flags = ("--model", tmp_path / "m", "--method", "sml", "--gamma", 300, "--ignore-col", "note")
    cli("train", saved(first, tmp_path / "a.csv"), *flags)
    assert (kernmill.load(tmp_path / "m").predict(later) != later["label"]).any()
    report = cli("update", saved(later[later.columns[::-1]], tmp_path / "b.parquet"), "--model", tmp_path / "m").report
    assert report["model_rows"] == 200 and not [own for own in report["warnings"] if "note" in own]
    assert (kernmill.load(tmp_path / "m").predict(later) == later["label"]).all()  # each row now finds itself


def test_the_pipeline_measures_each_model_under_its_own_encoding(cli, tmp_path):
    def run(table, run_id):
        paths = ("--data", saved(table, tmp_path / "d.csv"), "--model", tmp_path / "m")
        return cli("pipeline", *paths, "--config", tmp_path / "job.toml", "--run-id", run_id).report

    (tmp_path / "job.toml").write_text("C = 3\ngamma = 0.05\n[gate]\nmax-drop = 1\n")
    first = run(TABLE[:400], "a")
    assert first["metrics"]["auc"] > 0.85
    assert run(TABLE[:400][::-1], "b")["live_metrics"] == pytest.approx(first["metrics"])


def test_validation_data_is_encoded_too():
    given = NEW[FEATURES[::-1]], NEW["label"]
    fitted = KernelClassifier(method="svm", C=[1e-4, 10], gamma=0.05, validation_data=given)
    with pytest.warns(UserWarning, match="only 60 rows"):
        assert fitted.fit(TABLE[:300][FEATURES], TABLE["label"][:300]).params_["C"] == 10


def test_a_stored_encoding_gives_the_scores_that_it_gave():
    """Its hashes and its equations are part of the model format."""
    folder = ROOT / "tests/fixtures/format-2-table"
    recorded = pd.read_csv(folder / "results.csv")
    np.testing.assert_allclose(
        kernmill.load(folder / "model").decision_function(recorded), recorded["score"], atol=1e-3
    )
