"""A model folder whose records are damaged, and files that are the user's own."""

import os
import shutil
import stat
import time
from pathlib import Path

import pytest

from kernmill.cli import main
from kernmill.core.errors import InputError
from kernmill.io.storage.base import LocalStorage
from remote_support import COMMANDS, SML, published_twice, scores, stream_once


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    published_twice()


def contents():
    return {path: path.read_bytes() for path in Path("m").rglob("*") if path.is_file()}


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text('{"form')], ids=["deleted", "cut"])
def test_a_lost_manifest_stops_every_writer_until_a_rollback(cli, damage):
    live = scores("m")
    damage(Path("m/manifest.json"))
    before = contents()
    for name in ("save", "update", "publish"):
        cli(*COMMANDS[name], "--model", "m", check=False).refused("damaged", "rollback --to", "a, c")
    assert contents() == before
    cli("rollback", "--model", "m", "--to", "c")
    assert scores("m") == live and cli("inspect", "m").report["versions"] == ["a", "c"]
    assert "live_metrics" in cli(*COMMANDS["publish"], "--model", "m").report


def test_a_manifest_that_a_mount_cuts_short_once_is_not_damaged(monkeypatch):
    live, read, cuts = scores("m"), LocalStorage.read, [100]

    def cut_once(storage, path):
        return read(storage, path)[: cuts.pop() if cuts and path.endswith("manifest.json") else None]

    monkeypatch.setattr(LocalStorage, "read", cut_once)
    assert scores("m") == live and not cuts


def test_data_with_no_manifest_is_damaged_and_not_empty(cli):
    cli("train", "a", "--model", "own", *SML)
    os.remove("own/manifest.json")
    cli(*COMMANDS["publish"], "--model", "own", check=False).refused("damaged")
    with pytest.raises(InputError, match="damaged"):
        stream_once("b", "own")


def test_the_users_files_among_the_versions_stay(cli):
    Path("m/versions/notes.txt").write_text("mine")
    Path("m/versions/d.json").write_text("{}")
    shutil.copy("m/versions/a.json", "m/versions/a-copy.json")
    cli(*COMMANDS["publish"], "--model", "m")
    assert sorted(os.listdir("m/versions")) == ["a-copy.json", "b.json", "c.json", "d.json", "notes.txt"]
    assert len(list(Path("m").glob("data-*"))) == 3  # the copy still names a's files
    cli(*COMMANDS["publish"], "--model", "m", "--run-id", "d", check=False).refused("d.json", "in the way")


def test_a_damaged_version_or_receipt_is_named_and_nothing_is_deleted(cli):
    Path("m/versions/a.json").write_text("{")
    for path in Path("m").rglob("*"):
        os.utime(path, (time.time() - 10**6,) * 2)
    before = contents().keys()
    (warning,) = cli(*COMMANDS["save"], "--model", "m").report["warnings"]
    assert "versions/a.json" in warning and before <= contents().keys()
    Path("m/runs/c.json").write_text("[")
    cli(*COMMANDS["publish"], "--model", "m", "--run-id", "c", check=False).refused("runs/c.json")


def test_abandoned_data_goes_by_the_age_of_its_files(cli):
    for name, age in (("data-" + "0" * 16, 10**6), ("data-" + "1" * 16, 60)):
        Path("m", name).mkdir()
        Path("m", name, "arrays.parquet").touch()
        os.utime(f"m/{name}/arrays.parquet", (time.time() - age,) * 2)
    cli(*COMMANDS["save"], "--model", "m")
    assert [Path("m", "data-" + digit * 16).exists() for digit in "01"] == [False, True]


def test_no_output_replaces_a_models_own_file(cli):
    before = contents()
    for report in ("m/manifest.json", "m/versions/a.json", "m/runs/a.json"):
        for extra in ([], ["--no-such-flag"]):
            assert main(["inspect", "a", "--report", report, *extra]) == 2
    cli("export", "--model", "other", "--to", "libsvm", "--output", "m/manifest.json", check=False).refused(
        "belongs to"
    )
    assert contents() == before


def test_an_output_keeps_its_mode_and_its_link(cli):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    cli("predict", "a", "--model", "m", "--output", "link.csv")
    assert Path("link.csv").is_symlink() and Path("private.csv").read_text().count("\n") == 301
    assert stat.S_IMODE(os.stat("private.csv").st_mode) == 0o600


def test_a_killed_attempt_leaves_a_finished_file_whole(monkeypatch):
    path = os.path.abspath("shard")
    LocalStorage().write_whole(path, b"whole content")

    def cut(descriptor):
        os.ftruncate(descriptor, 3)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", cut)
    with pytest.raises(KeyboardInterrupt):
        LocalStorage().write_whole(path, b"whole content")
    assert Path(path).read_bytes() == b"whole content"
