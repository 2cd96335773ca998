"""The model folder. New files go beside the old ones, and replacing the manifest is the one step that counts."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernmill import __version__
from kernmill.core.errors import InputError, UnsureCommit
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.schema import Schema
from kernmill.io.storage.base import DRAFT_PREFIX, Location
from kernmill.learner.model import Model
from kernmill.learner.parts import Shard
from kernmill.store.format import (
    FORMAT_VERSION,
    build_model,
    decode_arrays,
    decode_shard,
    describe,
    encode_arrays,
    encode_shard,
)
from kernmill.store.manifests import (
    DATA_FOLDER,
    FORMAT,
    GATED,
    MANIFEST,
    REMEDY,
    RUNS,
    SPARK_METADATA,
    VERSIONS,
    Manifest,
    State,
    commit,
    files_of,
    first_save_mark,
    live_manifest,
    manifest_name,
    read_manifest,
    require_unchanged,
    stored_versions,
)
from kernmill.store.migration import ROWS
from kernmill.store.schemas import build_schema


@dataclass(frozen=True)
class StoredModel:
    model: Model
    schema: Schema
    manifest: Manifest


def _verified(path: str, content: bytes, file: dict[str, Any]) -> bytes:
    if hashlib.sha256(content).hexdigest() != file["sha256"]:
        raise InputError(f"the model is damaged: {path} does not match its checksum. {REMEDY}")
    return content


def load_model(folder: Location, engine: Partitions[Any], version: str | None = None) -> StoredModel:
    """Reads and checks every file. A large model's rows stay on the engine."""
    manifest = read_manifest(folder, version)
    while True:
        try:
            return _load(folder, manifest, engine)
        except (InputError, FileNotFoundError):
            previous, manifest = manifest, read_manifest(folder, version)
            if manifest == previous:  # otherwise a writer replaced the model while we were reading
                raise


def _load(folder: Location, manifest: Manifest, engine: Partitions[Any]) -> StoredModel:
    files = {(folder / file["name"]).path: file for file in files_of(manifest)}
    for path, found in zip(files, folder.storage.look_at_each(list(files), folder.storage.stat), strict=True):
        if found is None:
            raise InputError(f"the model is damaged: {path} is missing. {REMEDY}")
        if not folder.contains(Location(folder.storage, path)):
            raise InputError(f"{path} is a link to a place outside the model's folder. Copy the file in.")
    arrays, *shards = files

    def decode(file: tuple[str, bytes]) -> Shard:
        path, content = file
        return decode_shard(_verified(path, content, files[path]), entry=files[path])

    def shards_of(part: str, keeps_partitions: bool) -> Partitions[Shard]:
        paths = [path for path in shards if files[path].get("part", ROWS) == part]
        if not keeps_partitions:
            return LocalPartitions([decode((path, folder.storage.read(path))) for path in paths])
        decoded = folder.storage.read_each(paths, engine).map(decode).cache("Loading the model")
        decoded.map(lambda shard: len(shard.keys)).collect()  # a damaged file is reported now
        return decoded

    values = decode_arrays(_verified(arrays, folder.storage.read(arrays), files[arrays]))
    return StoredModel(build_model(manifest, values, shards_of), build_schema(manifest["input"], values), manifest)


def refuse_foreign(folder: Location) -> None:
    """A model may only replace a model, or what an interrupted save left. A damaged one must keep no versions."""
    found = folder.stat()
    if found and not found.is_folder:
        raise InputError(f"{folder} is a file, and a model is a folder. Choose another --model path.")
    names = [entry.name for entry in folder.entries()]
    ours = [name for name in names if DATA_FOLDER.fullmatch(name) or name.startswith(DRAFT_PREFIX)]
    if MANIFEST in names and (ours or FORMAT.encode() in (folder / MANIFEST).read()):
        ours.append(MANIFEST)
    for name in names:
        harmless = name in (".DS_Store", GATED) or (name.startswith(".") and name.endswith(".crc"))
        if name not in ours and not harmless and not (name in (VERSIONS, RUNS, SPARK_METADATA) and ours):
            raise InputError(
                f"{folder} holds {name}, which is no part of a Kernmill model. Choose another --model path."
            )
    if VERSIONS in names and stored_versions(folder):
        live_manifest(folder)  # without it, a new model would hide the kept versions


def check_storable(folder: Location) -> None:
    """Before a fit, what would keep its model from being stored."""
    refuse_foreign(folder)
    folder.storage.check_commits(folder.path)


@contextmanager
def staged(folder: Location, model: Model, schema: Schema, base: Manifest | None = None) -> Iterator[Manifest]:
    """Write a model's files and give its manifest, for the caller to commit. What is not committed is removed.

    Shards that were loaded from `base`, the folder's present manifest, are named again instead of being copied.
    """
    contents, identity = model.contents(), uuid.uuid4().hex[:16]
    if contents.function is not None:
        raise InputError("a model with a similarity function of your own cannot be stored: model folders hold no code.")
    refuse_foreign(folder)
    storage, root, data = folder.storage, folder.path, f"data-{identity}"
    reusable = {file["name"] for file in base["shards"]} if base else set()

    def entry(name: str, content: bytes) -> dict[str, Any]:
        return {"name": f"{data}/{name}.parquet", "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}

    def file_of(part: str, shard: Shard) -> tuple[str, bytes | None, dict[str, Any]]:
        if shard.entry and shard.entry["name"] in reusable:
            return "", None, shard.entry | {"part": part}
        content, first = encode_shard(shard), int(shard.keys[0]) if len(shard.keys) else 0
        # The checksum is in the name, so that a late attempt at this task cannot change what another wrote.
        name = f"{part}-{first % 2**64}-{hashlib.sha256(content).hexdigest()[:8]}"
        file = entry(name, content) | {"rows": len(shard.keys), "part": part}
        return f"{root}/{file['name']}", content, file

    mark = folder / first_save_mark(data) if (folder / MANIFEST).stat() is None else None
    try:
        if mark:
            storage.make_folder(root)
            storage.write(mark.path, data.encode())
        storage.make_folder(f"{root}/{data}")
        description, values = describe(contents, schema)
        content = encode_arrays(values)
        arrays = entry("arrays", content)
        storage.write(f"{root}/{arrays['name']}", content)
        shards = []
        for name, part in contents.parts.items():
            if part.has_shards:
                shards += storage.write_each(part.shards.map(partial(file_of, name)), "Saving the model")
        stamp = {"format": FORMAT, "format_version": FORMAT_VERSION, "kernmill_version": __version__, "id": identity}
        yield stamp | description | {"arrays": arrays, "shards": shards}
    except UnsureCommit:
        raise
    except BaseException:
        with suppress(OSError, InputError):
            _discard(folder, identity)
        raise
    if mark:
        with suppress(OSError):
            mark.remove()


def _discard(folder: Location, identity: str) -> None:
    """Remove a model's files, unless it has gone live after all."""
    state = State.of(folder)
    if state.problem or identity in state.lineage:
        return
    for version, manifest in stored_versions(folder).items():
        if manifest["id"] == identity:
            (folder / manifest_name(version)).remove()
    (folder / f"data-{identity}").remove()
    (folder / first_save_mark(f"data-{identity}")).remove()


def save_model(
    folder: Location, model: Model, schema: Schema, base: Manifest | None = None, notes: Manifest | None = None
) -> None:
    """With `base`, only if the folder still holds that model; an empty one stands for none.

    `notes` are further entries for the manifest.
    """
    with staged(folder, model, schema, base) as manifest:

        def next_manifest(live: Manifest | None) -> Manifest:
            if base is not None:
                require_unchanged(folder, live, base)
            versions = {}
            if live and "history" in live:  # they stay, and a rollback returns to the last that was live
                versions = {"history": live["history"], "previous": live.get("version") or live.get("previous")}
            return manifest | versions | (notes or {})

        commit(folder, next_manifest)
