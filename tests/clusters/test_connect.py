"""Spark Connect, on a real server."""

import sys
from pathlib import Path

import pytest

import services
from mixed_tables import payments
from support import ROOT, clean_environment, run_process


def test_commands_and_estimators_give_the_results_of_one_process(tmp_path):
    """CI tries two methods, and scripts/test-cluster.sh all of them."""
    if int(pytest.importorskip("pyspark").__version__[0]) < 4:
        pytest.skip("Kernmill needs Spark 4 for Connect")
    program = (Path(__file__).with_name("connect_user.py"), tmp_path, "every" if services.programs() else "some")
    result = run_process(sys.executable, *program, timeout=1500, cwd=tmp_path, PYTHONPATH=f"{ROOT}/lib:{ROOT}/tests")
    assert result.returncode == 0, result.stderr[-6000:]
    assert "bad:2" in result.stderr and "keeps no cache" in result.stderr


SERVER = """
import sys, time
from pyspark.sql import SparkSession
settings = {"plugins": "org.apache.spark.sql.connect.SparkConnectPlugin", "ui.enabled": "false"}
settings |= {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": sys.argv[1]}
settings = {f"spark.{name}": own for name, own in settings.items()}
SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
print("listening", flush=True)
time.sleep(3600)
"""
CLIENT = """
import importlib.util, sys, numpy as np, pandas as pd, kernmill
from pyspark.sql import SparkSession
from kernmill.cli import main
from kernmill.spark import KernelClassifier
assert not importlib.util.find_spec("py4j")
spark, rows = SparkSession.builder.remote(sys.argv[1]).getOrCreate(), pd.read_csv("t.csv")
model = KernelClassifier(featuresCol=list("abc"), method="sml", gamma=0.5).fit(spark.createDataFrame(rows))
model.save("m")
scores = [row["rawPrediction"][1] for row in model.transform(spark.createDataFrame(rows)).collect()]
np.testing.assert_allclose(scores, kernmill.load("m").decision_function(rows), atol=1e-3)
assert main(["train", "t.csv", "--id-col", "id", "--model", "n", "--effort", "quick", "--remote", sys.argv[1]]) == 0
"""


def test_a_client_without_pyspark(real_services, tmp_path):
    [port], log = services.free_ports(1), tmp_path / "server.log"
    payments(300, offset=-1).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "client.py").write_text(CLIENT)
    with services.running([sys.executable, "-c", SERVER, port], log, cwd=tmp_path, env=clean_environment()):
        services.wait_until(lambda: "listening" in log.read_text())
        python, url = services.programs() / "client/bin/python", f"sc://127.0.0.1:{port}"
        result = run_process(python, "client.py", url, cwd=tmp_path, PYTHONPATH=f"{ROOT}/lib")
    assert result.returncode == 0, result.stderr[-6000:]
