"""Replacing a file or folder only by a complete new one, and never the user's own."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from kernmill.core.errors import InputError
from kernmill.io.storage.base import Entry, Location, Storage, unused_name_beside

SUCCESS = "_SUCCESS"
_ABANDONED_AFTER = 24 * 3600


def is_abandoned(storage: Storage, entry: Entry) -> bool:
    """Whether a draft is too old to be that of a writer still at work. An object store's folders have no true time."""
    try:
        inside = storage.entries(entry.path) if entry.is_folder else []
    except FileNotFoundError:  # another writer has removed it, or a store still lists a folder that it has emptied
        return False
    if inside:
        return all(is_abandoned(storage, child) for child in inside)
    return entry.modified > 0 and time.time() - entry.modified > _ABANDONED_AFTER


def refuse_overlap(output: Location, inputs: Iterable[Location]) -> None:
    for source in inputs:
        if source.path.startswith("/") != output.path.startswith("/"):  # one is local, and one remote
            continue
        files = [] if source.stat() else source.storage.glob(source.path)
        for taken in [source, *(Location(source.storage, entry.path) for entry in files)]:
            if output.contains(taken) or taken.contains(output):
                raise InputError(
                    f"the output {output} overlaps {taken}, which this run also uses. Choose another path."
                )


@contextmanager
def draft_of(target: Location) -> Iterator[Location]:
    """An unused hidden path beside the target, removed at the end if it is still there."""
    target.storage.make_folder(target.parent.path)
    draft = Location(target.storage, unused_name_beside(target.path))
    prefix = draft.name[: draft.name.rindex("-") + 1]
    for entry in target.parent.entries():
        if entry.name.startswith(prefix) and is_abandoned(target.storage, entry):
            target.storage.remove(entry.path)
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.remove()


def _keep_mode(draft: Location, target: Location, is_folder: bool) -> None:
    """Before anything is written, so that a private output is never open to others."""
    if (old := target.stat()) and old.is_folder == is_folder:
        target.storage.copy_mode(target.path, draft.path)


def _put_in_place(draft: Location, target: Location) -> None:
    """Where that is not one step, the old one steps aside until the new one stands."""
    storage, old, new = target.storage, target.stat(), draft.stat()
    involves_folder = any(entry and entry.is_folder for entry in (old, new))
    if old is None or (not involves_folder and storage.replacement(target.path) == "rename"):
        storage.rename(draft.path, target.path)
        return
    aside = draft.path + "-old"
    storage.rename(target.path, aside)
    try:
        storage.rename(draft.path, target.path)
    except BaseException:
        if target.stat() is None:
            storage.rename(aside, target.path)
        raise
    with suppress(OSError):
        storage.remove(aside)


def _move_objects(draft: Location, target: Location) -> None:
    """An object store renames no folder. The target lacks its _SUCCESS until it has the new files, and no others."""
    storage = target.storage
    names = [entry.name for entry in draft.entries() if not entry.is_hidden]  # some still list a folder they emptied
    if (old := target.stat()) and old.is_folder:
        storage.remove((target / SUCCESS).path)
    elif old:
        target.remove()
    storage.make_folder(target.path)
    list(storage.look_at_each(names, lambda name: storage.rename((draft / name).path, (target / name).path)))
    stale = [(target / name).path for name in {entry.name for entry in target.entries()}.difference(names)]
    list(storage.look_at_each(stale, storage.remove))
    storage.write((target / SUCCESS).path, b"")


@contextmanager
def replacing_folder(target: Location) -> Iterator[Location]:
    """A folder whose visible files become the target's, with a _SUCCESS, if the block ends well."""
    storage, target = target.storage, target.resolved()
    with draft_of(target) as draft:
        storage.make_folder(draft.path)
        _keep_mode(draft, target, is_folder=True)
        yield draft
        for entry in draft.entries():
            if entry.is_hidden and not entry.name.endswith(".crc"):  # what a killed attempt left
                storage.remove(entry.path)
        if storage.replacement(target.path) == "write":
            _move_objects(draft, target)
        else:
            storage.write((draft / SUCCESS).path, b"")
            _put_in_place(draft, target)


@contextmanager
def replacing(target: Location) -> Iterator[IO[bytes]]:
    """A binary file that becomes the target, or what that links to, if the block ends well."""
    storage, target = target.storage, target.resolved()
    if storage.replacement(target.path) == "write":
        with storage.writer(target.path) as file:
            yield file
            if target.entries():  # a folder of parts stands in the way
                target.remove()
        return
    with draft_of(target) as draft:
        with storage.writer(draft.path) as file:
            if draft.stat():  # a remote file appears only at the end
                _keep_mode(draft, target, is_folder=False)
            yield file
        _keep_mode(draft, target, is_folder=False)
        _put_in_place(draft, target)


def replace_file(target: Location, content: bytes) -> None:
    existing = target.stat()
    if existing and existing.is_folder:
        raise InputError(f"{target} is a folder. Name a file to write.")
    if existing and existing.size is None:  # a pipe or a device, which must not be renamed over
        with open(target.path, "wb") as stream:
            stream.write(content)
        return
    with replacing(target) as file:
        file.write(content)
