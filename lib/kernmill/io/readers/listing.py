"""The files that a path, a folder or a glob stands for. A folder that keeps a log of its files is read by that log."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

from kernmill.core.errors import InputError
from kernmill.io.storage.base import Entry, LocalStorage, Location, Storage

if TYPE_CHECKING:
    import pyarrow as pa
    from deltalake import DeltaTable

_DELTA_LOG = "_delta_log"
_USE_CATALOG = "Give its name in Spark's catalog, with --format table."
# Under these features of the protocol, the live files still hold just the table's rows.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"}
_JUDGED_BY_USE = {"columnMapping", "deletionVectors"}  # they are often declared and unused
_HUDI_LOG = ".hoodie"
_SINK_LOG = "_spark_metadata"
_LOGS = (_DELTA_LOG, _SINK_LOG, _HUDI_LOG)
_COMPACT = ".compact"  # such a batch's file also lists those of all the batches before it
_TRANSACTION = re.compile(r"-tid-(\d+)-")  # in the name of a file that it wrote


@dataclass(frozen=True)
class DeltaLog:
    root: str
    schema: pa.Schema  # without the partition columns
    partition_values: dict[str, dict[str, str | None]]  # for each live file's path

    def joined(self, other: DeltaLog) -> DeltaLog:
        if self.schema.names != other.schema.names:
            raise InputError(f"the Delta tables {self.root} and {other.root} have different columns. Name one of them.")
        return DeltaLog(self.root, self.schema, self.partition_values | other.partition_values)


_Record = DeltaLog | list[str]  # what a log says: a sink's has only paths


@dataclass(frozen=True)
class Listing:
    source: Location
    files: list[Entry]  # in name order
    delta: DeltaLog | None = None

    @property
    def declared_schema(self) -> pa.Schema | None:
        """The columns that a Delta log declares, if it answers for all the files."""
        if self.delta and all(file.path in self.delta.partition_values for file in self.files):
            return self.delta.schema
        return None


def list_files(source: Location) -> Listing:
    """A path that exists is taken literally, and a file that is named outright is read whatever lies around it."""
    named = source.stat()
    if named and not named.is_folder:
        return Listing(source, [named])
    # A log is read before the files are listed, so that a commit in between names no file that the list lacks.
    records: dict[str, _Record] = {}
    while True:
        tops = [named] if named else _matches(source)
        files, logs_inside = _walk(source.storage, tops)
        around = _folders_around(source, tops)
        logs = logs_inside + [log for folder in around for log in _logs_of(folder) if log not in logs_inside]
        if all(log.path in records for log in logs):
            break
        records |= {log.path: _read_log(log) for log in logs}
    listing = Listing(source, sorted(_committed_files(source.storage, files), key=lambda file: file.path))
    for log in logs:
        listing = _by_log(listing, log, records[log.path], is_whole=log in logs_inside)
    if listing.delta is None:  # a Delta table may keep Iceberg's metadata as well
        _refuse_iceberg(listing, around)
    return listing


def rewriting_format(folder: Location) -> str | None:
    """The name of the folder's table format, if it is one in which files outlive their rows."""
    if (folder / _DELTA_LOG).stat():
        return "Delta"
    if (folder / _HUDI_LOG).stat():
        return "Hudi"
    return "Iceberg" if _is_iceberg(folder) else None


def _matches(pattern: Location) -> list[Entry]:
    found = [entry for entry in pattern.storage.glob(pattern.path) if not _is_passed_over(entry)]
    if not found:
        raise InputError(f"{pattern}: there is no such file or folder. Check the path.")
    return found


def _is_passed_over(entry: Entry) -> bool:
    is_partition = entry.is_folder and entry.name.startswith("_") and "=" in entry.name
    is_lock = entry.name.startswith("~$")  # Excel keeps one beside a workbook that is open
    return is_lock or (entry.is_hidden and not is_partition)


def _walk(storage: Storage, tops: list[Entry]) -> tuple[list[Entry], list[Location]]:
    """The files at or under the tops, each once however many links lead to it, and the logs met on the way."""
    files, logs, seen = [], [], set()
    pending: deque[tuple[Entry, str]] = deque()

    def add(entries: list[Entry]) -> None:
        """Links wait for all else, so that a file keeps its real path, whose folder names may be columns."""
        parents = {Location(storage, entry.path).parent.path for entry in entries}
        parent_targets = {parent: storage.link_target(parent) for parent in parents}
        for entry in sorted(entries, key=lambda entry: entry.path):
            target = storage.link_target(entry.path)
            parent = Location(storage, entry.path).parent.path
            if target == f"{parent_targets[parent]}/{entry.name}":
                pending.appendleft((entry, target))
            else:
                pending.append((entry, target))

    add(tops)
    while pending:
        entry, target = pending.popleft()
        if target in seen:
            continue
        seen.add(target)
        if entry.is_folder:
            inner = storage.entries(entry.path)
            logs += [Location(storage, child.path) for child in inner if child.is_folder and child.name in _LOGS]
            add([child for child in inner if not _is_passed_over(child)])
        else:
            files.append(entry)
    return files, logs


def _folders_around(source: Location, tops: list[Entry]) -> list[Location]:
    """Where a table's own folder may be, if the user named only its partitions, or its files by a glob."""

    def may_be_part(folder: Location) -> bool:
        is_matched = not f"{source}/".startswith(f"{folder}/")  # by a wildcard, as a table's hashed folders are
        return is_matched or "=" in folder.name or folder.name == "data"  # Iceberg keeps its files in data/

    around: dict[str, Location] = {}
    for top in tops:
        inner = Location(source.storage, top.path)
        is_part = not top.is_folder or may_be_part(inner)
        while is_part and not _is_root(inner):
            inner = around[inner.parent.path] = inner.parent
            is_part = may_be_part(inner)
    return list(around.values())


def _is_root(folder: Location) -> bool:
    return re.fullmatch(r"([^:/]+:(//[^/]*)?)?/?", folder.path) is not None


def _logs_of(folder: Location) -> list[Location]:
    with suppress(OSError):  # the user may have the right to read only the part that they named
        return [folder / name for name in _LOGS if (folder / name).stat()]
    return []


def _is_iceberg_metadata(file: Entry) -> bool:
    return file.path.endswith(f"/metadata/{file.name}") and ".metadata.json" in file.name


def _is_iceberg(folder: Location) -> bool:
    with suppress(OSError):  # as in `_logs_of`
        return any(map(_is_iceberg_metadata, (folder / "metadata").entries()))
    return False


def _refuse_iceberg(listing: Listing, around: list[Location]) -> None:
    for file in filter(_is_iceberg_metadata, listing.files):
        raise _needs_catalog(Location(listing.source.storage, file.path).parent.parent, "an Iceberg")
    for folder in filter(_is_iceberg, around):
        raise _needs_catalog(folder, "an Iceberg")


def _needs_catalog(folder: Location, kind: str) -> InputError:
    return InputError(f"{folder} is {kind} table, whose files also hold deleted and replaced rows. {_USE_CATALOG}")


def _read_log(log: Location) -> _Record:
    if log.name == _HUDI_LOG:
        raise _needs_catalog(log.parent, "a Hudi")
    return read_delta_log(log) if log.name == _DELTA_LOG else _committed_paths(log)


def _by_log(listing: Listing, log: Location, record: _Record, is_whole: bool) -> Listing:
    """Without the files that the log does not list. `is_whole` says that all of the log's folder was walked."""
    root = log.parent
    prefix = f"{root}/"
    found = {file.path.removeprefix(prefix) for file in listing.files if file.path.startswith(prefix)}
    if isinstance(record, DeltaLog):
        logged = [path.removeprefix(prefix) for path in record.partition_values]
        listing = replace(listing, delta=listing.delta.joined(record) if listing.delta else record)
    else:
        logged = [_longest_ending(path, found) for path in record]
    for path in logged:
        is_asked_for = is_whole or f"{prefix}{path}".startswith(f"{listing.source}/")
        if is_asked_for and path not in found:
            raise InputError(f"{log} lists the file {path}, which is not in {root}. Copy the whole folder again.")
    dead = {prefix + path for path in found.difference(logged)}
    return replace(listing, files=[file for file in listing.files if file.path not in dead])


def _longest_ending(path: str, found: set[str]) -> str:
    """A sink logs whole paths, and its folder may have been moved since. One that is not found stays whole."""
    parts = path.split("/")
    endings = ("/".join(parts[first:]) for first in range(len(parts)))
    return next((ending for ending in endings if ending in found), path)


def _committed_paths(log: Location) -> list[str]:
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


def _committed_files(storage: Storage, files: list[Entry]) -> list[Entry]:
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


def read_delta_log(log: Location) -> DeltaLog:
    import pyarrow as pa

    root = log.parent.path
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f"{root} is a Delta table, which needs the delta extra. In a clone of Kernmill, run pip install '.[delta]'."
        ) from None
    try:
        with _local_table(log) as folder:
            table = DeltaTable(folder)
            actions = pa.table(table.get_add_actions(flatten=True))
            _refuse_features(root, table, actions)
            return _live_files(root, table, actions)
    except (DeltaError, json.JSONDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{log} cannot be read ({cause}). It may be incomplete, or too new. {_USE_CATALOG}") from None


def _refuse_features(root: str, table: DeltaTable, actions: pa.Table) -> None:
    features = set(table.protocol().reader_features or ())
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unreadable = "column mapping"
    elif (
        "deletionVectors" in features
        and len(actions)
        and actions["deletion_vector.storageType"].null_count < len(actions)
    ):
        unreadable = "deletion vectors"
    else:
        unreadable = ", ".join(sorted(features - _HARMLESS_FEATURES - _JUDGED_BY_USE))
    if unreadable:
        raise InputError(f"{root} is a Delta table with {unreadable}, which its files do not show. {_USE_CATALOG}")


def _live_files(root: str, table: DeltaTable, actions: pa.Table) -> DeltaLog:
    import pyarrow as pa

    keys = table.metadata().partition_columns
    schema = pa.schema([field for field in pa.schema(table.schema().to_arrow()) if field.name not in keys])
    if not len(actions):
        return DeltaLog(root, schema, {})
    values = {key: actions[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys}
    partition_values = {}
    for row, path in enumerate(actions["path"].to_pylist()):
        if ":/" in path or path.startswith("/"):
            raise InputError(f"{root} is a shallow clone of a Delta table, whose files lie elsewhere. {_USE_CATALOG}")
        partition_values[f"{root}/{unquote(path)}"] = {key: values[key][row] for key in keys}
    return DeltaLog(root, schema, partition_values)


@contextmanager
def _local_table(log: Location) -> Iterator[str]:
    """deltalake knows nothing of Hadoop's settings, so it gets a copy of such a log, from its last checkpoint on."""
    if isinstance(log.storage, LocalStorage):
        yield log.parent.path
        return
    checkpoint = log / "_last_checkpoint"
    first_version = json.loads(checkpoint.read())["version"] if checkpoint.stat() else 0
    with tempfile.TemporaryDirectory() as folder:
        for entry in log.entries() + (log / "_sidecars").entries():
            version = entry.name.partition(".")[0]
            if entry.is_folder or (version.isdigit() and int(version) < first_version):
                continue
            copy = f"{folder}/{_DELTA_LOG}{entry.path.removeprefix(log.path)}"
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            LocalStorage().write(copy, log.storage.read(entry.path))
        yield folder
