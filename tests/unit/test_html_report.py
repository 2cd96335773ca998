import base64
import csv
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import kernmill
from kernmill.cli import html_report
from kernmill.cli.html_report import effect_chart
from kernmill.data.synthetic import sphere
from mixed_tables import payments, saved
from support import ROOT, run_process, write_libsvm

HOSTILE = ["<script>alert(1)</script>", "=SUM(A1)", "$\\frac{$&\"'"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.images, self.texts = set(), {}, []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, content = dict(attributes)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            self.images[dict(attributes)["alt"]] = ElementTree.fromstring(base64.b64decode(content))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    ("classes", "plots"), [(2, {"ROC", "Precision and recall", "Threshold"}), (3, {"F1 by label, the commonest first"})]
)
def test_the_page_is_self_contained_and_labels_stay_text(cli, tmp_path, classes, plots):
    X = sphere(200, 3)[0]
    data = write_libsvm(tmp_path / "d", X, np.array(HOSTILE)[X[:, :classes].argmax(axis=1)])
    report = cli(
        "train",
        data,
        "--model",
        tmp_path / "m",
        "--test",
        data,
        "--C",
        1,
        "--gamma",
        1,
        "--report",
        tmp_path / "r.html",
    ).report
    page = Page((tmp_path / "r.html").read_text())
    assert not page.tags & {"script", "link", "iframe"} and set(HOSTILE[:classes]) <= set(page.texts)
    effects_of_features = {"1", "2", "3"}
    assert set(page.images) == plots | effects_of_features | {"Importance", "Confusion matrix", "Row 0"} | (
        {"Duality gap by pass"} if report["passes"] > 1 else set()
    )
    assert (
        "=SUM(A1)" in page.images["Confusion matrix"].itertext()
        and f"{report['metrics']['accuracy']:.4g}" in page.texts
    )
    cli("predict", data, "--model", tmp_path / "m", "--output", tmp_path / "p.csv")
    with open(tmp_path / "p.csv") as file:
        assert {row["prediction"] for row in csv.DictReader(file)} == {
            label.replace("=", "'=") for label in HOSTILE[:classes]
        }


def test_the_result_comes_first_beside_the_baseline_and_names_its_class(cli, tmp_path):
    table = payments(1500, offset=-2).rename(columns={"a": HOSTILE[0]})
    data, flags = saved(table, tmp_path / "payments.csv"), ("--id-col", "id", "--target-label", "fraud", "--C", 1)
    flags += ("--gamma", 0.2, "--method", "logistic", "--threshold", 0.3, "--report", tmp_path / "r.html")
    report = cli("train", data, "--test", data, "--model", tmp_path / "m", *flags).report
    page = Page((tmp_path / "r.html").read_text())
    text, commonest = " ".join(page.texts), (table["label"] == "ok").mean()
    in_order = [
        str(data),
        report["date"][:10],
        f"recall {report['metrics']['recall']:.4f} for the class 'fraud'",
        "at least 0.3",
        f"{commonest:.4g}",
        "recall of 'fraud'",
        "gamma",
    ]
    assert [text.index(words) for words in in_order] == sorted(text.index(words) for words in in_order)
    assert list(page.images)[:3] == ["Calibration", "Threshold", "Importance"] and "script" not in page.tags
    assert next(iter(report["importance"])) == HOSTILE[0] and HOSTILE[0][:20] in "".join(
        page.images["Importance"].itertext()
    )


def test_a_failure_gets_a_page_too(cli, tmp_path):
    cli("inspect", tmp_path / "<b>absent", "--report", tmp_path / "r.html", check=False).refused("no such file")
    assert "&lt;b&gt;absent" in (tmp_path / "r.html").read_text()


def test_the_page_is_written_from_the_zip_for_spark_submit(tmp_path):
    archive, page = tmp_path / "kernmill.zip", tmp_path / "r.html"
    assert run_process(ROOT / "scripts/package.sh", archive, PYTHON=sys.executable).returncode == 0
    program = "import kernmill.cli as cli; print(cli.__file__); cli.main()"
    result = run_process(sys.executable, "-c", program, "inspect", "--report", page, PYTHONPATH=str(archive))
    assert result.stdout.startswith(str(archive))
    assert "DATA is required" in page.read_text()


def test_each_important_column_gets_a_chart_of_its_own_effect(cli, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(html_report, "effect_chart", lambda own: effect_chart(drawn.setdefault(own.column, own)))
    table = payments(1500, offset=0).drop(columns="id")
    table["c"] = np.where(table["b"] > 0, HOSTILE[0], HOSTILE[2])
    data = saved(table.drop(columns="b"), tmp_path / "d.csv")
    options = ("--method", "gp", "--target-label", "fraud", "--report", tmp_path / "r.html")
    cli("train", data, "--model", tmp_path / "m", *options)
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert {"a", "c"} <= page.images.keys() and "script" not in page.tags

    values, b = np.array(drawn["a"].values, float), table["b"].to_numpy()
    true_means = (1 / (1 + np.exp(1.2 * b - 2.4 * values[:, None]))).mean(axis=1)
    effects = drawn["a"].effects["fraud"]
    model, rows = kernmill.load(tmp_path / "m"), table[["a", "c"]]
    models_means = np.array([model.predict_proba(rows.assign(a=value))[:, 0].mean() for value in values])
    np.testing.assert_allclose(effects - effects.mean(), models_means - models_means.mean(), atol=0.02)
    assert np.corrcoef(effects, true_means)[0, 1] > 0.9
    by_value = dict(zip(drawn["c"].values, drawn["c"].effects["fraud"], strict=True))
    assert by_value[HOSTILE[0]] < -0.05 and by_value[HOSTILE[2]] > 0.05
