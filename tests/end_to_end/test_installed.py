"""The product as users get it: submitted, shipped as a zip, and installed outside the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyspark
import pytest

import kernmill
from kernmill.data.synthetic import sphere
from support import BIN, ROOT, clean_environment, run_process, spark_submit, write_libsvm

OPTIONS = ("--method", "ss-kmdr", "--C", 1, "--gamma", 1, "--samples", 4, "--smart-size", 300)


@pytest.fixture
def python_without_kernmill(tmp_path):
    """A Python that has the dependencies only: a folder named in a .pth file has its own .pth files ignored."""
    assert run_process(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare").returncode == 0
    (packages,) = (tmp_path / "bare").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "bare/bin/python"
    if run_process(python, "-c", "import kernmill", cwd=tmp_path).returncode == 0:
        pytest.skip("needs an editable install, as scripts/test.sh makes")
    return python


def test_train_on_a_local_cluster_with_the_code_shipped(cli, tmp_path, python_without_kernmill):
    X, y = sphere(2000, 3)
    data = write_libsvm(tmp_path / "data.svm", X, y)
    package = run_process(ROOT / "scripts/package.sh", tmp_path / "kernmill.zip").stdout.strip()
    result = spark_submit(
        "train",
        *(data, "--model", tmp_path / "cluster", "--test", data, "--report", tmp_path / "report.json", *OPTIONS),
        master="local-cluster[2,1,1024]",
        options=["--py-files", package],
        PYSPARK_PYTHON=str(python_without_kernmill),
        SPARK_HOME=str(Path(pyspark.__file__).parent),
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads((tmp_path / "report.json").read_text())["engine"] == "spark"
    cli("train", data, "--model", tmp_path / "local", *OPTIONS)
    scores = [kernmill.load(tmp_path / name).decision_function(X) for name in ("cluster", "local")]
    np.testing.assert_allclose(*scores, atol=2e-3)


@pytest.mark.slow
def test_ending_spark_submit_ends_the_fit_and_leaves_a_report(tmp_path):
    data, report = write_libsvm(tmp_path / "data.svm", *sphere(40_000, 5, noise=1)), tmp_path / "report.json"
    command = [BIN / "spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false", ROOT / "jobs/train.py"]
    command += [data, "--model", tmp_path / "m", "--C", "1e5", "--gamma", "1", "--report", report]
    command += ["--method", "kmdr", "--sample-size", "30000"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True, "start_new_session": True}
    with subprocess.Popen(command, env=clean_environment(), **options) as process:
        try:
            assert any(line.startswith("Training subsamples") for line in process.stdout)
            time.sleep(1.5)
            process.terminate()
            printed = process.communicate(timeout=60)[0]  # left alone, this fit takes hours
            deadline = time.monotonic() + 60
            while not report.exists() and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 143 and "Py4J" not in printed and not (tmp_path / "m").exists()
    assert json.loads(report.read_text())["error"] == "stopped by SIGTERM."


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(tmp_path, python_without_kernmill, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__"))
        assert run_process(sys.executable, "-m", "build", "--wheel", tmp_path / "copy").returncode == 0
        (requirement,) = (tmp_path / "copy/dist").glob("*.whl")
    python = python_without_kernmill
    install = run_process(BIN / "pip", "--python", python, "install", "--no-deps", "--ignore-installed", requirement)
    assert install.returncode == 0, install.stderr
    data = write_libsvm(tmp_path / "data.svm", *sphere(1000, 3))
    command = (python.with_name("kernmill"), "train", data, "--model", "m", "--test", data, "--master", "local[2]")
    result = run_process(*command, *OPTIONS, "--require", "accuracy>0.9", cwd=tmp_path, PYSPARK_PYTHON=str(python))
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_the_demo(cli, spark, tmp_path):
    assert "average_precision" in cli("demo", "--output", tmp_path / "demo").out
    reports = [json.loads(path.read_text()) for path in (tmp_path / "demo").glob("*.json")]
    assert len(reports) >= 4 and all(report["engine"] == "spark" for report in reports)
    assert all(report["metrics"].get("accuracy", report["metrics"].get("micro_f1")) > 0.9 for report in reports)


def test_executors_without_the_package_get_one_message(tmp_path, python_without_kernmill):
    data = write_libsvm(tmp_path / "data.svm", *sphere(20, 2))
    command = (BIN / "kernmill", "train", data, "--model", "m", "--master", "local[1]")
    result = run_process(*command, cwd=tmp_path, PYSPARK_PYTHON=str(python_without_kernmill))
    assert result.returncode == 2 and "lacks kernmill" in result.stderr and "--py-files" in result.stderr
    assert "Traceback" not in result.stderr
