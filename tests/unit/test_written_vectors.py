"""Lists that were written into a CSV file give what they give in Parquet."""

import numpy as np
import pandas as pd
import pytest

import kernmill
from kernmill.sklearn import KernelClassifier

VECTORS = np.random.default_rng(0).normal(size=(60, 14)).round(2)
FRAME = pd.DataFrame({"v": list(VECTORS), "plan": ["a", "b", "c"] * 20, "label": 1 * (VECTORS[:, 0] > 0)})
SVM = ("--method", "svm", "--C", 1, "--gamma", 0.1)
FORMS = {
    "list": lambda own: str(own.tolist()),
    "array": str,
    "repr": repr,
    "scalars": lambda own: "[" + ", ".join(f"np.float64({number})" for number in own) + "]",
    "tuple": lambda own: str(tuple(own.tolist())),
    "postgres": lambda own: "{" + ",".join(f"{number:e}" for number in own) + "}",
}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("names", [["v"], ["v", "plan"]])
def test_written_lists_are_vectors(cli, form, names):
    typed = FRAME[[*names, "label"]]
    written = typed.assign(v=typed["v"].map(FORMS[form]))
    typed.to_parquet("t.parquet")
    written.to_csv("t.csv", index=False)
    cli("train", "t.parquet", "--model", "typed", *SVM)
    cli("train", "t.csv", "--model", "written", *SVM)
    expected = kernmill.load("typed").decision_function(typed)
    for model in ("typed", "written"):
        for path in ("t.csv", "t.parquet"):
            cli("predict", path, "--model", model, "--output", "p.csv")
            np.testing.assert_allclose(pd.read_csv("p.csv")["score"], expected, atol=1e-4)
        for rows in (written, written.to_dict("records")):
            np.testing.assert_allclose(kernmill.load(model).decision_function(rows), expected, atol=1e-4)
    estimator = KernelClassifier(method="svm", C=1, gamma=0.1).fit(written[names], written["label"])
    np.testing.assert_allclose(estimator.decision_function(written[names]), expected, atol=1e-4)


@pytest.mark.parametrize("names", [["v"], ["v", "plan"]])
@pytest.mark.parametrize(("value", "word"), [("[0.1 0.2 ... 0.5]", "NumPy"), ("[1, oops]", "oops"), ("[1, 2]", "2")])
def test_a_wrong_list_is_refused_at_its_line(cli, names, value, word):
    written = FRAME[[*names, "label"]].assign(v=FRAME["v"].map(FORMS["list"]))
    written.loc[4, "v"] = value
    written.to_csv("t.csv", index=False)
    cli("inspect", "t.csv", check=False).refused("t.csv:6", word)
    assert cli("inspect", "t.csv", "--text-col", "v").report["columns"][0]["kind"] == "text"


def test_an_empty_field_is_a_gap_and_ranges_stay_categories(cli):
    written = FRAME.assign(v=[None, *FRAME["v"].map(str)[1:]], plan=["(0, 10]", "(10, 20]"] * 30)
    written.to_csv("t.csv", index=False)
    columns = cli("inspect", "t.csv").report["columns"]
    assert [(own["kind"], own["missing"]) for own in columns] == [("vector", 1), ("category", 0)]
