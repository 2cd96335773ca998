"""A Delta table's log, read by the deltalake package: the live files, their partition values, and the columns."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote

from kernmill.core.errors import InputError
from kernmill.io.storage.base import Location
from kernmill.io.storage.local import LocalStorage

if TYPE_CHECKING:
    import pyarrow as pa
    from deltalake import DeltaTable

DELTA_LOG = "_delta_log"
_USE_CATALOG = "Give its name in Spark's catalog, with --format table."
# Under these features of the protocol, the live files still hold just the table's rows.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"}
_JUDGED_BY_USE = {"columnMapping", "deletionVectors"}  # they are often declared and unused


@dataclass(frozen=True)
class DeltaLog:
    root: str
    schema: pa.Schema  # without the partition columns
    partition_values: dict[str, dict[str, str | None]]  # for each live file's path

    def joined(self, other: DeltaLog) -> DeltaLog:
        if self.schema.names != other.schema.names:
            raise InputError(f"the Delta tables {self.root} and {other.root} have different columns. Name one of them.")
        return DeltaLog(self.root, self.schema, self.partition_values | other.partition_values)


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
            copy = f"{folder}/{DELTA_LOG}{entry.path.removeprefix(log.path)}"
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            LocalStorage().write(copy, log.storage.read(entry.path))
        yield folder
