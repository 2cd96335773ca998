"""What Spark's watch over a folder would miss: a table with a log, and a new file under a name that it has seen."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress

from kernmill.core.errors import InputError
from kernmill.io.readers.listing import rewriting_format
from kernmill.io.storage.base import Entry, Location
from kernmill.io.storage.safe_writes import replace_file

_RECORD = "kernmill-files.json"  # in the checkpoint: each file's batch, size and time, by its path


class WatchedFolder:
    """The driver holds about 300 bytes for each file that the stream has read, as Spark itself does."""

    def __init__(self, folder: Location, checkpoint: Location) -> None:
        found = folder.stat()
        if found is None or not found.is_folder:
            raise InputError(f"{folder} is not a folder. A stream watches one for new files.")
        outer = folder
        with suppress(OSError):  # the user may have the right to read only the part that they named
            while "=" in outer.name or outer.name == "data":  # a partition, or Iceberg's files
                outer = outer.parent
                _refuse_table(outer)
        self._folder, self._record = folder, checkpoint / _RECORD
        commits = (entry.name for entry in (checkpoint / "commits").entries())
        self.last_finished = max((int(name) for name in commits if name.isdigit()), default=-1)
        self._read: dict[str, list[float]] = {}
        if self._record.stat():
            self._read = json.loads(self._record.read())
        elif self.last_finished >= 0:  # with no record, later changes are judged against the files as they are now
            self.note_reading(self.last_finished, list(self._files()))

    def note_reading(self, batch: int, files: list[Entry]) -> None:
        self._read |= {file.path: [batch, file.size or 0, file.modified] for file in files}
        replace_file(self._record, json.dumps(self._read).encode())

    def check(self) -> None:
        """A file of an unfinished batch may change: that batch comes again, and reads it as it is then."""
        for file in self._files():
            batch, *state = self._read.get(file.path, [self.last_finished + 1])
            if batch <= self.last_finished and state != [file.size or 0, file.modified]:
                raise InputError(
                    f"{file.path} has changed since batch {batch} read it, and a stream reads each name once. If its "
                    "rows are new, give it a new name; if they were read already, remove it. Then start again."
                )

    def _files(self) -> Iterator[Entry]:
        folders, seen = [self._folder], set()
        for folder in folders:  # it grows on the way
            with suppress(FileNotFoundError):  # a folder whose files were read may be removed at any time
                if (target := folder.storage.link_target(folder.path)) in seen:
                    continue
                seen.add(target)
                _refuse_table(folder)
                for entry in folder.entries():
                    if not entry.is_folder:
                        yield entry
                    elif not entry.is_hidden or "=" in entry.name:
                        folders.append(Location(folder.storage, entry.path))


def _refuse_table(folder: Location) -> None:
    if name := rewriting_format(folder):
        raise InputError(
            f"{folder} is a table in the {name} format, whose files also hold deleted and rewritten rows. "
            "Watch a folder of plain files, or export the table's new rows and give them to kernmill update."
        )
