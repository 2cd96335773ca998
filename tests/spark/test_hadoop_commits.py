"""Models on a Hadoop file system that can neither rename over a file nor write one in a single step."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kernmill.core.errors import InputError
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import TRAINING, ReadOptions
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.storage.base import Entry
from kernmill.spark._engine import SparkEngine
from kernmill.spark._frames import frame_table
from kernmill.spark._hadoop import HadoopStorage
from kernmill.store.manifests import read_manifest
from remote_support import COMMANDS, published_twice


@pytest.fixture
def model(remote, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    published_twice()
    return remote(tmp_path / "m")


def test_a_manifest_that_is_cut_while_it_is_written_is_recovered(cli, spark, model, monkeypatch):
    folder, write = SparkEngine(spark).locate(model), HadoopStorage.write

    def cutting(storage, path, content):
        write(storage, path, content[:20] if path.endswith("/manifest.json") else content)
        if path.endswith("/manifest.json"):
            raise OSError("the connection broke")

    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(HadoopStorage, "write", cutting)
            assert cli(*COMMANDS["rollback"], "--model", model, check=False).status == 1
        assert read_manifest(folder)["version"] == "c"
    cli(*COMMANDS["rollback"], "--model", model)
    assert read_manifest(folder)["version"] == "a"


def test_one_of_two_waiters_takes_over_a_stale_lock(spark, model):
    storage, lock = SparkEngine(spark).locate(model).storage, Path("m/lock")
    lock.touch()
    os.utime(lock, (time.time() - 1000,) * 2)
    seen_by_both = storage.stat(f"{model}/lock")
    with storage._locked(f"{model}/lock"), ThreadPoolExecutor(1) as slower:
        slower.submit(storage._move_stale_lock, f"{model}/lock", seen_by_both).result()
        assert lock.exists()


def test_a_lock_that_cannot_be_made_fails_at_once(spark, model, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("it waited"))
    with pytest.raises(OSError):
        SparkEngine(spark).locate(model).storage.replace_if(f"{model}/manifest.json/inside", b"{}", None)


def test_rows_keep_their_numbers_when_they_are_recomputed_inside_a_union(spark):
    frame = spark.range(0, 600, 1, 3).selectExpr("id % 2 AS label", "double(id) AS x")
    blocks = read_table(frame_table(frame, "rows"), "rows", ReadOptions(), TRAINING).blocks
    for cached in spark.sparkContext._jsc.getPersistentRDDs().values():
        cached.unpersist(True)
    both = SparkEngine(spark).tasks.spread([None] * 2).followed_by(blocks).filter(lambda block: block is not None)
    assert both.map(lambda block: int((block.rows == block.X[:, 0]).sum())).collect() == [200] * 3


def test_the_rows_of_a_local_table_are_numbered_in_order(spark):
    frame = spark.sql("SELECT * FROM VALUES (0, 0d), (1, 1d), (0, 2d), (1, 3d) AS rows(label, x)")
    blocks = read_table(frame_table(frame, "rows"), "rows", ReadOptions(), TRAINING).blocks.collect()
    assert [block.rows.tolist() for block in blocks] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("changed", ["1 1:1.00000\n", "0 1:2\n1 1:1\n"], ids=["fewer rows", "another order"])
def test_input_that_has_changed_is_an_error(spark, tmp_path, changed):
    (tmp_path / "d").write_text("1 1:1\n0 1:2\n")
    blocks = read_dataset(SparkEngine(spark), str(tmp_path / "d"), ReadOptions(partitions=1)).blocks
    for cached in spark.sparkContext._jsc.getPersistentRDDs().values():
        cached.unpersist(True)
    (tmp_path / "d").write_text(changed)
    with pytest.raises(InputError, match="other rows than before"):
        blocks.collect()


def test_dynamic_allocation_splits_by_size(spark, monkeypatch):
    engine, files = SparkEngine(spark), [Entry("rows", False, 100 << 20, 0)]
    fixed = engine.task_count(files)
    monkeypatch.setattr(type(spark.conf), "get", lambda *_: "true")
    assert (fixed, engine.task_count(files)) == (2, 12)


def test_another_object_store_is_warned_of_since_its_lock_may_not_hold(spark, model, monkeypatch):
    storage = SparkEngine(spark).locate(model).storage
    storage.check_commits(model)
    files = storage._files

    class Bucket:
        def __getattr__(self, name):
            return (lambda: spark._jvm.java.net.URI("gs://bucket")) if name == "getUri" else getattr(files, name)

    monkeypatch.setattr(storage, "_files", Bucket())
    with pytest.warns(UserWarning, match="may not keep two writers"):
        storage.check_commits(model)
