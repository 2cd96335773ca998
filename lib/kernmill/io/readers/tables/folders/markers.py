"""The _started_ID and _committed_ID files, by which Databricks says which of a folder's files count."""

from __future__ import annotations

import json
import re

from kernmill.core.errors import InputError
from kernmill.io.storage.base import Entry, Location, Storage

_TRANSACTION = re.compile(r"-tid-(\d+)-")  # in the name of a file that it wrote


def committed_files(storage: Storage, files: list[Entry]) -> list[Entry]:
    folders = {file.path.rpartition("/")[0] for file in files if _TRANSACTION.search(file.name)}
    dead = {f"{folder}/{name}" for folder in folders for name in _dead_names(Location(storage, folder))}
    return [file for file in files if file.path not in dead]


def _dead_names(folder: Location) -> set[str]:
    """Of the files that a commit removed, and of those that a marked transaction wrote and did not commit."""
    names = {entry.name for entry in folder.entries()}
    added, dead = set[str](), set[str]()
    for marker in (folder / name for name in names if name.startswith("_committed_")):
        try:
            commit = json.loads(marker.read())
            added.update(commit["added"])
            dead.update(commit["removed"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{marker} does not list the files that count. Write the folder again.") from None
    for name in names - added:
        if (found := _TRANSACTION.search(name)) and names & {f"_started_{found[1]}", f"_committed_{found[1]}"}:
            dead.add(name)
    return dead
