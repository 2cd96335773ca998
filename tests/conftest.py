import json
import os
import sys

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import services
from kernmill.cli import main

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Tests run side by side, and BLAS's idle threads would spin on the other one's core."""
    import scipy.linalg  # noqa: F401  (loads scipy's own BLAS, so that it is held too)

    with threadpool_limits(1):
        yield


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--quick", action="store_true", help="leave out Spark, child processes and the longer tests")


def uses_spark_session(item):
    """A fixture that asks for the session only in some of its cases calls those cases "spark" or "hadoop"."""
    cases = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "spark" in item.fixturenames or any(isinstance(case, str) and case in ("spark", "hadoop") for case in cases)


def is_quick(item):
    is_in_process = item.path.parent.name in ("unit", "release") and not uses_spark_session(item)
    return is_in_process and not item.get_closest_marker("long")


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the groups
def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))
        if uses_spark_session(item):
            item.add_marker(pytest.mark.xdist_group("spark"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for all the tests. viewfs://test/ shows the temporary folders as a Hadoop file system."""
    from pyspark.sql import SparkSession

    jars = {"spark.driver.extraClassPath": services.s3a_class_path()} if services.programs() else {}
    session = (
        SparkSession.builder.master("local[2,4]")
        .config(map=jars)
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .config("spark.hadoop.fs.viewfs.mounttable.test.link./files", tmp_path_factory.getbasetemp().as_uri())
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    yield session
    session.stop()


@pytest.fixture
def remote(spark, tmp_path_factory):
    return lambda path: f"viewfs://test/files/{path.relative_to(tmp_path_factory.getbasetemp())}"


@pytest.fixture
def cli(capsys, tmp_path_factory):
    """Runs a command in this process. Unless `check` is off, it must succeed."""
    from support import Outcome

    def run(*arguments, check=True):
        report = tmp_path_factory.mktemp("report") / "report.json"
        capsys.readouterr()
        status = main([*map(str, arguments), "--report", str(report)])
        outcome = Outcome(status, *capsys.readouterr(), json.loads(report.read_text(encoding="utf-8")))
        assert status == 0 or not check, outcome.err
        return outcome

    return run


@pytest.fixture
def on_spark(spark):
    return ("--master", "local[2]")


@pytest.fixture(params=["local", "spark"])
def engine_flags(request):
    return request.getfixturevalue("on_spark") if request.param == "spark" else ()
