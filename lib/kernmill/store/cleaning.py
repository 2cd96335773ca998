"""Removing from a model folder what its readable records prove to be unused, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable

from kernmill.core.errors import InputError
from kernmill.io.storage.base import DRAFT_PREFIX, HADOOP_LOCK, LOCAL_LOCK, Location
from kernmill.io.storage.safe_writes import is_abandoned
from kernmill.store.manifests import DATA_FOLDER, Manifest, files_of, manifest_name, stored_versions


def _names(manifests: Iterable[Manifest]) -> set[str]:
    return {file["name"] for manifest in manifests for file in files_of(manifest)}


def _folders(names: set[str]) -> set[str]:
    return {name.partition("/")[0] for name in names}


def clean_up(folder: Location, old: Manifest | None, new: Manifest) -> None:
    """After `new` has replaced `old`. No lock is needed: later manifests name only new files and used ones."""
    if old is None:
        return
    versions, kept = stored_versions(folder), new.get("history", [])
    if unreadable := [version for version in kept if version not in versions]:
        raise InputError(
            f"{folder / manifest_name(unreadable[0])} is missing or damaged, so it cannot be told what that version "
            "needs. Restore the file; or let later runs prune the version, and then remove the file."
        )
    pruned = [version for version in old.get("history", []) if version not in kept and version in versions]
    retired = _names([old, *(versions.pop(version) for version in pruned)])
    in_use = _names([new, *versions.values()])
    folders_in_use = _folders(in_use)

    # A record goes before its files, so that none is left naming what is gone.
    for version in pruned:
        (folder / manifest_name(version)).remove()
    for name in _folders(retired) - folders_in_use:
        (folder / name).remove()
    for name in retired - in_use:
        if _folders({name}) <= folders_in_use:
            (folder / name).remove()
    _remove_abandoned(folder, folders_in_use)


def _remove_abandoned(folder: Location, in_use: set[str]) -> None:
    """What killed writers left. Another writer's data is not yet in any manifest either, so it must be old."""
    for entry in folder.entries():
        is_unused_data = DATA_FOLDER.fullmatch(entry.name) and entry.name not in in_use
        is_draft = entry.name.startswith(DRAFT_PREFIX) and entry.name not in (LOCAL_LOCK, HADOOP_LOCK)
        if (is_unused_data or is_draft) and is_abandoned(folder.storage, entry):
            (folder / entry.name).remove()
