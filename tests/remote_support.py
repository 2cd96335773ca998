"""Work on remote folders that several tests share."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import kernmill
from kernmill.cli import main
from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.store.folder import load_model
from kernmill.store.versions import kept_versions
from kernmill.workflows import streaming
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from support import label_sets, write_libsvm

SML = ("--method", "sml", "--gamma", 4, "--partitions", 1, "--threads", 1, "--quiet")
PROBE = label_sets(5, seed=9)[0]
COMMANDS = {
    "first save": ("train", "b", *SML),
    "save": ("train", "b", *SML),
    "update": ("update", "b", "--quiet"),
    "publish": ("pipeline", "--config", "p.toml", "--data", "b", "--run-id", "b", *SML),
    "rollback": ("rollback", "--to", "a", "--quiet"),
}


def scores(path):
    return kernmill.load(path).decision_function(PROBE).round(5).tolist()


def copy_folder(source, target):
    for entry in source.entries():
        if entry.is_folder:
            copy_folder(source / entry.name, target / entry.name)
        else:
            target.storage.make_folder(target.path)
            target.storage.write((target / entry.name).path, (source / entry.name).read())


def upload(path, target):
    target.storage.write(target.path, Path(path).read_bytes())
    return target.path


def published_twice():
    """In the working folder: the data files a, b and c, and the model m with the versions a and c."""
    for seed, name in enumerate("abc"):
        write_libsvm(name, *label_sets(300, seed=seed))
    Path("p.toml").write_text("[gate]\nmax-drop = 1\n[publish]\nkeep = 2\n")
    for name in "ac":
        assert main(["pipeline", "--config", "p.toml", "--model", "m", "--data", name, "--run-id", name, *SML]) == 0


@dataclass
class Batch:
    stream_id: str
    number: int
    read: object


def stream_once(name, model, engine=None):
    """A stream's first batch, which is the file of this name."""
    runtime = Runtime(engine or Engine())
    batch = Batch(f"stream-{name}", 0, partial(Source(name).read_all, runtime.engine))
    stream = streaming.Stream(Source(name), f"checkpoint-{name}", [batch])
    return streaming.learn_from_stream(runtime, stream, model, Request(method="sml", gamma=4))


def race_first_batches(monkeypatch, models, engine=None):
    """Two streams, of the files a and b, both of which have found no model."""
    both_have_fitted, fit = threading.Barrier(2), streaming.fit

    def waiting(*arguments):
        fitted = fit(*arguments)
        both_have_fitted.wait(120)
        return fitted

    monkeypatch.setattr(streaming, "fit", waiting)
    with ThreadPoolExecutor(2) as pool:
        assert [totals.rows for totals in pool.map(stream_once, "ab", models, [engine] * 2)] == [300, 300]


def version_scores(folder, version):
    model = load_model(folder, Engine().tasks, version).model
    return model.scorer()(PROBE).scores.round(5).tolist()


def fail_each_request(proxy, bucket, name, after_effect, as_seen=lambda uri: uri, chosen=lambda method: True):
    """Runs a command once for each of its requests, which fails. Returns how many those were.

    `as_seen` gives the URI that the command is given for an s3:// folder.
    """
    published_twice()
    locate, is_first = Engine().locate, name == "first save"
    old, versions = None if is_first else scores("m"), {own: version_scores(locate("m"), own) for own in "ac"}
    numbers = itertools.count()

    def fresh_model():
        uri = f"{bucket}/m{next(numbers)}"
        if not is_first:
            copy_folder(locate("m"), locate(uri))
        return uri

    def run(uri, failing=None):
        proxy.fail(failing, after_effect)
        status = main([*COMMANDS[name], "--model", as_seen(uri)])
        requests = proxy.requests
        proxy.fail(None)
        return status, requests

    status, requests = run(uri := fresh_model())
    assert status == 0
    new, uri = scores(uri), fresh_model()
    failing = [number for number, (method, _) in enumerate(requests) if chosen(method)]
    for number in failing:
        status, made = run(uri, number)
        if status and all(method in ("GET", "HEAD") for method, _ in made):
            continue  # it changed nothing, so the next attempt is its rerun
        found = scores(uri) if locate(f"{uri}/manifest.json").stat() else None
        assert found == new if status == 0 else found in (old, new), (number, requests[number], status)
        if not is_first:
            kept = kept_versions(locate(uri))
            assert kept == (["c", "b"] if name == "publish" and found == new else ["a", "c"]), requests[number]
            assert all(version_scores(locate(uri), own) == versions[own] for own in set(kept) - {"b"})
        if status and (name != "update" or found == old):
            assert run(uri)[0] == 0 and scores(uri) == new, requests[number]
        uri = fresh_model()
    return len(failing)


def check_partitions(engine):
    """What each kind of Spark session must do alike. Ten tasks are more than one merge takes."""
    numbers = engine.spread(range(30), 10).cache()
    assert numbers.map(lambda n: [n]).fold(lambda a, b: a + b) == list(range(30))
    # The first job brings one item of each task, and the batches after it begin and end inside tasks.
    assert list(numbers.stream(budget=70)) == list(range(30))
    letters = engine.spread([(1, "b"), (0, "a")])
    met = letters.crossed(2, engine.spread("xyz"), lambda a, b: [a + b], lambda a, b: a + b)
    assert list(map(sorted, met.collect())) == [["ax", "ay", "az"], ["bx", "by", "bz"]]

    def keyed(number):
        if number == 3:
            raise InputError("3 is bad input")
        return number % 2, number

    with pytest.raises(InputError, match="3 is bad input"):
        engine.spread(range(6), 2).map(keyed).group(2).collect()
