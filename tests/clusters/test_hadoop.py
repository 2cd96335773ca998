"""HDFS, and S3 through Hadoop's connector."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import kernmill
from kernmill.cli import main
from kernmill.spark._engine import SparkEngine
from remote_support import COMMANDS, SML, fail_each_request, published_twice, upload
from support import label_sets


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["hdfs", "s3a", "s3 mapped to S3A"])
def test_a_model_is_saved_twice_and_predicts(cli, request, real_services, spark, on_spark, kind):
    root = request.getfixturevalue("hdfs" if kind == "hdfs" else "s3a")
    if "mapped" in kind:
        spark.conf.set("fs.s3.impl", "org.apache.hadoop.fs.s3a.S3AFileSystem")
        request.addfinalizer(lambda: spark.conf.unset("fs.s3.impl"))
        root = root.replace("s3a:", "s3:")
    published_twice()
    locate, report = SparkEngine(spark).locate, "/".join([*root.split("/")[:3], "report.json"])
    for name in "ac":
        data = upload(name, locate(f"{root}/{name}"))
        cli("train", data, "--model", f"{root}/m", *SML, *on_spark, "--report", report)
        cli("predict", "b", "--model", f"{root}/m", "--output", f"{root}/p.parquet", *on_spark)
    assert json.loads(locate(report).read())["status"] == "ok"
    assert len([entry for entry in locate(f"{root}/m").entries() if locate(entry.path).entries()]) == 1
    parts = sorted(entry.path for entry in locate(f"{root}/p.parquet").entries() if not entry.is_hidden)
    scores = np.stack(pd.concat(pd.read_parquet(io.BytesIO(locate(path).read())) for path in parts)["scores"])
    cli("train", "c", "--model", "own", *SML)
    np.testing.assert_allclose(scores, kernmill.load("own").decision_function(label_sets(300, seed=1)[0]), rtol=1e-3)


def test_mistakes_on_hdfs_are_named(cli, spark, hdfs, tmp_path):
    published_twice()
    cli("train", "a", "--model", f"{hdfs}/12:30", *SML, check=False).refused("colons")
    (tmp_path / "typo.toml").write_text("modle = 'm'")
    assert main(["pipeline", "--config", "typo.toml", "--report", f"{hdfs}/r.json"]) == 2
    assert json.loads(SparkEngine(spark).locate(f"{hdfs}/r.json").read())["status"] == "failed"


@pytest.mark.parametrize("name", COMMANDS)
def test_any_request_through_s3a_may_fail(spark, proxy, bucket, s3a, name):
    print(name, fail_each_request(proxy, bucket, name, False, lambda uri: uri.replace("s3:", "s3a:")), "requests")
