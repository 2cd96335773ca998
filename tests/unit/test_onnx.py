"""The exported graph, run by onnxruntime where Kernmill is not installed, against `kernmill predict`."""

import pickle
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from kernmill.io.engine import Engine
from kernmill.sklearn import KernelClassifier
from kernmill.store.folder import load_model
from mixed_tables import accounts, customers, saved
from support import label_sets, run_with_only, write_libsvm

RUN = """
import importlib.util, pickle, onnxruntime
assert not importlib.util.find_spec("kernmill")
session = onnxruntime.InferenceSession("model.onnx")
names, inputs = [own.name for own in session.get_outputs()], pickle.load(open("inputs", "rb"))
parts = [{name: own[:rows] for name, own in inputs.items()} for rows in (None, 1)]
pickle.dump([dict(zip(names, session.run(None, part))) for part in parts], open("outputs", "wb"))
"""
GIVEN = "--C 3 --gamma 0.3"


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(train, test, options, inputs):
        cli("train", train, "--model", "m", *options.split())
        cli("predict", test, "--model", "m", "--output", "ours.parquet")
        cli("export", "--model", "m", "--to", "onnx", "--output", "model.onnx")
        onnx.checker.check_model("model.onnx", full_check=True)
        (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))
        run_with_only(tmp_path, ["numpy", "onnxruntime"], RUN)
        theirs, of_one_row = pickle.loads((tmp_path / "outputs").read_bytes())
        ours = pd.read_parquet("ours.parquet").drop(columns="row")
        assert list(theirs) == list(ours)
        labels = theirs.pop("prediction")
        assert np.array_equal(of_one_row["prediction"], labels[:1])
        if labels.ndim == 2:
            assert [np.flatnonzero(own).tolist() for own in labels] == list(map(list, ours["prediction"]))
        else:
            assert labels.tolist() == ours["prediction"].tolist()
        assert len(np.unique(labels)) > 1
        for name, values in theirs.items():
            np.testing.assert_allclose(values, np.stack(ours[name]), atol=1e-3, rtol=0)

    return run


def on_numbers(compare, X, y, options):
    X = X.astype(np.float32)
    compare(write_libsvm("train", X[150:], y[150:]), write_libsvm("test", X[:150], y[:150]), options, {"X": X[:150]})


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, f"{GIVEN} --scale standard --probability --target-label a --threshold 0.3"),
        (2, "--C 0.1 --kernel linear --threshold -0.5 --scale maxabs"),
        (2, f"{GIVEN} --method kmdr --sample-size 80 --kernel poly --degree 2 --coef0 1 --scale standard"),
        (4, "--C 1 --gamma 0.05 --method ss-kmdr --sample-size 80 --kernel sigmoid --scale standard"),
        (4, f"{GIVEN} --probability --scale sqrt-idf"),
        (4, f"{GIVEN} --probability --class-weight a=3"),
        (2, f"{GIVEN} --method logistic --centres 40 --class-weight a=3"),
        (4, "--C 1 --method logistic --kernel linear"),
        (2, f"{GIVEN} --method cells --cell-size 100 --probability"),
        (4, f"{GIVEN} --method cells --cell-size 100"),
        (2, "--method sml --gamma 8 --probability"),
        (4, "--method sml --gamma 30 --norm none"),
        (4, "--method sml --kernel poly --gamma 0.1 --norm l1"),
        (2, "--method sml-ridge"),
        (2, "--method gp --class-weight a=3"),
        (4, "--method gp --centres 5 --cell-size 100"),
    ],
)
def test_classes(compare, classes, options):
    X, y = make_blobs(750, n_features=3, centers=classes, cluster_std=3, random_state=1)
    on_numbers(compare, X, np.array(list("abcd"))[y], options)


def test_classes_whose_logits_are_scaled_by_a_matrix(compare):
    X, y = make_blobs([6000, 2400, 800, 240, 80], n_features=3, cluster_std=[8, 2, 5, 1, 3], random_state=1)
    on_numbers(compare, X, np.array(list("abcde"))[y], "--method gp --class-weight e=3")
    engine = Engine()
    assert load_model(engine.locate("m"), engine.tasks).model.link.matrix.shape == (6, 5)


@pytest.mark.parametrize(
    "options",
    [
        "--method sml --gamma 8",
        "--method sml --gamma 8 --label-set majority --norm max",
        "--method sml --gamma 8 --label-set threshold --probe 1 --at-least-one",
        "--method sml-ridge --optimize macro_f1",
        f"{GIVEN} --method logistic --centres 40",
        "--method gp",
    ],
)
def test_label_sets(compare, options):
    X, sets = label_sets(900)
    X[[5, 200]] = 0
    on_numbers(compare, X, sets, options)


@pytest.mark.long
def test_a_search_through_branches_finds_the_same_cells(compare):
    on_numbers(compare, *label_sets(140_000, features=4), "--method sml --gamma 2 --probe 3")
    engine = Engine()
    assert load_model(engine.locate("m"), engine.tasks).model.probe.index.searches_by_branch(3)


@pytest.mark.parametrize(
    "options",
    ["--method logistic --C 3 --gamma 0.1 --centres 60", "--method gp", "--method gp --centres 2 --cell-size 100"],
)
def test_encoded_columns_with_gaps_and_unseen_values(compare, tmp_path, options):
    table = customers(1700).drop(columns="remark")
    table.loc[:3, "plan"], table.loc[4:5, "joined"], table.loc[6, "visits"] = ["new", " plus ", "NA", "café"], None, -9
    inputs = {name: table[[name]][:200].to_numpy(np.float32) for name in ("spend", "visits", "active")}
    inputs["plan"] = table[["plan"]][:200].fillna("").to_numpy(object)
    inputs["joined"] = ((table[["joined"]][:200] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    files = saved(table[200:], tmp_path / "train.parquet"), saved(table[:200], tmp_path / "test.parquet")
    compare(*files, f"{options} --na-values -9", inputs)


@pytest.mark.parametrize("cuts", [[0], [-1, 1]], ids=["two", "three"])
def test_effects_of_ids(compare, cli, tmp_path, cuts):
    table = accounts(6000, 150)[0]
    table["label"], table.loc[0, "account"], table.loc[1, "x"] = np.digitize(table.label, cuts), "new", 50
    inputs = {name: table[[name]][:200].to_numpy(np.float32) for name in ("x", "other", "idle")}
    inputs["account"] = table[["account"]][:200].to_numpy(object)
    files = saved(table[200:], tmp_path / "train.parquet"), saved(table[:200], tmp_path / "test.parquet")
    compare(*files, "--centres 20 --effort quick", inputs)
    assert KernelClassifier.load("m").details_["id_effects"] >= 300


def test_gaps_among_plain_numbers(compare, tmp_path):
    table = customers(400)[["spend", "visits", "label"]]
    file = saved(table, tmp_path / "table.csv")
    compare(file, file, f"{GIVEN} --scale standard", {"X": table.drop(columns="label").to_numpy(np.float32)})


def test_what_cannot_be_expressed_is_refused_by_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export = "export", "--model", "m", "--to", "onnx", "--output", "x"
    data = saved(customers(100), tmp_path / "t.csv")
    cli("train", data, "--model", "m", *GIVEN.split(), "--text-col", "remark")
    cli(*export, check=False).refused("'remark'", "hashed")
    (tmp_path / "wide").write_text("1 1:1 2000000000:1\n-1 2:1\n")
    cli("train", "wide", "--model", "m", *GIVEN.split())
    cli(*export, check=False).refused("2 GiB")
    monkeypatch.setitem(sys.modules, "onnx", None)
    cli(*export, check=False).refused("onnx extra")
    assert not (tmp_path / "x").exists()
