"""The one rule by which a model changes: its manifest is replaced in one step, if it is still the one that was read."""

from __future__ import annotations

import random
import time
from collections.abc import Callable

from kernmill.core.errors import InputError, UnsureCommit, warn
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replace_file
from kernmill.store.cleaning import clean_up
from kernmill.store.manifests import MANIFEST, Manifest, State, manifest_name, sealed, stored_versions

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
