"""The log in which a sink of Spark's Structured Streaming lists the files of its finished batches."""

from __future__ import annotations

import json
import re
from urllib.parse import unquote

from kernmill.core.errors import InputError
from kernmill.io.storage.base import Location

SINK_LOG = "_spark_metadata"
_COMPACT = ".compact"  # such a batch's file also lists those of all the batches before it


def committed_paths(log: Location) -> list[str]:
    """As the sink spelled them."""
    names = [entry.name for entry in log.entries() if re.fullmatch(r"\d+(\.compact)?", entry.name)]
    name_of = {int(name.removesuffix(_COMPACT)): name for name in sorted(names)}
    first = max((batch for batch, name in name_of.items() if name.endswith(_COMPACT)), default=0)
    is_live: dict[str, bool] = {}
    for batch in range(first, max(name_of, default=-1) + 1):
        if batch not in name_of:
            raise _damaged(log, f"batch {batch} is missing")
        try:
            _version, *lines = (log / name_of[batch]).read().splitlines()
            for action in map(json.loads, filter(None, lines)):
                is_live[unquote(action["path"])] = action.get("action") != "delete"
        except (ValueError, KeyError, TypeError):
            raise _damaged(log, f"{name_of[batch]} is no list of files") from None
    return [path for path, live in is_live.items() if live]


def _damaged(log: Location, cause: str) -> InputError:
    return InputError(f"{log} is damaged: {cause}. Copy it again; or remove it to read every file, finished or not.")
