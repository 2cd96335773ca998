"""A model folder's records: the live manifest, and those of the kept versions."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernmill.core.errors import InputError
from kernmill.io.storage.base import DRAFT_PREFIX, Location, spare_of
from kernmill.store.format import FORMAT_VERSION

Manifest = dict[str, Any]
MANIFEST, VERSIONS, RUNS, SPARK_METADATA = "manifest.json", "versions", "runs", "metadata"
FORMAT = "kernmill-model"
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
