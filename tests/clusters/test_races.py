"""Racing writers lose no row, wherever the model is."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernmill.io.engine import Engine
from kernmill.spark._engine import SparkEngine
from kernmill.store.folder import load_model
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.train import train
from kernmill.workflows.updating import update
from remote_support import published_twice, race_first_batches
from support import label_sets, write_libsvm


@pytest.fixture
def two_mounts(real_services, tmp_path):
    if not shutil.which("bindfs"):
        pytest.skip("needs bindfs")
    folder, *mounts = (tmp_path / name for name in ("shared", "first", "second"))
    for own in (folder, *mounts):
        own.mkdir()
    for mount in mounts:
        if subprocess.run(["bindfs", "--multithreaded", "--enable-lock-forwarding", folder, mount]).returncode:
            pytest.skip("needs the right to mount with FUSE")
    yield mounts
    for mount in mounts:
        subprocess.run(["fusermount", "-u", mount], check=True)


@pytest.fixture(params=["local", "two_mounts", "bucket", "container", "s3a", "hdfs"])
def place(request, tmp_path, monkeypatch):
    """An engine, and two ways to one model folder."""
    monkeypatch.chdir(tmp_path)
    if request.param == "local":
        return Engine(), ["new"] * 2
    request.getfixturevalue("real_services")  # moto's conditional put is not one step under threads
    found = request.getfixturevalue(request.param)
    engine = SparkEngine(request.getfixturevalue("spark")) if request.param in ("s3a", "hdfs") else Engine()
    return engine, [f"{own}/new" for own in (found if isinstance(found, list) else [found] * 2)]


def rows_in(engine, model):
    return load_model(engine.locate(model), engine.tasks).model.details["model_rows"]


def test_eight_updates(place):
    engine, models = place
    first, *files = (str(write_libsvm(f"d{seed}", *label_sets(30 + seed, seed=seed))) for seed in range(9))
    train(Runtime(engine), Source(first), models[0], Request(method="sml", gamma=4))

    def add(file, model):
        update(Runtime(engine), Source(file), model)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, files, models * 4))
    assert rows_in(engine, models[1]) == sum(range(30, 39))


def test_a_longer_manifest_is_read_whole_through_another_mount(two_mounts, tmp_path):
    engine, (writing, reading) = Engine(), (f"{mount}/m" for mount in two_mounts)
    data = Source(str(write_libsvm(tmp_path / "d", *label_sets(30))))
    train(Runtime(engine), data, writing, Request(method="sml", gamma=4))
    for batches in range(2, 7):
        os.stat(f"{reading}/manifest.json")  # the mount keeps this size for a second
        update(Runtime(engine), data, writing)
        assert rows_in(engine, reading) == 30 * batches


def test_two_first_batches(place, monkeypatch):
    engine, models = place
    published_twice()
    race_first_batches(monkeypatch, models, engine)
    assert rows_in(engine, models[0]) == 600
