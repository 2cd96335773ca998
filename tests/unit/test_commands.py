import csv
import json
import os
import pty
import shlex
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score

import kernmill
from kernmill.cli.commands import COMMANDS
from kernmill.cli.entry import parse
from kernmill.data.synthetic import sphere
from kernmill.sklearn import SMLClassifier
from support import BIN, label_sets, read_jsonl, run_process, write_libsvm

KMDR = ("--method", "kmdr", "--C", 1, "--gamma", 1, "--sample-size", 100, "--samples", 4)


@pytest.fixture
def data(tmp_path):
    X, y = sphere(400, 3)
    return write_libsvm(tmp_path / "data.svm", X, y + 3)


@pytest.fixture
def model(cli, data, tmp_path):
    cli("train", data, "--model", tmp_path / "model", *KMDR)
    return tmp_path / "model"


def test_the_report_describes_the_run(cli, data, model):
    outcome = cli("train", data, "--model", model, "--test", data, *KMDR)
    X, y = sphere(400, 3)
    report = outcome.report
    assert (report["status"], report["error"], report["warnings"], report["engine"]) == ("ok", None, [], "local")
    assert (report["rows"], report["features"], report["labels"]) == (400, 3, [2, 4])
    assert (
        report["params"].items()
        >= {"method": "kmdr", "C": 1, "task": "single", "index_base": 1, "scale": "none"}.items()
    )
    assert set(report["seconds"]) == {"read", "fit", "predict", "total"} and 0 < report["support_vectors"] <= 400
    assert report["metrics"]["accuracy"] == accuracy_score(y + 3, kernmill.load(model).predict(X)) > 0.85
    assert outcome.out.startswith("Trained kmdr.") and "\x1b" not in outcome.err


def test_every_output_form_holds_the_same_predictions(cli, data, model, tmp_path):
    X, served = sphere(400, 3)[0], kernmill.load(model)
    for name in ("out.parquet", "out.jsonl", "out.csv"):
        cli("predict", data, "--model", model, "--output", tmp_path / name, "--partitions", 3)
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [row["row"] for row in rows] == list(range(400))
    assert [row["prediction"] for row in rows] == served.predict(X).tolist()
    np.testing.assert_allclose([row["score"] for row in rows], served.decision_function(X), atol=1e-5)
    assert read_jsonl(tmp_path / "out.jsonl") == rows
    with open(tmp_path / "out.csv") as file:
        assert [{name: json.loads(text) for name, text in row.items()} for row in csv.DictReader(file)] == rows
    assert cli("predict", data, "--model", model).out.split() == [str(row["prediction"]) for row in rows]


def test_label_sets_are_printed_with_commas(cli, tmp_path):
    data = write_libsvm(tmp_path / "sets.svm", *label_sets(60))
    cli("train", data, "--model", tmp_path / "m", "--method", "sml", "--gamma", 300)
    printed = cli("predict", data, "--model", tmp_path / "m").out.splitlines()
    assert printed == [",".join(map(str, sorted(own))) for own in label_sets(60)[1]]
    cli("train", data, "--model", tmp_path / "m", *KMDR, check=False).refused("label sets")


def test_requirements_set_the_exit_status(cli, data, model, tmp_path):
    cli("evaluate", data, "--model", model, "--require", "accuracy>=0.5", "--require", "auc > .5")
    for requirement in ("accuracy>=0.9999", "hamming_loss<=1"):
        outcome = cli("evaluate", data, "--model", model, "--require", requirement, check=False)
        assert (outcome.status, outcome.report["status"]) == (3, "rejected") and outcome.report["metrics"]
    cli("evaluate", data, "--model", model, "--require", "acuracy>0", check=False).refused("acuracy")
    outcome = cli("train", data, "--model", tmp_path / "new", "--test", data, "--require", "auc>1", *KMDR, check=False)
    assert outcome.status == 3 and not (tmp_path / "new").exists()


def test_flags_override_the_configuration_and_unknown_keys_are_errors(cli, data, tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(f'method = "kmdr"\nC = 5\ngamma = 2\nsample-size = 50\nsamples = 2\nmodel = "{tmp_path}/m"\n')
    params = cli("train", data, "--config", config, "--C", 7).report["params"]
    assert (params["C"], params["gamma"], params["sample_size"]) == (7, 2, 50)
    config.write_text("gama = 2\n")
    cli("train", data, "--config", config, check=False).refused("job.toml", "'gama'", "'gamma'")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--C", "-1"], "--C"),
        (["--gamma", "nan"], "--gamma"),
        (["--samples", "1.5"], "--samples"),
        (["--method", "sml", "--C", "1"], "does not apply"),
        (["--sample", "3"], "unrecognized"),
    ],
)
def test_bad_usage_is_refused_with_a_report(cli, data, tmp_path, flags, word):
    cli("train", data, "--model", tmp_path / "m", *flags, check=False).refused(word)


def test_inspect(cli, data, model):
    report = cli("inspect", data).report
    assert (report["rows"], report["features"], report["labels"], sum(report["label_counts"])) == (400, 3, [2, 4], 400)
    assert "kmdr" in cli("inspect", model).out


def test_inspect_prints_what_a_user_can_act_on_and_reports_the_rest(cli, data, tmp_path):
    cli("train", data, "--model", tmp_path / "gp", "--method", "gp", "--effort", "quick")
    outcome = cli("inspect", tmp_path / "gp")
    assert "model_rows" in outcome.out and "Validation gave" in outcome.out and "coordinates" not in outcome.out
    assert outcome.report["coordinates"] >= 3


def test_help_imports_neither_numba_nor_spark():
    result = run_process(sys.executable, "-X", "importtime", "-m", "kernmill", "train", "--help")
    assert result.returncode == 0 and "--smart-size" in result.stdout and "kernmill.cli" in result.stderr
    assert "numba" not in result.stderr and "pyspark" not in result.stderr


def test_a_terminal_gets_progress_bars(data, tmp_path):
    ours, theirs = pty.openpty()
    command = list(map(str, [BIN / "kernmill", "train", data, "--model", tmp_path / "m", *KMDR]))
    subprocess.run(
        command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True, timeout=200
    )
    assert "━".encode() in os.read(ours, 1 << 16)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_help_are_valid(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nightly.toml").write_text("data = 'rows.csv'\nmodel = 'model'")
    with pytest.raises(SystemExit):
        parse([name, "--help"])
    examples = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  kernmill ")]
    assert examples and all(parse(shlex.split(line)[1:]).command == name for line in examples)


def test_an_estimator_that_is_asked_to_names_each_step_once(capsys):
    SMLClassifier(verbose=True).fit(*label_sets(120))
    lines = capsys.readouterr().err.splitlines()
    assert "Choosing the ridge's parameters" in lines and len(lines) == len(set(lines))
