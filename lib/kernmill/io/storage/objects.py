"""S3, Google Cloud Storage and Azure through obstore, with no JVM. Tasks use it as the driver does."""

from __future__ import annotations

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from typing import IO, Any, BinaryIO

from kernmill.core.errors import InputError, warn
from kernmill.io.storage.base import (
    DRAFT_PREFIX,
    ONE_WRITER,
    Entry,
    Location,
    RangeFile,
    Replacement,
    Storage,
    unused_name_beside,
)
from kernmill.io.storage.settings import CLIENT_OPTIONS, settings_for

_RETRIES = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}
_READ_AHEAD = 1 << 16


def locate_object(uri: str) -> Location:
    try:
        import obstore  # noqa: F401
    except ImportError:
        raise InputError(f"{uri} needs the cloud extra. In a clone of Kernmill, run pip install '.[cloud]'.") from None
    root = re.match(r"[^:]+://[^/]+", uri)
    if root is None:
        raise InputError(f"{uri} names no bucket. Write it as SCHEME://BUCKET/PATH.")
    storage = ObjectStorage(root[0], settings_for(root[0]))
    return Location(storage, storage.canonical(uri))


@contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    from obstore import exceptions

    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: there is no such object") from None
    except (exceptions.BaseError, OSError) as error:
        cause = str(error).partition("\n\nDebug source")[0].replace("\n", " ")
        if "NoSuchBucket" in cause:
            raise InputError(f"{path}: there is no such bucket. Check the path and the endpoint.") from None
        is_refusal = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
        raise (PermissionError if is_refusal else OSError)(f"{path}: {cause}") from None


@dataclass(frozen=True)
class ObjectStorage(Storage):
    """One bucket. A folder is there as long as some object's name starts with it."""

    root: str
    settings: dict[str, str] = field(repr=False)  # obstore's, over those that it finds in the environment

    def __getstate__(self) -> dict[str, object]:
        return {"root": self.root, "settings": self.settings}

    @cached_property
    def _store(self) -> Any:
        from obstore.store import from_url

        is_plain = any("endpoint" in name and value.startswith("http:") for name, value in self.settings.items())
        config, client = {}, {"allow_http": str(is_plain).lower()}
        for name, value in self.settings.items():
            if (bare_name := name.partition("_")[2]) in CLIENT_OPTIONS:
                client[bare_name] = value
            else:
                config[name] = value
        options: Any = {"config": config, "client_options": client, "retry_config": _RETRIES}
        with _as_os_errors(self.root):
            return from_url(self.root, **options)

    def _key(self, path: str) -> str:
        return path.removeprefix(self.root).strip("/")

    def _file(self, found: Any) -> Entry:
        return Entry(f"{self.root}/{found['path']}", False, found["size"], found["last_modified"].timestamp())

    def _head(self, path: str) -> Any:
        with suppress(FileNotFoundError), _as_os_errors(path):
            return self._store.head(self._key(path))
        return None

    def _object_at(self, path: str) -> Any:
        """A policy for path/* refuses the path itself every time, and answers for what lies under it."""
        for _attempt in range(2):
            with suppress(PermissionError):
                return self._head(path)
        return self._head(f"{path}/{DRAFT_PREFIX}")

    def stat(self, path: str) -> Entry | None:
        key = self._key(path)
        found = self._object_at(path) if key else None
        if found and found["size"]:
            return self._file(found)
        with _as_os_errors(path):  # some servers answer for a folder as for an empty object
            is_folder = any(self._store.list(key, chunk_size=1)) or not key
        return Entry(path, True, None, 0) if is_folder else found and self._file(found)

    def entries(self, folder: str) -> list[Entry]:
        key = self._key(folder)
        with _as_os_errors(folder):
            found = self._store.list_with_delimiter(key)
        folders = [Entry(f"{self.root}/{prefix}", True, None, 0) for prefix in found["common_prefixes"]]
        return folders + [self._file(own) for own in found["objects"] if own["path"] != key]  # but the folder's marker

    def glob(self, pattern: str) -> list[Entry]:
        found = [Entry(self.root, True, None, 0)]
        for part in self._key(pattern).split("/"):
            folders = [entry for entry in found if entry.is_folder]
            if part == "**":
                for folder in folders:  # it grows on the way
                    folders += [entry for entry in self.entries(folder.path) if entry.is_folder and not entry.is_hidden]
                found = folders
            elif re.search(r"[*?[]", part):
                found = [own for folder in folders for own in self.entries(folder.path) if fnmatchcase(own.name, part)]
            else:
                found = list(filter(None, (self.stat(f"{folder.path}/{part}") for folder in folders)))
        return found

    def canonical(self, path: str) -> str:
        parts = [part for part in self._key(path).split("/") if part not in ("", ".")]
        if ".." in parts:
            raise InputError(f"{path}: an object store has no '..'. Give the whole path.")
        return "/".join([self.root, *parts])

    def link_target(self, path: str) -> str:
        return path

    def read(self, path: str) -> bytes:
        with _as_os_errors(path):
            return bytes(self._store.get(self._key(path)).bytes())

    def reader(self, path: str) -> BinaryIO:
        with _as_os_errors(path):
            found = self._store.head(self._key(path))

        def fetch(start: int, count: int) -> bytes:
            options = {"range": (start, start + count), "if_match": found["e_tag"]}  # so no two versions are mixed
            with _as_os_errors(path):
                return bytes(self._store.get(found["path"], options=options).bytes())

        return io.BufferedReader(RangeFile(found["size"], fetch), _READ_AHEAD)

    @contextmanager
    def writer(self, path: str) -> Iterator[IO[bytes]]:
        """Through a local file, so that nothing is sent if the block fails."""
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with _as_os_errors(path):
                self._store.put(self._key(path), file)

    def write(self, path: str, content: bytes) -> None:
        with _as_os_errors(path):
            self._store.put(self._key(path), content)

    def make_folder(self, path: str) -> None:
        """There is nothing to make."""

    def rename(self, source: str, target: str) -> None:
        """A file only. The server copies it."""
        with _as_os_errors(target):
            self._store.rename(self._key(source), self._key(target))

    def remove(self, path: str) -> None:
        key = self._key(path)
        with suppress(FileNotFoundError), _as_os_errors(path):  # Azure and GCS refuse to delete a missing key
            inside = [found["path"] for page in self._store.list(key) for found in page]
            self._store.delete(inside or key)

    def check_writable(self, folder: str) -> None:
        """In the folder itself, since a policy may allow no more."""
        self._try_writing_in(folder)

    def check_commits(self, folder: str) -> None:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        probe = unused_name_beside(f"{folder}/probe")
        self.write(probe, b"1")
        try:
            for condition in ("create", {"e_tag": '"0"', "version": "1"}):
                with _as_os_errors(folder), suppress(AlreadyExistsError, PreconditionError):
                    self._store.put(self._key(probe), b"2", mode=condition)
                    warn(f"the store of {folder} ignores the conditions of a put. {ONE_WRITER}")
                    return
        except OSError as error:
            raise OSError(f"a model is stored by a conditional put, and a trial of one failed: {error}") from None
        finally:
            with suppress(OSError):
                self.remove(probe)

    def replacement(self, path: str) -> Replacement:
        return "write"

    def replace_if(self, path: str, content: bytes, expected: bytes | None) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        key = self._key(path)
        condition: Any = "create"
        with _as_os_errors(path):
            try:
                if expected is not None:
                    found = self._store.get(key)
                    condition = {name: found.meta[name] for name in ("e_tag", "version") if found.meta[name]}
                    if bytes(found.bytes()) != expected:
                        return False
                self._store.put(key, content, mode=condition)
            except (AlreadyExistsError, PreconditionError, FileNotFoundError):
                return False
        return True
