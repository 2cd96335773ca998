"""Published versions within a model folder.

Each has a manifest in versions/. The live manifest is a copy of one, with the `history` of all that are kept;
a version counts as published only once that history names it.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.schema import Schema
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replace_file
from kernmill.learner.model import Model
from kernmill.store.folder import StoredModel, load_model, save_model, staged
from kernmill.store.manifests import (
    GATED,
    Manifest,
    State,
    commit,
    live_manifest,
    manifest_name,
    read_manifest,
    require_unchanged,
    sealed,
    stored_versions,
    version_manifest,
)


def refuse_taken_name(folder: Location, version: str) -> None:
    """A manifest of that name is what an interrupted run left. Any other file is the user's."""
    file = folder / manifest_name(version)
    if file.stat() and version not in stored_versions(folder):
        raise InputError(f"{file} is in the way, and is no readable version. Move it, or give another --run-id.")


def _write_version(folder: Location, manifest: Manifest) -> None:
    refuse_taken_name(folder, manifest["version"])
    replace_file(folder / manifest_name(manifest["version"]), sealed(manifest))


def _keep_unpublished(folder: Location, live: Manifest | None, name: str) -> list[str]:
    """A live model from train or update should be restorable too. Returns what to add to the history."""
    if not live or live.get("version"):
        return []
    _write_version(folder, live | {"version": name})
    return [name]


def _versions_to_keep(history: list[str], version: str, previous: str | None, keep: int) -> list[str]:
    """The new version, the one that it replaces, and then the newest of the others."""
    by_priority = [name for name in (version, previous, *reversed(history)) if name]
    without_repeats = list(dict.fromkeys(by_priority))
    return without_repeats[:keep]


def publish(
    folder: Location,
    new: tuple[Model, Schema],
    version: str,
    gated_against: Manifest,
    keep: int,
    gated: tuple[Model, Schema] | None = None,
) -> None:
    """Make the model live, unless the live one is no longer that which it was compared with.

    `gated` is the model as it passed the gate, if it has since been fitted on the held-out rows too.
    """
    with staged(folder, *new) as manifest:
        if gated:
            save_model(folder / GATED / manifest["id"], *gated)

        def next_manifest(live: Manifest | None) -> Manifest:
            require_unchanged(folder, live, gated_against)
            added = _keep_unpublished(folder, live, f"before-{version}")
            previous = added[0] if added else (live or {}).get("version")
            earlier = [*(live or {}).get("history", []), *added]
            kept = _versions_to_keep(earlier, version, previous, keep)
            history = [name for name in (*earlier, version) if name in kept]
            published = manifest | {"version": version, "previous": previous, "history": history}
            _write_version(folder, published)
            return published

        commit(folder, next_manifest)
    with suppress(OSError):  # the next run will try again
        _prune_gated(folder)


def as_gated(folder: Location, live: StoredModel, engine: Partitions[Any]) -> StoredModel | None:
    """The live model before it was fitted again. None if it never was, or if that one is gone."""
    own = folder / GATED / live.manifest.get("id", "none")
    if not (live.model.details.get("refitted") and live_manifest(own)):
        return None
    stored = load_model(own, engine)
    return replace(stored, manifest=stored.manifest | {"version": live.manifest.get("version")})


def _prune_gated(folder: Location) -> None:
    """Those whose model has no files left. A writer that is still at work has staged its own."""
    found = (folder / GATED).entries()
    names = {entry.name for entry in folder.entries()} if found else ()
    for entry in found:
        if f"data-{entry.name}" not in names:
            (folder / GATED / entry.name).remove()


def _history(folder: Location, live: Manifest | None) -> list[str]:
    return list(live.get("history", []) if live else stored_versions(folder))


def kept_versions(folder: Location) -> list[str]:
    """Oldest first. If the live manifest is damaged, every version that has a manifest."""
    return _history(folder, State.of(folder).live)


def rollback_target(folder: Location, wanted: str | None) -> str:
    kept = kept_versions(folder)
    version = wanted or read_manifest(folder).get("previous")
    if version not in kept:
        cause = f"has no version {wanted!r}" if wanted else "keeps no earlier version"
        remedy = f"Choose with --to among {', '.join(kept)}." if kept else "Only kernmill pipeline publishes versions."
        raise InputError(f"{folder} {cause}. {remedy}")
    return str(version)


def restore(folder: Location, version: str) -> None:
    def next_manifest(live: Manifest | None) -> Manifest:
        history = _history(folder, live)
        if version not in history:
            raise InputError(f"another writer has pruned the version {version} of {folder}, so nothing was changed.")
        manifest = live if live and live.get("version") == version else version_manifest(folder, version)
        history += _keep_unpublished(folder, live, f"before-rollback-{(live or {}).get('id', '')[:8]}")
        return manifest | {"history": history}

    commit(folder, next_manifest)
