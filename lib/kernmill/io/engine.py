"""Where the work runs. This is the in-process engine; `kernmill.spark` has the other."""

from __future__ import annotations

from typing import Any

from kernmill.core.blocks import BLOCK_BYTES
from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.io.storage import Entry, LocalStorage, Location, is_remote, local_path
from kernmill.io.text import splits_of

PARTITION_BYTES = 64 << 20


class Engine:
    name = "local"
    writes_parts = False  # whether Parquet output is a folder of parts

    def __init__(self) -> None:
        self.tasks: Partitions[Any] = LocalPartitions([])

    def locate(self, path: str) -> Location:
        if is_remote(path):
            raise InputError(f"{path} needs Spark's file systems. Use --master, or copy it to a local path.")
        return Location(LocalStorage(), local_path(path))

    def task_count(self, files: list[Entry]) -> int:
        """Every core gets equally many partitions, of at most PARTITION_BYTES."""
        cores = self.tasks.cores
        return cores * (1 + sum(file.size or 0 for file in files) // (cores * PARTITION_BYTES))

    def text_pieces(self, source: Location, files: list[Entry], tasks: int) -> tuple[Partitions[Any], bool]:
        """Splits or pieces of the files, and whether they are already in order and spread over the tasks."""
        size = sum(file.size or 0 for file in files)
        split_bytes = max(1, -(-size // (tasks * (1 + size // (tasks * BLOCK_BYTES)))))
        splits = [split for file in files for split in splits_of(file.path, file.size, split_bytes)]
        streams = sum(split.end is None for split in splits)
        return self.tasks.spread(splits, tasks), not streams or streams >= tasks
