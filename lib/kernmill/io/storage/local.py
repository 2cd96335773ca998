"""Local files, and network folders that are mounted as such."""

from __future__ import annotations

import fcntl
import glob
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, BinaryIO, TypeVar

from kernmill.io.storage.base import LOCAL_LOCK, Entry, Replacement, Storage

T = TypeVar("T")


class LocalStorage(Storage):
    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return Entry(path, stat.S_ISDIR(status.st_mode), size, status.st_mtime)

    def _entries(self, paths: Iterable[str]) -> list[Entry]:
        # A link that leads nowhere stays in the list, so that reading it fails instead of losing its rows.
        return [self.stat(path) or Entry(path, False, None, 0) for path in paths]

    def entries(self, folder: str) -> list[Entry]:
        return self._entries([f"{folder}/{name}" for name in os.listdir(folder)])

    def glob(self, pattern: str) -> list[Entry]:
        # The folders that exist are taken literally, even with * or [ in their names.
        root = os.path.dirname(pattern)
        while not os.path.isdir(root):
            root = os.path.dirname(root)
        return self._entries(glob.iglob(glob.escape(root) + pattern[len(root) :], recursive=True))

    def canonical(self, path: str) -> str:
        return os.path.realpath(path)

    def link_target(self, path: str) -> str:
        return os.path.realpath(path)

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def reader(self, path: str) -> BinaryIO:
        return open(path, "rb")

    @contextmanager
    def writer(self, path: str) -> Iterator[IO[bytes]]:
        with open(path, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)
        with suppress(OSError), _opened(os.path.dirname(target)) as folder:  # not every file system syncs folders
            os.fsync(folder)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.remove(path)

    def replacement(self, path: str) -> Replacement:
        return "rename"

    def replace_if(self, path: str, content: bytes, expected: bytes | None) -> bool:
        with _locked(f"{os.path.dirname(path)}/{LOCAL_LOCK}"):
            if self.read_if_there(path) != expected:
                return False
            self.write_whole(path, content)
            return True

    def copy_mode(self, source: str, target: str) -> None:
        shutil.copymode(source, target)

    def look_at_each(self, paths: list[str], look: Callable[[str], T]) -> Iterator[T]:
        return map(look, paths)


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """A file, since the lock of a folder does not reach other machines. The system frees it when the process dies."""
    with _opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
        with suppress(OSError):  # whoever may write to the folder must be able to take it
            os.fchmod(descriptor, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def _opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
