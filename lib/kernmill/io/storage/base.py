"""What Kernmill needs of a file system, and a path on one."""

from __future__ import annotations

import fcntl
import glob
import io
import os
import re
import shutil
import stat
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, BinaryIO, Literal, TypeVar
from urllib.parse import unquote, urlsplit

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions

T = TypeVar("T")

# How a file is replaced in one step: by renaming another over it, by writing it, or not at all.
Replacement = Literal["rename", "write", "neither"]
DRAFT_PREFIX = ".kernmill-"
# A local lock's file stays, and a Hadoop lock is held while its file is there. A folder may be copied between the two.
LOCAL_LOCK, HADOOP_LOCK = f"{DRAFT_PREFIX}flock", f"{DRAFT_PREFIX}lock"
ONE_WRITER = "Use one writer at a time, or one of two that meet may be lost."
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Entry:
    path: str
    is_folder: bool
    size: int | None  # None for a pipe
    modified: float

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_hidden(self) -> bool:
        return self.name.startswith((".", "_"))


def is_remote(path: str) -> bool:
    has_scheme = re.match(r"(?!file:)[a-z][a-z0-9+.-]+:/", path, re.IGNORECASE) is not None
    return has_scheme and not os.path.lexists(path)


def is_object_uri(path: str) -> bool:
    """Whether it can be reached with no JVM."""
    return re.match(r"(s3|gs|abfss?)://", path) is not None


def unused_name_beside(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{DRAFT_PREFIX}{name[:80]}-{uuid.uuid4().hex[:12]}"


def spare_of(path: str) -> str:
    """Where a file's last content is kept while it is being overwritten in place."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/{DRAFT_PREFIX}last-{name}"


def local_path(path: str) -> str:
    if path.startswith("file:") and not os.path.lexists(path):
        literal = re.sub(r"^file:(//[^/]*)?", "", path)
        is_percent_encoded = "%" in literal and not os.path.lexists(literal)
        path = unquote(urlsplit(path).path) if is_percent_encoded else literal
    return os.path.abspath(os.path.expanduser(path))


class Storage(ABC):
    """Paths are absolute, with / between their parts. Failures are OSErrors."""

    has_folders = True  # an object store has only names

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]: ...

    @abstractmethod
    def glob(self, pattern: str) -> list[Entry]: ...

    @abstractmethod
    def canonical(self, path: str) -> str: ...

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def reader(self, path: str) -> BinaryIO:
        """A seekable file, for the driver to read a small part of."""

    @abstractmethod
    def writer(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A binary file whose content is durable once the block has ended."""

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """The target must not exist, unless it is a file and the `replacement` is "rename" or "write"."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """A file or a whole folder, if it is there."""

    @abstractmethod
    def replacement(self, path: str) -> Replacement: ...

    @abstractmethod
    def replace_if(self, path: str, content: bytes, expected: bytes | None) -> bool:
        """Replace a small file in one step, only if it still holds what is expected; None expects no file."""

    def link_target(self, path: str) -> str:
        """A text that is the same for all the paths that lead to one file or folder."""
        return path

    def check_writable(self, folder: str) -> None:
        """Raises what writing in the folder would. One that is not there yet is not made."""
        nearest = Location(self, folder)
        # A bucket's policy may allow no more than the folder itself.
        while self.has_folders and nearest.stat() is None and nearest.parent != nearest:
            nearest = nearest.parent
        probe = unused_name_beside(f"{nearest.path.rstrip('/')}/probe")
        try:
            self.write(probe, b"1")
        except OSError as error:
            raise type(error)(f"nothing can be written in {nearest} ({error.strerror or error})") from None
        finally:
            with suppress(OSError):
                self.remove(probe)

    def check_commits(self, folder: str) -> None:
        """As `check_writable`, and it warns if `replace_if` cannot keep two writers apart."""
        self.check_writable(folder)

    def copy_mode(self, source: str, target: str) -> None:  # noqa: B027
        """Give the target the source's permissions, where files have them."""

    def read_each(self, paths: list[str], engine: Partitions[Any]) -> Partitions[tuple[str, bytes]]:
        """Whole files, read by the engine's tasks."""

        def read(path: str) -> tuple[str, bytes]:
            try:
                return path, self.read(path)
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(f"{path} cannot be read ({error}). Every machine must see it.") from None

        return engine.spread(paths, max(engine.cores, len(paths) // 16)).map(read)

    def write_each(self, files: Partitions[tuple[str, bytes | None, T]], title: str | None = None) -> list[T]:
        """The tasks write each (path, content, note) that has content, and the notes come back."""

        def write(file: tuple[str, bytes | None, T]) -> T:
            path, content, note = file
            if content is not None:
                self.write_whole(path, content)
            return note

        return files.map(write).collect(title)

    def write_each_here(self, files: Partitions[tuple[str, bytes | None, T]], title: str | None = None) -> list[T]:
        """`write_each`, but by the driver, a few files at a time."""
        notes = []
        for path, content, note in files.stream(title):
            if content is not None:
                self.write(path, content)
            notes.append(note)
        return notes

    def look_at_each(self, paths: list[str], look: Callable[[str], T]) -> Iterator[T]:
        """What `look` finds in each file. It runs on the driver, several at a time, since servers are slow."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            yield from threads.map(look, paths)

    def read_if_there(self, path: str) -> bytes | None:
        try:
            return self.read(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, content: bytes) -> None:
        with self.writer(path) as file:
            file.write(content)

    def write_whole(self, path: str, content: bytes) -> None:
        """Each attempt has its own name until it is complete, so one that is killed cannot cut another's file."""
        if self.replacement(path) == "write":
            self.write(path, content)
            return
        attempt = unused_name_beside(path)
        try:
            self.write(attempt, content)
            self.rename(attempt, path)
        except BaseException:
            with suppress(OSError):
                self.remove(attempt)
            raise


class RangeFile(io.RawIOBase):
    """A remote file, read through a function from (start, most bytes) to its content there."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes], release: Callable[[], object] | None = None):
        self._size, self._fetch, self._release = size, fetch, release
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        content = self._fetch(self._position, count)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        if self._release and not self.closed:
            self._release()
        super().close()


@dataclass(frozen=True)
class Location:
    storage: Storage
    path: str

    def __truediv__(self, name: str) -> Location:
        return Location(self.storage, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path

    @property
    def parent(self) -> Location:
        return Location(self.storage, self.path.rpartition("/")[0] or "/")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def resolved(self) -> Location:
        """With its links followed."""
        return Location(self.storage, self.storage.canonical(self.path))

    def stat(self) -> Entry | None:
        return self.storage.stat(self.path)

    def entries(self) -> list[Entry]:
        found = self.stat()
        return self.storage.entries(self.path) if found and found.is_folder else []

    def read(self) -> bytes:
        return self.storage.read(self.path)

    def remove(self) -> None:
        self.storage.remove(self.path)

    def contains(self, other: Location) -> bool:
        """Whether the other is this path or lies under it."""
        mine, theirs = self.storage.canonical(self.path), other.storage.canonical(other.path)
        return (theirs + "/").startswith(mine.rstrip("/") + "/")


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
