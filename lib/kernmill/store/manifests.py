"""A model folder's manifests. A model changes only when its manifest, if still as read, is replaced in one step."""

from __future__ import annotations

import hashlib
import json
import random
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernmill.core.errors import InputError, UnsureCommit, warn
from kernmill.io.storage.base import DRAFT_PREFIX, HADOOP_LOCK, LOCAL_LOCK, Location, spare_of
from kernmill.io.storage.safe_writes import is_abandoned, replace_file
from kernmill.store.format import FORMAT_VERSION

Manifest = dict[str, Any]
MANIFEST, VERSIONS, RUNS, SPARK_METADATA = "manifest.json", "versions", "runs", "metadata"
FORMAT = "kernmill-model"
GATED = "gated-models"  # by id, refitted versions as they passed the gate: each is a model folder
DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
REMEDY = "Restore it from a copy, or train it again."
_FILE_NAME = re.compile(DATA_FOLDER.pattern + r"/[\w-]+\.parquet")


def _digest(manifest: Manifest) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def sealed(manifest: Manifest) -> bytes:
    manifest = json.loads(json.dumps(manifest))
    return json.dumps(manifest | {"checksum": _digest(manifest)}, indent=1).encode()


def files_of(manifest: Manifest) -> list[dict[str, Any]]:
    return [manifest["arrays"], *manifest["shards"]]


def manifest_name(version: str) -> str:
    return f"{VERSIONS}/{version}.json"


def first_save_mark(data_folder: str) -> str:
    """The name of a file which says that no manifest has named this data yet, so that none has been lost."""
    return DRAFT_PREFIX + data_folder


def _parsed(folder: Location, name: str, content: bytes) -> Manifest:
    try:
        manifest = json.loads(content)
        if manifest.get("format") != FORMAT:
            raise InputError(f"{folder / name} is not a Kernmill model's manifest. Check the path.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"the model {folder} has format version {manifest['format_version']}, newer than the "
                f"{FORMAT_VERSION} that this Kernmill reads. Upgrade Kernmill."
            )
        for file in files_of(manifest):
            if not _FILE_NAME.fullmatch(file["name"]):
                raise InputError(f"{folder / name} names {file['name']!r}, outside the model's own files. {REMEDY}")
        if manifest["checksum"] != _digest(manifest):
            raise ValueError("wrong checksum")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the model {folder} is damaged: {name} cannot be read ({error}). {REMEDY}") from None
    return dict(manifest)


@dataclass(frozen=True)
class State:
    """The live manifest as it was read. `live` is None if it is absent or unreadable, and `problem` then says why."""

    content: bytes | None
    live: Manifest | None
    problem: str | None = None

    @property
    def lineage(self) -> list[str]:
        """The live model's id, and those of the last models before it."""
        return [self.live["id"], *self.live.get("earlier_ids", ())] if self.live else []

    @staticmethod
    def of(folder: Location) -> State:
        path, problem = (folder / MANIFEST).path, None
        content = folder.storage.read_if_there(path)
        while content is not None and problem is None:
            try:
                return State(content, _parsed(folder, MANIFEST, content))
            except InputError as error:
                # Damage reads the same twice. A mount may cut one reading at the cached size of the manifest before.
                previous, content = content, folder.storage.read_if_there(path)
                if content == previous:
                    problem = str(error)
        if folder.storage.replacement(path) == "neither" and (spare := folder.storage.read_if_there(spare_of(path))):
            with suppress(InputError):
                return State(content, _parsed(folder, MANIFEST, spare))
        return State(content, None, problem)


def live_manifest(folder: Location) -> Manifest | None:
    """None only if the folder holds no model. One that has lost its manifest is refused."""
    state = State.of(folder)
    if state.live is None and state.content is None:
        names = {entry.name for entry in folder.entries()}
        stored = (name for name in names if DATA_FOLDER.fullmatch(name) and first_save_mark(name) not in names)
        if not any((folder / name).entries() for name in stored):
            return None
        state = State.of(folder)  # a first save may have ended meanwhile
    if state.live is not None:
        return state.live
    problem = state.problem or f"the model {folder} is damaged: it has data, and no {MANIFEST}. {REMEDY}"
    if kept := list(stored_versions(folder)):
        remedy = f"Run kernmill rollback --to VERSION with one of {', '.join(kept)}."
        problem = f"{problem.removesuffix(REMEDY).rstrip()} {remedy}"
    raise InputError(problem)


def read_manifest(folder: Location, version: str | None = None) -> Manifest:
    """The live one, or a kept version's. The live one answers for its own version."""
    live = State.of(folder).live if version else live_manifest(folder)
    if live is not None and version in (None, live.get("version")):
        return live
    if version is None:
        raise InputError(f"{folder} is not a Kernmill model: it has no {MANIFEST}. Check the path, or train one.")
    return version_manifest(folder, version)


def version_manifest(folder: Location, version: str) -> Manifest:
    name = manifest_name(version)
    content = folder.storage.read_if_there((folder / name).path)
    if content is None:
        raise InputError(f"the model {folder} is damaged: {name} is missing. {REMEDY}")
    return _parsed(folder, name, content)


def stored_versions(folder: Location) -> dict[str, Manifest]:
    """Every readable manifest in versions/, oldest first, whether or not the live one lists it."""
    found = {}
    for entry in sorted((folder / VERSIONS).entries(), key=lambda entry: (entry.modified, entry.name)):
        if entry.name.endswith(".json") and not (entry.is_hidden or entry.is_folder):
            with suppress(InputError):
                found[entry.name.removesuffix(".json")] = version_manifest(folder, entry.name.removesuffix(".json"))
    return found


def is_model(folder: Location) -> bool:
    """Whether it holds one, whole or not."""
    return any(entry.name == MANIFEST or DATA_FOLDER.fullmatch(entry.name) for entry in folder.entries())


def refuse_writing_into_model(target: Location) -> None:
    """No report or other output may take the place of a model's own file."""
    target = target.resolved()
    if target.name == MANIFEST:
        owner = target.parent
    elif target.parent.name in (VERSIONS, RUNS) or DATA_FOLDER.fullmatch(target.parent.name):
        owner = target.parent.parent
    else:
        return
    if any(DATA_FOLDER.fullmatch(entry.name) for entry in owner.entries()):
        raise InputError(f"{target} belongs to the model {owner}. Choose another path.")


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
