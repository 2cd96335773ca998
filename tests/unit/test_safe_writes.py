import errno
import itertools
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernmill
from kernmill.cli import main
from kernmill.core.errors import InputError
from kernmill.io.storage.base import Entry, LocalStorage, Location
from kernmill.io.storage.safe_writes import replacing_folder
from kernmill.store.manifests import sealed
from kernmill.workflows import updating
from support import label_sets, write_libsvm

SML = ("--method", "sml", "--gamma", 4, "--partitions", 2, "--threads", 1)
PROBE = label_sets(5, seed=9)[0]


@pytest.fixture
def folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        write_libsvm(name, *label_sets(300, seed=seed))
    (tmp_path / "p.toml").write_text('model = "m"\n[gate]\nmax-drop = 1\n[publish]\nkeep = 2\n')
    for name in "ac":
        cli("pipeline", "--config", "p.toml", "--data", name, "--run-id", name, *SML)
    return tmp_path


def scores(path="m"):
    return kernmill.load(path).decision_function(PROBE).round(6).tolist()


class Death(BaseException):
    """As SIGKILL: from this step on, nothing more reaches the disk."""


def failing_at(patch, step, error):
    """Fail the step-th change to the disk. Returns a list that is filled if that step was reached."""
    counter, reached = itertools.count(), []

    def guard(owner, name):
        original = getattr(owner, name)

        def guarded(*arguments, **options):
            if next(counter) == step or (reached and error is Death):
                reached.append(name)
                if name == "fsync" and not os.path.isdir(arguments[0]):
                    os.ftruncate(arguments[0], 10)
                raise error
            return original(*arguments, **options)

        patch.setattr(owner, name, guarded)

    for owner, name in ((os, "fsync"), (os, "replace"), (LocalStorage, "make_folder"), (LocalStorage, "remove")):
        guard(owner, name)
    return reached


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), Death])
@pytest.mark.parametrize(
    "command",
    [
        ("train", "b", "--model", "m", *SML),
        ("update", "b", "--model", "m"),
        ("pipeline", "--config", "p.toml", "--data", "b", "--run-id", "b", *SML),
        ("rollback", "--model", "m", "--to", "a"),
    ],
)
@pytest.mark.long
def test_a_failure_at_any_step_leaves_the_old_model_or_the_new(cli, folder, command, error, capsys):
    shutil.copytree("m", "saved")
    old = scores()
    cli(*command)
    new, outcomes = scores(), set()
    for step in itertools.count():
        shutil.rmtree("m")
        shutil.copytree("saved", "m")
        with pytest.MonkeyPatch.context() as patch:
            reached = failing_at(patch, step, error)
            try:
                status = main(command)
            except Death:
                status = None
        assert "Traceback" not in capsys.readouterr().err
        assert scores() == new if status == 0 else scores() in (old, new)
        outcomes.add(scores() == new)
        if command[0] != "update" or scores() == old:
            cli(*command)
            assert scores() == new
        if not reached:
            break
    assert outcomes == {True, False} and step >= 3


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_a_failed_prediction_leaves_the_old_output(cli, folder, name):
    cli("predict", "a", "--model", "m", "--output", name)
    old, listing = (folder / name).read_bytes(), os.listdir()
    with pytest.MonkeyPatch.context() as patch:
        failing_at(patch, 3, OSError(errno.ENOSPC, "No space left on device"))  # the draft, after the trial write
        outcome = cli("predict", "b", "--model", "m", "--output", name, check=False)
    assert outcome.status == 1 and "No space" in outcome.err and "Traceback" not in outcome.err
    assert "Existing files are unchanged" in outcome.report["error"]
    assert (folder / name).read_bytes() == old and os.listdir() == listing


def test_outputs_never_replace_the_users_files(cli, folder):
    for name in ("mine", "mine.parquet"):
        os.mkdir(name)
        shutil.copy("a", f"{name}/rows.json")
    os.symlink("mine", "link")
    (folder / "d.csv").write_text("x\n1\n")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for command, word in [
        ("train a --model .", "overlaps"),
        ("train a --model a", "overlaps"),
        ("train mine --model link/m", "overlaps"),
        ("train mine/* --model mine", "overlaps"),
        ("train a --model mine", "rows.json"),
        ("train a --model b", "is a file"),
        ("predict a --model m --output mine.parquet", "rows.json"),
        ("predict d.csv --model m --output d.csv", "overlaps"),
        ("predict a --model m --output m/p.csv", "overlaps"),
    ]:
        cli(*command.split(), check=False).refused(word)
    for extra in ([], ["--no-such-flag"], ["--require", "nonsense"]):
        assert main(["evaluate", "mine/rows.json", "--model", "m", "--report", "mine/rows.json", *extra]) == 2
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_concurrent_writers_leave_one_whole_model_and_readers_always_find_one(cli, folder):
    expected = [scores()]
    for name in "ab":
        cli("train", name, "--model", f"alone-{name}", *SML)
        expected.append(scores(f"alone-{name}"))
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(main, ["train", name, "--model", "m", *SML]) for name in "ab" * 15]
        while not all(writer.done() for writer in writers):
            assert scores() in expected
    assert [writer.result() for writer in writers] == [0] * 30 and scores() in expected[1:]
    assert len(list(folder.glob("m/data-*"))) == 3  # the live model and two versions


def test_two_updates_at_once_both_count(cli, folder, monkeypatch):
    rows, both_have_read = cli("inspect", "m").report["model_rows"], threading.Barrier(2)
    waited, update_sml = threading.local(), updating.update_sml

    def after_both_have_read(*arguments):
        if not vars(waited):
            waited.turn = both_have_read.wait(60)
        return update_sml(*arguments)

    monkeypatch.setattr(updating, "update_sml", after_both_have_read)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(main, (["update", name, "--model", "m"] for name in "ab"))) == [0, 0]
    assert cli("inspect", "m").report["model_rows"] == rows + 600


def edit_manifest(change, seal=True):
    def edit(model, shard):
        manifest = json.loads((model / "manifest.json").read_text())
        change(manifest)
        (model / "manifest.json").write_bytes(sealed(manifest) if seal else json.dumps(manifest).encode())

    return edit


def link_outside(model, shard):
    shard.symlink_to(shutil.move(shard, model.parent / "outside"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda model, shard: shard.unlink(), "damaged.*rows-.*missing"),
        (lambda model, shard: shard.write_bytes(shard.read_bytes().replace(b"\x3f", b"\x3e", 1)), "damaged.*checksum"),
        (lambda model, shard: (model / "manifest.json").write_text('{"format": "kernm'), "damaged.*manifest"),
        (edit_manifest(lambda manifest: manifest["params"].update(gamma=5), seal=False), "damaged.*checksum"),
        (edit_manifest(lambda manifest: manifest.update(format_version=99)), "format version 99, newer"),
        (edit_manifest(lambda manifest: manifest["shards"][0].update(name="../a")), "outside"),
        (edit_manifest(lambda manifest: manifest["arrays"].update(name="/a.parquet")), "outside"),
        (link_outside, "outside"),
    ],
)
def test_a_damaged_model_is_refused_by_name_and_can_be_replaced(cli, folder, damage, words):
    cli("train", "a", "--model", "own", *SML)
    damage(folder / "own", next(folder.glob("own/*/rows-*")))
    with pytest.raises(InputError, match=words):
        kernmill.load("own")
    cli("evaluate", "a", "--model", "own", check=False).refused("own")
    cli("train", "a", "--model", "own", *SML)
    assert np.isfinite(scores("own")).all() and (folder / "a").exists()


def test_a_removed_draft_that_a_store_still_lists_is_not_moved(tmp_path):
    class LingeringStore(LocalStorage):
        def replacement(self, path):
            return "write"

        def entries(self, folder):
            return [*super().entries(folder), Entry(f"{folder}/.gone", True, None, 0)]

    with replacing_folder(Location(LingeringStore(), str(tmp_path / "out"))) as draft:
        draft.storage.write((draft / "part").path, b"rows")
    assert sorted(os.listdir(tmp_path / "out")) == ["_SUCCESS", "part"]
