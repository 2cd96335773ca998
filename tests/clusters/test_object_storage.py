"""S3 with no JVM."""

import gzip
import io
import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

import kernmill
import services
from kernmill.cli import main
from kernmill.io.engine import Engine
from kernmill.sklearn import KernelClassifier
from kernmill.spark._hadoop import same_bucket
from mixed_tables import payments, saved
from remote_support import COMMANDS, SML, fail_each_request, upload
from support import label_sets, write_libsvm

locate = Engine().locate
FIXED = ("--C", 1, "--gamma", 0.3, "--id-col", "id", "--tol", 1e-6)
TABLE = payments(400, offset=-1)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_data_models_predictions_and_reports(cli, bucket, tmp_path):
    expected = cli("train", saved(TABLE, tmp_path / "d.csv"), "--model", "m", *FIXED).report["dual_objective"]
    for place, part in enumerate((TABLE[:150], TABLE[150:])):
        upload(saved(part, tmp_path / "d.parquet"), locate(f"{bucket}/my data/day=é 5%/{place}.parquet"))
    csv = upload(saved(TABLE, tmp_path / "d.csv.gz"), locate(f"{bucket}/d.csv.gz"))
    for data in (csv, f"{bucket}/my data/", f"{bucket}/my*/**/?.parquet"):
        report = cli("train", data, "--model", f"{bucket}/m", *FIXED, "--report", "s3://bucket/report.json").report
        assert (report["engine"], report["rows"]) == ("local", 400) and report["dual_objective"] == pytest.approx(
            expected
        )
    assert json.loads(locate("s3://bucket/report.json").read())["status"] == "ok"
    assert len([entry for entry in locate(f"{bucket}/m").entries() if locate(entry.path).entries()]) == 1
    cli("predict", csv, "--model", f"{bucket}/m", "--output", f"{bucket}/p.parquet")
    scores = pd.read_parquet(io.BytesIO(locate(f"{bucket}/p.parquet").read()))["score"]
    KernelClassifier.load(f"{bucket}/m").save(f"{bucket}/copy")
    for model in ("m", f"{bucket}/copy"):
        np.testing.assert_allclose(kernmill.load(model).decision_function(TABLE), scores, atol=1e-3)


def test_a_text_file_is_read_in_ranges(cli, bucket, tmp_path):
    local = write_libsvm(tmp_path / "d", *label_sets(500))
    data = upload(local, locate(f"{bucket}/d.svm"))
    ours, theirs = (cli("inspect", path, "--partitions", 7).report for path in (data, local))
    assert ours["rows"] == 500 and ours["value_sum"] == pytest.approx(theirs["value_sum"])
    locate(data).storage.write(f"{bucket}/cut.gz", gzip.compress(local.read_bytes())[:-50])
    cli("inspect", f"{bucket}/cut.gz", check=False).refused("truncated")


def test_mistakes_are_named(cli, bucket, monkeypatch):
    cli("inspect", f"{bucket}/absent", check=False).refused("no such file")
    cli("inspect", "s3://no-such-bucket/rows", check=False).refused("no-such-bucket")
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ValueError, match="cloud extra"):
        kernmill.load(f"{bucket}/m")


def test_a_typo_in_the_configuration_replaces_yesterdays_report(bucket, tmp_path):
    report = locate(f"{bucket}/r.json")
    report.storage.write(report.path, b'{"status": "ok"}')
    (tmp_path / "p.toml").write_text("modle = 'm'")
    assert main(["pipeline", "--config", "p.toml", "--report", report.path]) == 2
    assert json.loads(report.read())["status"] == "failed"


@pytest.mark.parametrize("after_effect", [False, True], ids=["refused", "answer lost"])
@pytest.mark.parametrize("name", COMMANDS)
def test_any_request_may_fail(proxy, bucket, name, after_effect):
    """Against moto, only the requests that change something, and only some commands."""
    if services.programs():
        print(name, fail_each_request(proxy, bucket, name, after_effect), "requests")
    elif (name, after_effect) in (("publish", False), ("update", True)):
        assert fail_each_request(proxy, bucket, name, after_effect, chosen=lambda method: method == "PUT") >= 3
    else:
        pytest.skip("needs a real server: run scripts/test-cluster.sh")


def test_a_manifest_is_replaced_only_if_it_is_the_one_that_was_read(bucket):
    file = locate(f"{bucket}/manifest.json")
    steps = [(b"1", b"0"), (b"1", None), (b"2", None), (b"2", b"0"), (b"2", b"1")]
    assert [file.storage.replace_if(file.path, *step) for step in steps] == [False, True, False, False, True]


def test_spark_tasks_read_and_write_for_themselves(cli, on_spark, bucket):
    data, model, output = (
        upload(write_libsvm("d", *label_sets(200)), locate(f"{bucket}/d")),
        f"{bucket}/m",
        f"{bucket}/p.parquet",
    )
    cli("train", data, "--model", model, "--method", "sml", "--gamma", 4, *on_spark)
    expected = kernmill.load(model).decision_function(label_sets(200)[0])
    for partitions in (3, 2):
        cli("predict", data, "--model", model, "--output", output, "--partitions", partitions, *on_spark)
        names = sorted(entry.name for entry in locate(output).entries())
        assert names[0] == "_SUCCESS" and len(names) == 1 + partitions
        table = pd.concat(pd.read_parquet(io.BytesIO(locate(f"{output}/{name}").read())) for name in names[1:])
        np.testing.assert_allclose(np.stack(table["scores"]), expected, rtol=1e-3)
    assert {
        entry.name for entry in locate(bucket).entries() if entry.is_hidden and locate(entry.path).entries()
    } == set()


def test_the_stores_own_settings_travel_with_the_tasks(bucket, proxy, monkeypatch):
    """They are gone from the environment by the time that the copy is used, as on another machine."""
    own = {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms", "AWS_SSE_KMS_KEY_ID": "key-7", "AWS_DEFAULT_REGION": "eu-west-3"}
    own |= {"AWS_USER_AGENT": "ours", "AWS_TIMEOUT": "9s", "AWS_PAGER": "", "AWS_BUCKET": "other"}
    with monkeypatch.context() as driver:
        driver.delenv("AWS_REGION")
        for name, value in own.items():
            driver.setenv(name, value)
        sent = pickle.dumps(locate(f"{bucket}/file"))
    monkeypatch.delenv("AWS_REGION")
    seen = []
    monkeypatch.setattr(proxy, "policy", lambda _, path, headers: seen.append(headers | {"path": path}) or 200)
    file = pickle.loads(sent)
    file.storage.write(file.path, b"1")
    [headers] = seen
    assert headers["x-amz-server-side-encryption-aws-kms-key-id"] == "key-7" and headers["user-agent"] == "ours"
    assert "/eu-west-3/" in headers["authorization"] and headers["path"].startswith("/bucket/")


def test_a_proxy_and_a_timeout_are_honoured(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_PROXY_URL", f"http://127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("AWS_TIMEOUT", "9s")
    monkeypatch.setattr(proxy, "policy", lambda *_: 404)
    file = locate(f"{bucket}/file")
    assert file.storage.read_if_there(file.path) is None
    assert proxy.requests[0][1].startswith("http://127.0.0.1")  # a proxy is asked for the whole URL
    assert file.storage._store.client_options["timeout"] == "9s"


def test_an_endpoint_of_another_azure_account_is_refused(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "prod")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", "http://127.0.0.1:1/prod")
    with pytest.raises(ValueError, match="names the account dev"):
        locate("abfs://models@dev.dfs.core.windows.net/m")


def test_conditional_puts_are_tried_before_the_fit(cli, bucket, proxy, monkeypatch):
    def ignoring(method, path, headers):
        """Every trial after the first seems to succeed. Taking its condition away would break its signature."""
        if method == "PUT" and "probe" in path:
            trials.append(path)
            return 200 if len(trials) > 1 else None

    trials = []

    data = write_libsvm("d", *label_sets(60))
    assert "conditions" not in cli("train", data, "--model", f"{bucket}/m", *SML).err
    monkeypatch.setattr(proxy, "policy", ignoring)
    assert "ignores the conditions" in cli("train", data, "--model", f"{bucket}/m", *SML).err
    monkeypatch.setattr(proxy, "policy", lambda method, path, headers: 501 if "if-none-match" in headers else None)
    outcome = cli("train", "no-such-data", "--model", f"{bucket}/n", *SML, check=False)
    assert outcome.status and "conditional put" in outcome.err


def test_a_policy_may_allow_only_what_is_inside_the_model(cli, bucket, proxy, monkeypatch):
    inside = bucket.removeprefix("s3:/") + "/m/"
    monkeypatch.setattr(proxy, "policy", lambda _, path, headers: None if inside in path or "?" in path else 403)
    for _ in range(2):
        cli("train", write_libsvm("d", *label_sets(60)), "--model", f"{bucket}/m", *SML)
    assert len(kernmill.load(f"{bucket}/m").classes_) > 1


@pytest.mark.parametrize(
    ("settings", "region"),
    [({}, None), ({"endpoint": "s3.eu-west-3.amazonaws.com"}, "eu-west-3"), ({"endpoint.region": "a"}, "a")],
)
def test_s3a_is_only_passed_by_where_the_region_is_known(monkeypatch, settings, region):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    hadoop = {f"fs.s3a.{name}": value for name, value in (settings | {"access.key": "test"}).items()}
    storage = same_bucket("s3a://bucket/m", hadoop.get)
    assert (storage and storage.settings["aws_region"]) == region
