"""Kernmill's own local session, when a Python worker dies. The worker kills itself, by its own id."""

import sys

import numpy as np
import pytest

import kernmill
from support import label_sets, run_process, write_libsvm

PROGRAM = """
import os, signal, sys
from pyspark import TaskContext
from kernmill.cli import main
from kernmill.spark._partitions import SparkPartitions

cache, deaths = SparkPartitions.cache, int(sys.argv[1])

def die(item):
    task = TaskContext.get()
    if task.partitionId() == 0 and task.attemptNumber() < deaths:
        open(f"death-{task.attemptNumber()}", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return item

SparkPartitions.cache = lambda self, title=None: cache(self.map(die), title)
sys.exit(main(sys.argv[2:]))
"""
SML = ("--method", "sml", "--gamma", 4)


def train_with_deaths(folder, deaths):
    pytest.importorskip("pyspark")
    command = ("train", write_libsvm(folder / "d.svm", *label_sets(200)), "--model", "m", *SML, "--master", "local[2]")
    return run_process(sys.executable, "-c", PROGRAM, deaths, *command, cwd=folder)


def test_a_task_whose_worker_is_killed_is_tried_again(cli, tmp_path):
    result = train_with_deaths(tmp_path, 1)
    assert result.returncode == 0 and (tmp_path / "death-0").exists(), result.stderr
    assert "Traceback" not in result.stderr and "\tat " not in result.stderr
    cli("train", tmp_path / "d.svm", "--model", tmp_path / "expected", *SML)
    ours, expected = (kernmill.load(tmp_path / name).decision_function(label_sets(50)[0]) for name in ("m", "expected"))
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


def test_a_task_that_keeps_failing_is_one_message(tmp_path):
    result = train_with_deaths(tmp_path, 99)
    assert result.returncode == 1 and len(list(tmp_path.glob("death-*"))) == 4
    assert "Traceback" not in result.stderr and "\tat " not in result.stderr, result.stderr
    assert result.stderr.count("error:") == 1 and "at every attempt" in result.stderr
    assert not (tmp_path / "m/manifest.json").exists()
