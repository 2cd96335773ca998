"""What would fail after a fit is found before it; and folders whose dead files must not be read."""

import errno
import json
import os
import threading
from pathlib import Path

import pandas as pd
import pytest

from kernmill.core import threads
from kernmill.io.engine import Engine
from kernmill.io.readers import listing
from kernmill.io.storage.base import LocalStorage
from kernmill.workflows import pipeline, train
from mixed_tables import payments


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    payments(100, offset=-1).to_csv("t.csv", index=False)


@pytest.fixture
def no_fit(monkeypatch):
    for module in (train, pipeline):
        monkeypatch.setattr(module, "fit", lambda *_: pytest.fail("the fit was begun"))


def names_in(pattern):
    return [file.name for file in listing.list_files(Engine().locate(pattern)).files]


def test_folders_that_cannot_be_written(cli, no_fit, monkeypatch):
    def writer(self, path):
        if "/locked/" in path:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(path, "wb")

    monkeypatch.setattr(LocalStorage, "writer", writer)
    Path("locked").mkdir()
    cli("train", "t.csv", "--model", "locked/new/m", check=False).refused("nothing can be written in", "locked")
    Path("p.toml").write_text("[score]\ndata = 't.csv'\noutput = 'locked/p.csv'\n")
    cli("pipeline", "--config", "p.toml", "--data", "t.csv", "--model", "m", check=False).refused("locked")


def test_a_scoring_file_that_lacks_a_column(cli, no_fit):
    pd.read_csv("t.csv").drop(columns="b").to_csv("new.csv", index=False)
    Path("p.toml").write_text("[score]\ndata = 'new.csv'\noutput = 'p.csv'\n")
    outcome = cli("pipeline", "--config", "p.toml", "--data", "t.csv", "--model", "m", "--id-col", "id", check=False)
    outcome.refused("new.csv", "no column 'b'", "Add it")
    assert not Path("m").exists()


def test_running_out_of_memory_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(train, "fit", lambda *_: bytearray(2**60))
    outcome = cli("train", "t.csv", "--model", "m", "--id-col", "id", check=False)
    assert outcome.status == 1 and "--master" in outcome.err and "Traceback" not in outcome.err


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_the_lock_on_blas():
    lock = threads._one_blas_thread._lock
    lock.acquire()
    threading.Timer(0.2, lock.release).start()
    if (child := os.fork()) == 0:
        os._exit(lock.locked())
    assert os.waitpid(child, 0)[1] == 0


def test_a_delta_commit_between_the_listing_and_the_log(monkeypatch):
    deltalake, read = pytest.importorskip("deltalake"), listing.read_delta_log
    deltalake.write_deltalake("table", payments(10))

    def after_a_commit(log):
        deltalake.write_deltalake("table", payments(20), mode="overwrite")
        return read(log)

    monkeypatch.setattr(listing, "read_delta_log", after_a_commit)
    assert [len(pd.read_parquet(f"table/{name}")) for name in names_in("table")] == [20]


def test_a_glob_over_a_delta_table_with_random_prefixes():
    deltalake = pytest.importorskip("deltalake")
    for rows in (10, 20):
        deltalake.write_deltalake("table", payments(rows), mode="overwrite")
    Path("table/Xy").mkdir()
    for file in Path("table").glob("*.parquet"):
        file.rename(f"table/Xy/{file.name}")
    for commit in Path("table/_delta_log").glob("*.json"):
        commit.write_text(commit.read_text().replace('"path":"part-', '"path":"Xy/part-'))
    for pattern in ("table/*/*.parquet", "table/*"):
        assert [len(pd.read_parquet(f"table/Xy/{name}")) for name in names_in(pattern)] == [20]


def test_a_glob_over_icebergs_hashed_folders():
    for path in map(Path, ("table/metadata/v1.metadata.json", "table/data/0101/11/a.parquet")):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    with pytest.raises(ValueError, match="Iceberg"):
        names_in("table/data/*/*/*.parquet")


def test_databricks_commit_markers():
    old, live, retried, unfinished = (f"part-0-tid-{own}-c000.parquet" for own in ("1-a", "2-a", "2-b", "3-a"))
    Path("folder").mkdir()
    for name in (old, live, retried, unfinished, "_started_1", "_started_2", "_started_3"):
        Path("folder", name).write_text("")
    Path("folder/_committed_1").write_text(json.dumps({"added": [old], "removed": []}))
    Path("folder/_committed_2").write_text(json.dumps({"added": [live], "removed": [old]}))
    assert names_in("folder") == names_in("folder/*.parquet") == [live]
