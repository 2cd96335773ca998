import json
import os
import signal
import subprocess
import time
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import kernmill
from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.io.readers.options import TRAINING, ReadOptions
from kernmill.sklearn import SMLClassifier
from kernmill.sml.options import Sizes
from kernmill.store.folder import load_model
from kernmill.workflows import updating
from support import BIN, ROOT, clean_environment, indicator, kept_rows, label_sets, write_libsvm

SML = ("--method", "sml", "--gamma", 4)


@pytest.fixture
def parts(tmp_path):
    """B has a feature and two labels that A lacks, one of them sorting first."""
    X, sets = label_sets(240, features=7, labels=5)
    X[:150, 6], sets[:150] = 0, [own - {0, 4} for own in sets[:150]]
    for name, rows in (("a", slice(150)), ("b", slice(150, None)), ("both", slice(None)), ("last", slice(140, None))):
        write_libsvm(tmp_path / f"{name}.svm", X[rows], sets[rows])
    return X, sets


def model_rows(path):
    engine = Engine()
    return kept_rows(load_model(engine.locate(str(path)), engine.tasks).model)


@pytest.mark.parametrize(("window", "same_as"), [((), "both"), (("--window", 100), "last")])
def test_training_then_updating_equals_training_on_both(cli, engine_flags, tmp_path, parts, window, same_as):
    cli("train", tmp_path / "a.svm", "--model", tmp_path / "m", *SML, "--partitions", 3, *engine_flags)
    report = cli("update", tmp_path / "b.svm", "--model", tmp_path / "m", *window, *engine_flags).report
    assert (report["labels"], report["features"], report["rows"], report["warnings"]) == ([0, 1, 2, 3, 4], 7, 90, [])
    cli("train", tmp_path / f"{same_as}.svm", "--model", tmp_path / "expected", *SML)
    updated, expected = (kernmill.load(tmp_path / name) for name in ("m", "expected"))
    np.testing.assert_allclose(updated.decision_function(parts[0]), expected.decision_function(parts[0]), rtol=1e-4)
    np.testing.assert_array_equal(updated.predict(parts[0]), expected.predict(parts[0]))


@pytest.mark.parametrize("block_rows", [4000, 60])
@pytest.mark.parametrize("sketch", ["none", "centroid"])
def test_a_ridge_model_learns_new_labels_and_keeps_its_old_blocks(
    cli, tmp_path, parts, monkeypatch, block_rows, sketch
):
    monkeypatch.setattr(updating, "update_sml", partial(updating.update_sml, sizes=Sizes(block_rows)))
    X, sets = parts
    cli("train", tmp_path / "a.svm", "--model", tmp_path / "m", "--sketch", sketch, "--sketch-fraction", 0.6)
    before = set((tmp_path / "m").glob("*/rows-*"))
    cli("update", tmp_path / "b.svm", "--model", tmp_path / "m")
    assert (before <= set((tmp_path / "m").glob("*/rows-*"))) == (block_rows == 60)
    chances, has_new = (
        kernmill.load(tmp_path / "m").predict_proba(X[150:])[:, 4],
        np.array([4 in own for own in sets[150:]]),
    )
    assert roc_auc_score(has_new, chances) > 0.95
    outcome = cli("update", tmp_path / "b.svm", "--model", tmp_path / "m", "--window", 200, check=sketch == "none")
    if sketch == "none":
        assert model_rows(tmp_path / "m").rows.tolist() == list(range(130, 330))
    else:
        outcome.refused("centroids")


def test_an_svm_cannot_be_updated(cli, tmp_path):
    data = write_libsvm(tmp_path / "d.svm", np.eye(4), [0, 1, 0, 1])
    cli("train", data, "--model", tmp_path / "m", "--C", 1, "--gamma", 1)
    cli("update", data, "--model", tmp_path / "m", check=False).refused("sml-ridge")


def stream_files(folder, count):
    """Feature 1 numbers the rows."""
    folder.mkdir()
    X, sets = label_sets(20 * count)
    X[:, 0] = np.arange(1, len(X) + 1)
    for number in range(count):
        rows = slice(20 * number, 20 * number + 20)
        os.utime(write_libsvm(folder / f"{number}.svm", X[rows], sets[rows]), (1e9 + number, 1e9 + number))
    return X


def test_a_killed_stream_neither_loses_nor_repeats_a_row(cli, on_spark, tmp_path):
    X = stream_files(tmp_path / "in", 6)
    arguments = [tmp_path / "in", "--model", tmp_path / "m", "--checkpoint", tmp_path / "c", *SML, "--norm", "none"]
    arguments += ["--files-per-batch", 1, "--once"]
    command = map(str, [BIN / "spark-submit", "--master", "local[1]", ROOT / "jobs/stream.py", *arguments])
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(command), env=clean_environment(), start_new_session=True, **quiet) as job:
        while job.poll() is None and not (tmp_path / "c/commits/1").exists():
            time.sleep(0.01)
        os.killpg(job.pid, signal.SIGKILL)
    assert 40 <= len(model_rows(tmp_path / "m")) < 120
    # As if it had died between storing the model and committing the batch, so that Spark offers that batch again.
    last = max(int(path.name) for path in (tmp_path / "c/commits").glob("[0-9]"))
    if not (tmp_path / f"c/offsets/{last + 1}").exists():
        for path in (tmp_path / "c/commits").glob(f"*{last}*"):
            path.unlink()
    cli("stream", *arguments, *on_spark)
    assert sorted(model_rows(tmp_path / "m").X[:, 0]) == X[:, 0].tolist()
    for path in (tmp_path / "c/commits").glob("*5*"):
        path.unlink()
    report = cli("stream", *arguments, *on_spark).report
    assert (report["batches"], report["rows"], len(model_rows(tmp_path / "m"))) == (1, 0, 120)


def test_a_stream_is_scored_and_a_bad_file_waits_for_its_mending(cli, on_spark, spark, tmp_path):
    X = stream_files(tmp_path / "in [1]", 2)
    cli("train", tmp_path / "in [1]", "--model", tmp_path / "m", *SML)
    good = (tmp_path / "in [1]/1.svm").read_text()
    (tmp_path / "in [1]/1.svm").write_text(good + "1 1:x\n")
    command = ["stream", tmp_path / "in [1]", "--model", tmp_path / "m", "--checkpoint", tmp_path / "c", "--once"]
    command += ["--output", tmp_path / "out", "--files-per-batch", 1, *on_spark]
    cli(*command, check=False).refused("1.svm:21")
    (tmp_path / "in [1]/1.svm").write_text(good)
    cli(*command)
    scores = pq.read_table(tmp_path / "out")["scores"].to_pylist()
    np.testing.assert_allclose(scores, kernmill.load(tmp_path / "m").decision_function(X), rtol=1e-4)
    assert "streams" not in json.loads((tmp_path / "m/manifest.json").read_text())


def test_an_update_reads_a_table_as_training_did(cli, tmp_path):
    def update(text, name="new.csv", **options):
        (tmp_path / name).write_text(text)
        return cli("update", tmp_path / name, "--model", tmp_path / "m", **options)

    (tmp_path / "old.csv").write_text("label,a,b,w\ntrue,1,0,2\nfalse,0,1,3\n")
    cli("train", tmp_path / "old.csv", "--model", tmp_path / "m", *SML, "--weight-col", "w")
    assert update("label,a,b,w\ntrue,1,1,5\n").report["warnings"] == []
    update("label,a,b\ntrue,1,1\n", check=False).refused("'w'", "--weight-col")
    update("true 1:1\n", "new.svm", check=False).refused("'w'", "--label-weights")
    update("label,a,b,c,W\ntrue,1,1,7,4\n").assumed("'c' are not among", "--features-col")
    assert model_rows(tmp_path / "m").weights.tolist() == [2, 3, 5, 4]
    update("true 3:1\n", "new.svm", check=False).refused("cannot grow")


def test_a_model_of_true_and_false_takes_no_third_label(cli, tmp_path):
    pd.DataFrame({"label": [True, False], "a": [1.0, -1.0]}).to_parquet(tmp_path / "old.parquet")
    (tmp_path / "new.csv").write_text("label,a\n2,1\n")
    cli("train", tmp_path / "old.parquet", "--model", tmp_path / "m", *SML)
    cli("update", tmp_path / "new.csv", "--model", tmp_path / "m", check=False).refused("true and false")


@pytest.mark.parametrize("way", ["update", "spark", "partial_fit"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_stated_threshold_decides_as_in_a_model_trained_at_once(cli, request, tmp_path, way, kernel):
    X, sets = label_sets(300)
    rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    products = rows @ rows.T
    sums = (products if kernel == "linear" else np.exp(-4 * (2 - 2 * products))) @ indicator(sets, 4)
    threshold = float(np.quantile(sums, 0.7))
    options = {"method": "sml", "kernel": kernel, "threshold": threshold} | ({"gamma": 4} if kernel == "rbf" else {})
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    (tmp_path / "in").mkdir()
    for number, own in enumerate((slice(100), slice(100, None))):
        os.utime(write_libsvm(tmp_path / f"in/{number}.svm", X[own], sets[own]), (1e9 + number,) * 2)
    if way == "partial_fit":
        model = SMLClassifier(**options).partial_fit(X[:100], sets[:100]).partial_fit(X[100:], sets[100:])
    else:
        if way == "update":
            cli("train", tmp_path / "in/0.svm", "--model", tmp_path / "m", *flags)
            outcome = cli("update", tmp_path / "in/1.svm", "--model", tmp_path / "m")
        else:  # a stream
            flags += ["--checkpoint", tmp_path / "c", "--once", "--files-per-batch", 1]
            outcome = cli(
                "stream", tmp_path / "in", "--model", tmp_path / "m", *flags, *request.getfixturevalue("on_spark")
            )
        outcome.assumed("trained at once", "--threshold")
        assert outcome.report["warnings"] == []
        model = kernmill.load(tmp_path / "m")
    is_clear = abs(sums - threshold) > 1e-3
    np.testing.assert_array_equal(model.predict(X)[is_clear], (sums >= threshold)[is_clear])


@pytest.mark.parametrize("are_sets", [False, True])
def test_a_tuned_threshold_holds_when_the_rows_grow_fivefold(are_sets):
    X, sets = label_sets(6000)
    y = indicator(sets, 4) if are_sets else indicator(sets, 4)[:, 0]
    options = {"method": "sml", "gamma": 4, "optimize": "micro_f1" if are_sets else "f1"}
    updated = SMLClassifier(**options).fit(X[:1000], y[:1000]).partial_fit(X[1000:5000], y[1000:5000])
    at_once = SMLClassifier(**options).fit(X[:5000], y[:5000])
    assert (updated.predict(X[5000:]) == at_once.predict(X[5000:])).mean() > 0.97


@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_stream_refuses_a_table_with_a_log(cli, on_spark, tmp_path, marker, name):
    table = tmp_path / "in/table"
    for file in (table / marker, table / "day=1/rows.svm"):
        file.parent.mkdir(parents=True)
        file.write_text("1 1:1\n0 1:-1\n")
    for watched in (table, table.parent, table / "day=1"):
        places = (watched, "--model", tmp_path / "m", "--checkpoint", tmp_path / "c")
        cli("stream", *places, "--once", *on_spark, check=False).refused(f"{table} is a table in the {name} format")
    assert not (tmp_path / "c").exists() and not (tmp_path / "m").exists()


@pytest.mark.parametrize("place", ["spark", "hadoop"])
def test_a_file_that_reuses_a_name_stops_the_stream(cli, on_spark, remote, tmp_path, place):
    X = stream_files(tmp_path / "in", 3)
    later = (tmp_path / "in/2.svm").rename(tmp_path / "later")
    watched = remote(tmp_path / "in") if place == "hadoop" else tmp_path / "in"
    command = ["stream", watched, "--model", tmp_path / "m", "--checkpoint", tmp_path / "c", "--once"]
    command += [*SML, "--norm", "none", *on_spark]
    cli(*command)
    (tmp_path / "in/0.svm").unlink()
    assert cli(*command).report["rows"] == 0
    later.rename(tmp_path / "in/0.svm")
    cli(*command, check=False).refused("0.svm has changed since batch 0", "new name")
    (tmp_path / "in/0.svm").rename(tmp_path / "in/2.svm")
    cli(*command)
    assert sorted(model_rows(tmp_path / "m").X[:, 0]) == X[:, 0].tolist()


def test_a_running_stream_notices_a_reused_name(spark, tmp_path):
    from kernmill.spark._engine import SparkEngine
    from kernmill.spark._streaming import batches

    stream_files(tmp_path / "in", 1)
    engine = SparkEngine(spark)
    arriving = batches(engine, str(tmp_path / "in"), ReadOptions(), engine.locate(str(tmp_path / "c")), 0.2, None)
    with closing(arriving):
        assert next(arriving).read(TRAINING).rows == 20
        (tmp_path / "in/0.svm").write_text("1 1:1\n")
        with pytest.raises(InputError, match="has changed since batch 0"):
            next(arriving)


def test_a_metric_that_cannot_choose_a_threshold_on_growing_sums_says_so(cli, tmp_path):
    data = write_libsvm(tmp_path / "d.svm", *label_sets(100))
    outcome = cli(
        "train", data, "--model", tmp_path / "m", "--method", "sml", "--kernel", "linear", "--optimize", "micro_f1"
    )
    outcome.assumed("own rule decides", "--threshold")
    assert outcome.report["threshold"] is None
