"""The one rule by which a model changes: its manifest is replaced in one step, if it is still the one that was read."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterable

from kernmill.core.errors import InputError, UnsureCommit, warn
from kernmill.io.storage.base import DRAFT_PREFIX, HADOOP_LOCK, LOCAL_LOCK, Location
from kernmill.io.storage.safe_writes import is_abandoned, replace_file
from kernmill.store.manifests import (
    DATA_FOLDER,
    MANIFEST,
    Manifest,
    State,
    files_of,
    manifest_name,
    sealed,
    stored_versions,
)

_ATTEMPTS = 50
_EARLIER_IDS = 32


class ConcurrentChange(InputError):
    """Another writer replaced the model since it was read."""


def require_unchanged(folder: Location, live: Manifest | None, base: Manifest | None) -> None:
    """None stands for no model."""
    if (live or {}).get("id") != (base or {}).get("id"):
        raise ConcurrentChange(f"another writer changed {folder} meanwhile, so nothing was written. Run again.")


def pause(attempt: int) -> None:
    """Of random length, so that racing writers do not meet again."""
    time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))


def commit(folder: Location, next_manifest: Callable[[Manifest | None], Manifest]) -> None:
    """`next_manifest` is given the live one, and is asked again if another writer gets there first."""
    for attempt in range(_ATTEMPTS):
        state = State.of(folder)
        new = next_manifest(state.live)
        new["earlier_ids"] = state.lineage[:_EARLIER_IDS]
        if state.live is not None:
            _archive(folder, state.live)
        if _replaced(folder, state, new):
            try:
                clean_up(folder, state.live, new)
            except (OSError, InputError) as error:
                warn(f"the model is stored, but its unused files were left in place: {error}")
            return
        pause(attempt)
    raise ConcurrentChange(f"other writers keep changing {folder}, so nothing was written. Run again.")


def _archive(folder: Location, live: Manifest) -> None:
    """A version's own file may be damaged, or be that of a run with the same id which lost the race."""
    version = live.get("version")
    if version and stored_versions(folder).get(version, {}).get("id") != live["id"]:
        replace_file(folder / manifest_name(version), sealed(live))


def _replaced(folder: Location, before: State, new: Manifest) -> bool:
    """A request can take effect and lose its answer. Its repeat is then refused, so a refusal is checked."""
    try:
        if folder.storage.replace_if((folder / MANIFEST).path, sealed(new), before.content):
            return True
        return _has_landed(folder, before, new)
    except OSError as error:
        try:
            if _has_landed(folder, before, new):
                return True
        except OSError:
            pass
        raise UnsureCommit(str(error)) from None


def _has_landed(folder: Location, before: State, new: Manifest) -> bool:
    now = State.of(folder)
    return now.content == sealed(new) or (new["id"] in now.lineage and new["id"] not in before.lineage)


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
