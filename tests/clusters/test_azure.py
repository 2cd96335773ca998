"""Azure Blob, on Azurite."""

import io

import numpy as np
import pandas as pd
import pytest

import kernmill
from kernmill.cli import main
from kernmill.io.engine import Engine
from remote_support import COMMANDS, SML, fail_each_request, published_twice, upload
from support import label_sets

locate = Engine().locate


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores_in(output):
    parts = sorted(entry.path for entry in locate(output).entries() if not entry.is_hidden) or [output]
    return np.stack(pd.concat(pd.read_parquet(io.BytesIO(locate(path).read())) for path in parts)["scores"])


def test_tasks_have_the_drivers_settings_and_the_url_names_the_account(cli, on_spark, container, monkeypatch):
    """The session's workers were started without any of the variables."""
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "prod")
    published_twice()
    data, model = upload("c", locate(f"{container}/c")), f"{container}/m"
    cli("train", data, "--model", model, *SML, *on_spark, "--report", f"{container}.json")
    cli("predict", data, "--model", model, "--output", f"{container}/p.parquet", "--partitions", 3, *on_spark)
    expected = kernmill.load(model).decision_function(label_sets(300, seed=2)[0])
    np.testing.assert_allclose(scores_in(f"{container}/p.parquet"), expected, rtol=1e-3)


@pytest.mark.parametrize("after_effect", [False, True], ids=["refused", "answer lost"])
@pytest.mark.parametrize("name", COMMANDS)
def test_any_request_may_fail(azure_proxy, container, name, after_effect):
    assert fail_each_request(azure_proxy, container, name, after_effect) >= 5


@pytest.mark.parametrize("after_effect", [False, True], ids=["refused", "answer lost"])
@pytest.mark.parametrize("in_parts", [False, True])
def test_any_request_of_a_prediction_may_fail(azure_proxy, container, monkeypatch, in_parts, after_effect):
    monkeypatch.setattr(Engine, "writes_parts", in_parts)  # as on Spark
    published_twice()
    output, expected = f"{container}/p.parquet", kernmill.load("m").decision_function(label_sets(300, seed=1)[0])

    def run(failing=None):
        azure_proxy.fail(failing, after_effect)
        status = main(["predict", "b", "--model", "m", "--output", output, "--partitions", 2, "--quiet"])
        requests = len(azure_proxy.requests)
        azure_proxy.fail(None)
        return status, requests

    run()
    for number in range(run()[1]):
        if run(number)[0]:
            assert run()[0] == 0, number
        np.testing.assert_allclose(scores_in(output), expected, rtol=1e-3)
