import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import kernmill
from kernmill.data.synthetic import sphere
from kernmill.io.engine import Engine
from kernmill.store.folder import load_model
from support import ROOT, kept_rows, label_sets, read_jsonl, spark_submit, write_libsvm

CONFIG = ROOT / "conf/pipeline.toml"
PROBE = sphere(50, 3, seed=9)[0]


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_day(tmp_path, day, rows=900, columns="abc", **noise):
    X, y = sphere(rows, 3, seed=day, **noise)
    table = pd.DataFrame(X[:, : len(columns)], columns=list(columns)).assign(
        id=[f"{day}-{row:04}" for row in range(rows)], label=y
    )
    (folder := tmp_path / f"data/2026-03-0{day}").mkdir(parents=True, exist_ok=True)
    table.to_parquet(folder / "labelled.parquet")
    table.drop(columns="label")[::-3].to_parquet(folder / "unlabelled.parquet", index=False)


def live_scores():
    return kernmill.load("models/churn").decision_function(PROBE).tolist()


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_three_days_under_spark_submit(cli, tmp_path):
    def night(day):
        result = spark_submit("pipeline", "--config", CONFIG, "--run-id", f"2026-03-0{day}", "--C", 1, "--gamma", 1)
        report = json.loads((tmp_path / f"reports/2026-03-0{day}.json").read_text())
        assert report["engine"] == "spark", result.stdout
        return result.returncode, report["status"]

    for day, noise in ((1, 0.07), (2, 1), (3, 0.07)):
        write_day(tmp_path, day, noise=noise)
    assert night(1) == (0, "ok")
    first, stored = live_scores(), snapshot(tmp_path / "models")
    assert night(2) == (3, "rejected")
    assert snapshot(tmp_path / "models") == stored and (tmp_path / "scores/2026-03-02.parquet").exists()
    assert night(3) == (0, "ok") and live_scores() != first
    new, scored = pd.read_parquet("data/2026-03-03/unlabelled.parquet"), pd.read_parquet("scores/2026-03-03.parquet")
    assert scored.id.tolist() == new.id.tolist()
    np.testing.assert_allclose(scored.score, kernmill.load("models/churn").decision_function(new), atol=1e-4)
    assert cli("rollback", "--model", "models/churn").report["model_version"] == "2026-03-01" and live_scores() == first


def test_repeating_a_run_changes_nothing_even_after_a_rollback(cli, tmp_path):
    for day in (1, 2):
        write_day(tmp_path, day)
        report = cli("pipeline", "--config", CONFIG, "--run-id", f"2026-03-0{day}T02:00:00+00:00").report
    cli("rollback", "--model", "models/churn")
    before = snapshot(tmp_path)
    again = cli("pipeline", "--config", CONFIG, "--run-id", "2026-03-02T02:00:00+00:00").report
    assert snapshot(tmp_path) == before and again["metrics"] == report["metrics"] and "already" in again["warnings"][0]


def test_a_rerun_after_a_failed_scoring_only_scores(cli, tmp_path):
    write_day(tmp_path, 1)
    (tmp_path / "data/2026-03-01/unlabelled.parquet").unlink()
    command = ("pipeline", "--config", CONFIG, "--date", "2026-03-01")
    cli(*command, check=False).refused("unlabelled.parquet")
    manifest = (tmp_path / "models/churn/manifest.json").read_text()
    write_day(tmp_path, 1)
    assert (
        cli(*command).report["scored_rows"] == 300 and (tmp_path / "models/churn/manifest.json").read_text() == manifest
    )


def test_a_model_worse_than_the_live_one_is_rejected(cli, tmp_path):
    write_day(tmp_path, 1, rows=3000)
    cli("pipeline", "--config", CONFIG, "--run-id", "2026-03-01-a")
    outcome = cli("pipeline", "--config", CONFIG, "--run-id", "2026-03-01-b", "--features-col", "a,b", check=False)
    assert outcome.status == 3 and "for the live model" in outcome.report["error"]
    assert outcome.report["live_metrics"]["accuracy"] > 0.9 > outcome.report["metrics"]["accuracy"] > 0.7


def test_old_versions_are_pruned_and_a_rollback_goes_to_what_was_live(cli, tmp_path):
    write_day(tmp_path, 1)
    (tmp_path / "two.toml").write_text(CONFIG.read_text().replace("keep = 5", "keep = 2"))
    cli(
        "train", "data/2026-03-01/labelled.parquet", "--model", "models/churn", "--id-col", "id", "--C", 1, "--gamma", 1
    )
    trained = live_scores()

    def publish(name):
        cli("pipeline", "--config", "two.toml", "--date", "2026-03-01", "--run-id", name, "--C", 1, "--gamma", 1)
        return cli("inspect", "models/churn").report["versions"]

    assert publish("a") == ["before-a", "a"]
    cli("rollback", "--model", "models/churn")
    assert live_scores() == trained
    cli("rollback", "--model", "models/churn", check=False).refused("no earlier version")
    cli("rollback", "--model", "models/churn", "--to", "a")
    assert publish("b") == ["a", "b"]
    cli("rollback", "--model", "models/churn")
    assert publish("c") == ["a", "c"] and len(list(tmp_path.glob("models/churn/data-*"))) == 2
    cli("rollback", "--model", "models/churn", "--to", "b", check=False).refused("no version 'b'", "a, c")


def test_the_other_examples_work(cli, tmp_path):
    (folder := tmp_path / "data/2026-03-01").mkdir(parents=True)
    X, sets = label_sets(300)
    write_libsvm(folder / "tags.svm", np.tile(X, (2, 1)), sets * 2)
    write_libsvm(folder / "new.svm", X[:5], [set()] * 5)
    report = cli("pipeline", "--config", ROOT / "conf/pipeline-label-sets.toml", "--date", "2026-03-01").report
    assert report["evaluated_rows"] + report["model_rows"] == 600
    assert [len(row["top_labels"]) for row in read_jsonl("scores/tags-2026-03-01.jsonl")] == [3] * 5
    data = write_libsvm(tmp_path / "d", *sphere(200, 2))
    assert cli("train", data, "--model", "m", "--config", ROOT / "conf/train.toml").report["params"]["C"] in (1, 10)


def test_copies_of_a_row_stay_on_one_side_of_the_split(cli, tmp_path):
    """Each row has a label of its own, so the labels that the model kept tell which rows it was trained on."""
    distinct, copies = 200, 3
    X = np.tile(label_sets(distinct)[0], (copies, 1))
    sides = distinct + (X[:, 0] > 0) + 2 * (X[:, 1] > 0)  # which give it something to learn
    write_libsvm("tags.svm", X, [{row % distinct, int(sides[row])} for row in range(len(X))])
    learner = ("--task", "multilabel", "--method", "sml", "--gamma", 4)
    report = cli("pipeline", "--data", "tags.svm", "--model", "m", "--partitions", 4, *learner).report

    trained_on = kept_rows(load_model(Engine().locate("m"), Engine().tasks).model).labels
    copies_trained_on = Counter(code for code in trained_on.codes.tolist() if int(trained_on.names[code]) < distinct)
    assert set(copies_trained_on.values()) == {copies}
    held_out = distinct - len(copies_trained_on)
    assert 20 < held_out < 60 and report["evaluated_rows"] == held_out * copies


def test_no_key_of_a_pipeline_is_passed_over(cli, tmp_path):
    write_day(tmp_path, 1)
    command = ("pipeline", "--config", "p.toml", "--date", "2026-03-01", "--C", 1, "--gamma", 1)
    (tmp_path / "p.toml").write_text('require = "accuracy>1"\n' + CONFIG.read_text())
    assert cli(*command, check=False).status == 3
    (tmp_path / "p.toml").write_text('output = "x.csv"\n' + CONFIG.read_text())
    cli(*command, check=False).refused("unknown key 'output'")


def test_a_rollback_keeps_a_live_model_that_was_never_published(cli, tmp_path):
    write_day(tmp_path, 1)
    cli("pipeline", "--config", CONFIG, "--date", "2026-03-01", "--run-id", "a", "--C", 1, "--gamma", 1)
    model = ("--model", "models/churn")
    cli("train", "data/2026-03-01/labelled.parquet", *model, "--id-col", "id", "--C", 5, "--gamma", 2)
    trained = live_scores()
    cli("rollback", *model)
    published, kept = cli("inspect", "models/churn").report["versions"]
    assert published == "a" and live_scores() != trained
    cli("rollback", *model, "--to", kept)
    assert live_scores() == trained
