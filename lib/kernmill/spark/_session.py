"""Starting Spark for the command line, and checking that its executors can run Kernmill."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

from pyspark.sql import SparkSession

from kernmill import __version__
from kernmill.core.errors import InputError
from kernmill.spark._frames import is_connect

_checked: weakref.WeakSet[SparkSession] = weakref.WeakSet()
_TASK_ATTEMPTS = 4  # as on a cluster
_SHIPPING = (
    "Install Kernmill and its dependencies in the executors' Python and name it in PYSPARK_PYTHON, or ship the "
    "package with --py-files (scripts/package.sh builds the zip); docs/clusters.md has the commands."
)


@contextmanager
def spark_session(master: str | None, submitted: bool, catalog: bool = False) -> Iterator[SparkSession]:
    """The running session if there is one, else our own, stopped at the end."""
    if (active := SparkSession.getActiveSession()) is not None:
        yield active
        return
    builder = SparkSession.builder.config("spark.ui.showConsoleProgress", "false")
    if master:
        builder = builder.master(_retrying(master))
    if not submitted:  # spark-submit leaves all this to the cluster's configuration
        builder = _configured(builder, master or "")
        builder = builder.enableHiveSupport() if catalog else builder
    with _started(builder) as session:
        yield session


def _configured(builder: SparkSession.Builder, master: str) -> SparkSession.Builder:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError("Spark needs Java 17 or later. Install it (openjdk-17-jre-headless), or set JAVA_HOME.")
    if master and not master.startswith(("local", "spark://", "yarn", "k8s://")):
        raise InputError(f"--master {master} is no Spark master. Use local[N], spark://..., yarn or k8s://...")
    os.environ.setdefault("MASTER", _retrying("local[*]"))  # Spark's last resort, after its configuration
    is_local = master.startswith("local")
    # In local mode the tasks' log is our console, where each failed attempt would print a long trace.
    builder = builder.appName("kernmill").config("spark.log.level", "OFF" if is_local or not master else "ERROR")
    if is_local:
        builder = builder.config("spark.ui.enabled", "false")
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    if not master.startswith(("yarn", "k8s://")):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if _runs_our_python_here(master):
        builder = builder.config("spark.python.daemon.module", "kernmill.spark._daemon")
    if master.startswith("local-cluster"):
        from pyspark.find_spark_home import _find_spark_home

        os.environ.setdefault("SPARK_HOME", _find_spark_home())
    return builder


def _retrying(master: str) -> str:
    """Local mode gives a task one attempt, unless the master's name says otherwise."""
    found = re.fullmatch(r"local(?:\[(\d+|\*)\])?", master)
    return f"local[{found[1] or 1},{_TASK_ATTEMPTS}]" if found else master


@contextmanager
def _started(builder: SparkSession.Builder) -> Iterator[SparkSession]:
    try:
        session = builder.getOrCreate()
    except KeyboardInterrupt as stop:
        # A JVM that is still starting would outlive us for good. Only PySpark's own frame knows its process.
        for frame, _ in traceback.walk_tb(stop.__traceback__):
            for value in frame.f_locals.values():
                if isinstance(value, subprocess.Popen):
                    value.kill()
        raise
    try:
        yield session
    finally:
        session.stop()


def _runs_our_python_here(master: str) -> bool:
    """Whether Spark's daemon can surely import Kernmill, and safely fork afterwards."""
    is_local = re.fullmatch(r"local(\[.*\])?", master) is not None
    is_installed = any(True for _ in distributions(name="kernmill"))  # and not on a path of this process alone
    return is_local and is_installed and sys.platform == "linux" and os.environ["PYSPARK_PYTHON"] == sys.executable


@contextmanager
def connect_session(url: str) -> Iterator[SparkSession]:
    """The running session if it is one over Spark Connect, else our own, stopped at the end."""
    if (active := SparkSession.getActiveSession()) is not None and is_connect(active):
        yield active
        return
    if not all(map(find_spec, ("grpc", "grpc_status", "zstandard"))):
        raise InputError("--remote needs the connect extra. In a clone of Kernmill, run pip install '.[connect]'.")
    if not url.startswith(("sc://", "local")):
        raise InputError("--remote takes the URL of a Spark Connect server, such as sc://HOST:15002.")
    builder = SparkSession.builder
    if url.startswith("local"):  # a server of our own, for trying things out
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings = {"connect.grpc.binding.address": "127.0.0.1", "ui.enabled": "false", "log.level": "OFF"}
        settings["ui.showConsoleProgress"] = "false"
        builder = builder.config(map={f"spark.{name}": value for name, value in settings.items()})
    with _started(builder.remote(_retrying(url))) as session:
        yield session


def check_executors(spark: SparkSession) -> None:
    """One short job, so that a missing package is one message now and not a trace after four retries."""
    if spark in _checked:
        return
    expected = __version__

    def problem(_: int) -> str | None:  # pickled by value, and so runs where Kernmill is missing
        import importlib.util
        import sys

        needed = ("kernmill", "numpy", "scipy", "numba", "pyarrow", "pandas", "sklearn", "threadpoolctl")
        if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
            return f"the executors' Python ({sys.executable}) lacks {', '.join(missing)}."
        version = importlib.import_module("kernmill").__version__
        return None if version == expected else f"the executors have Kernmill {version}, and the driver {expected}."

    def problems(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow as pa

        for _ in batches:
            yield pa.record_batch([pa.array([problem(0)], pa.string())], ["problem"])

    if not is_connect(spark):
        tasks = spark.sparkContext.defaultParallelism
        reports = spark.sparkContext.parallelize(range(tasks), tasks).map(problem).collect()
    elif int(spark.version.partition(".")[0]) < 4:
        raise InputError(f"over Spark Connect, Kernmill needs Spark 4, and the server is {spark.version}.")
    else:
        reports = [row[0] for row in spark.range(1000).mapInArrow(problems, "problem string").collect()]
    for found in filter(None, reports):
        raise InputError(f"{found} {_SHIPPING}")
    _checked.add(spark)
