"""A job that is stopped leaves no process behind."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from kernmill.data.synthetic import sphere
from support import write_libsvm


def running_in_group(group):
    listing = subprocess.run(["ps", "-A", "-ww", "-o", "pgid=,stat=,args="], capture_output=True, text=True, check=True)
    rows = (line.split(None, 2) for line in listing.stdout.splitlines())
    return [command for own, state, command in rows if int(own) == group and not state.startswith("Z")]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_a_signal_while_spark_starts_leaves_no_jvm(tmp_path):
    pytest.importorskip("pyspark")
    if not shutil.which("ps"):
        pytest.skip("it lists processes with ps")
    data = write_libsvm(tmp_path / "d", *sphere(100, 3))
    command = [sys.executable, "-m", "kernmill", "train", data, "--model", tmp_path / "m", "--master", "local[1]"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as job:
        try:
            assert eventually(lambda: any("spark.deploy.SparkSubmit" in own for own in running_in_group(job.pid)))
            job.terminate()
            assert job.wait(60) == 128 + signal.SIGTERM
            assert eventually(lambda: not running_in_group(job.pid), 20)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
