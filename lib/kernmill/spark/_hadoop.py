"""Hadoop's file systems (HDFS, S3 and the rest), reached through the driver's JVM."""

from __future__ import annotations

import io
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, BinaryIO, TypeVar

from pyspark.errors import IllegalArgumentException
from pyspark.sql import Row, SparkSession

from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import Partitions
from kernmill.io.storage.base import HADOOP_LOCK, ONE_WRITER, Entry, RangeFile, Replacement, Storage, spare_of
from kernmill.spark._hadoop_writing import write_in_tasks
from kernmill.spark._jobs import Py4JJavaError
from kernmill.spark._partitions import SparkPartitions
from kernmill.spark._s3a import same_bucket

T = TypeVar("T")
_STALE_LOCK_SECONDS = 120
_RENAMES_IN_ONE_STEP = ("hdfs", "webhdfs", "swebhdfs")


def literal(path: str) -> str:
    """Spark's readers take every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def respelling(paths: list[str]) -> Callable[[str], str]:
    """Spark may spell a path's scheme and host in its own way. This gives our spelling for Spark's."""

    def without_host(path: str) -> str:
        return re.sub(r"^[^:/]+:(//[^/]*)?", "", path)

    ours = {without_host(path): path for path in paths}
    return lambda path: ours.get(without_host(path), path)


@contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        cause = str(error.java_exception.toString()).splitlines()[0]
        kind = FileNotFoundError if "FileNotFound" in cause else OSError
        raise kind(f"{path}: {cause}") from None
    except IllegalArgumentException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is no path that Hadoop accepts ({cause}). Leave colons out of its names.") from None


def has_hadoop_connector(spark: SparkSession, uri: str) -> bool:
    session: Any = spark
    try:
        files = session._jvm.org.apache.hadoop.fs.FileSystem
        files.getFileSystemClass(uri.partition(":")[0], session._jsparkSession.sessionState().newHadoopConf())
    except Py4JJavaError:
        return False
    return True


class HadoopStorage(Storage):
    def __init__(self, spark: SparkSession, path: str) -> None:
        self._spark = spark
        session: Any = spark
        self._hadoop = session._jvm.org.apache.hadoop.fs
        self._configuration = session._jsparkSession.sessionState().newHadoopConf()
        with _as_os_errors(path):
            self._files = self._path(path).getFileSystem(self._configuration)
        self._is_s3 = "S3AFileSystem" in self._files.getClass().getName()

    def _path(self, path: str) -> Any:
        """A bucket's or a host's own folder needs its last slash."""
        return self._hadoop.Path(path + "/" if re.fullmatch(r"[^:/]+:(//[^/]*)?", path) else path)

    @staticmethod
    def _entry(status: Any) -> Entry:
        return Entry(
            path=status.getPath().toString(),
            is_folder=status.isDirectory(),
            size=status.getLen(),
            modified=status.getModificationTime() / 1e3,
        )

    def stat(self, path: str) -> Entry | None:
        try:
            with _as_os_errors(path):
                return self._entry(self._files.getFileStatus(self._path(path)))
        except FileNotFoundError:
            return None

    def entries(self, folder: str) -> list[Entry]:
        with _as_os_errors(folder):
            return list(map(self._entry, self._files.listStatus(self._path(folder))))

    def glob(self, pattern: str) -> list[Entry]:
        with _as_os_errors(pattern):
            return list(map(self._entry, self._files.globStatus(self._path(pattern)) or []))

    def canonical(self, path: str) -> str:
        with _as_os_errors(path):
            return str(self._files.makeQualified(self._path(path)).toString())

    def link_target(self, path: str) -> str:
        if not path.startswith("viewfs:"):  # only a mount table can lead to a file system that has links
            return path
        with _as_os_errors(path):
            mounted = str(self._files.resolvePath(self._path(path)).toString())
        return os.path.realpath(mounted.removeprefix("file:")) if mounted.startswith("file:") else mounted

    def reader(self, path: str) -> BinaryIO:
        with _as_os_errors(path):
            size = self._files.getFileStatus(self._path(path)).getLen()
            stream = self._files.open(self._path(path))

        def fetch(start: int, count: int) -> bytes:
            with _as_os_errors(path):
                stream.seek(start)
                return bytes(stream.readNBytes(count))

        return io.BufferedReader(RangeFile(size, fetch, stream.close))

    # Whole content passes through a local file: py4j would send it as base64 text.

    def read(self, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder, _as_os_errors(path):
            self._files.copyToLocalFile(False, self._path(path), self._path(f"file://{folder}/copy"), True)
            with open(f"{folder}/copy", "rb") as file:
                return file.read()

    @contextmanager
    def writer(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.NamedTemporaryFile() as file:
            yield file
            file.flush()
            with _as_os_errors(path):
                self._files.copyFromLocalFile(False, True, self._path(f"file://{file.name}"), self._path(path))

    def make_folder(self, path: str) -> None:
        if self.stat(path) is None:
            with _as_os_errors(path):
                self._files.mkdirs(self._path(path))

    def replacement(self, path: str) -> Replacement:
        if self._is_s3:
            return "write"
        scheme = self._files.getUri().getScheme()
        if scheme == "viewfs":
            with suppress(FileNotFoundError):
                scheme = self.link_target(path.rpartition("/")[0]).partition(":")[0]
        return "rename" if scheme in _RENAMES_IN_ONE_STEP else "neither"

    def rename(self, source: str, target: str) -> None:
        with _as_os_errors(target):
            if self.replacement(target) == "rename":
                self._rename_over(source, target)
                return
            if self._is_s3:
                self.remove(target)
            if not self._files.rename(self._path(source), self._path(target)):
                raise OSError(f"{source} cannot be renamed to {target}")

    def _rename_over(self, source: str, target: str) -> None:
        """FileSystem.rename refuses to replace a file; FileContext's does it in one step."""
        context: Any = self._spark.sparkContext
        rename = getattr(self._hadoop, "Options$Rename")
        overwrite = context._gateway.new_array(rename, 1)
        overwrite[0] = rename.OVERWRITE
        files = self._hadoop.FileContext.getFileContext(self._files.getUri(), self._configuration)
        files.rename(self._path(source), self._path(target), overwrite)

    def remove(self, path: str) -> None:
        with _as_os_errors(path):
            self._files.delete(self._path(path), True)

    def copy_mode(self, source: str, target: str) -> None:
        if self._is_s3:
            return
        with _as_os_errors(target):
            mode = self._files.getFileStatus(self._path(source)).getPermission()
            self._files.setPermission(self._path(target), mode)

    def replace_if(self, path: str, content: bytes, expected: bytes | None) -> bool:
        if self._is_s3:
            return self._replace_object_if(path, content, expected)
        with self._locked(f"{path.rpartition('/')[0]}/{HADOOP_LOCK}"):
            if self.read_if_there(path) != expected:
                return False
            if self.replacement(path) == "rename":
                self.write_whole(path, content)
            else:
                self._overwrite(path, content, expected)
            return True

    def check_commits(self, folder: str) -> None:
        self.check_writable(folder)
        if self._is_s3:
            if bucket := same_bucket(folder, self._configuration.get):
                bucket.check_commits(folder)
        elif self._files.getUri().getScheme() not in (*_RENAMES_IN_ONE_STEP, "viewfs", "file"):
            warn(f"a lock file may not keep two writers of {folder} apart. {ONE_WRITER}")

    def check_writable(self, folder: str) -> None:
        if self._is_s3:  # a policy may allow no more than the folder itself
            self._try_writing_in(folder)
        else:
            super().check_writable(folder)

    def _replace_object_if(self, path: str, content: bytes, expected: bytes | None) -> bool:
        if bucket := same_bucket(path, self._configuration.get):
            return bucket.replace_if(path, content, expected)
        if expected is not None:
            warn(
                f"S3A cannot make sure that no other writer changes {path} at the same moment. Use one writer at a "
                "time, or install the cloud extra and give the keys in fs.s3a.access.key or AWS_ACCESS_KEY_ID, "
                "and the region in fs.s3a.endpoint.region."
            )
        if self.read_if_there(path) != expected:
            return False
        self.write(path, content)
        return True

    def _overwrite(self, path: str, content: bytes, old: bytes | None) -> None:
        """The spare is whole before the file is touched. If one is there, the file may be what a failure left."""
        spare = spare_of(path)
        if not (old and _is_json(old)):
            if not _is_json(self.read_if_there(spare) or b""):  # a first model has no older one to fall back on
                self.write(spare, content)
        else:
            self.write(spare, old)
        self.write(path, content)
        with suppress(OSError):
            self.remove(spare)

    @contextmanager
    def _locked(self, path: str) -> Iterator[None]:
        """A file that only one writer can create. A dead writer's is moved away once it is old."""
        deadline = time.monotonic() + 2 * _STALE_LOCK_SECONDS
        while not self._created(path):
            if time.monotonic() > deadline:
                raise OSError(f"{path} is still held by another writer")
            if (held := self.stat(path)) and time.time() - held.modified > _STALE_LOCK_SECONDS:
                self._move_stale_lock(path, held)
            time.sleep(0.1)
        try:
            yield
        finally:
            self.remove(path)

    def _move_stale_lock(self, path: str, held: Entry) -> None:
        """Only one waiter can create the claim on this very lock, so no other takes away the next one."""
        if self._created(f"{path}-stale-{round(held.modified * 1000)}"):
            self.remove(path)

    def _created(self, path: str) -> bool:
        """False if it exists. Any other failure, such as a full quota, is raised."""
        try:
            with _as_os_errors(path):
                self._files.create(self._path(path), False).close()
        except OSError as error:
            cause = str(error).removeprefix(path)
            if (
                re.search("AlreadyExists|AlreadyBeingCreated|already exists", cause)
                and path.rpartition("/")[2] in cause
            ):
                return False
            raise
        return True

    def read_each(self, paths: list[str], engine: Partitions[Any]) -> Partitions[tuple[str, bytes]]:
        our_spelling = respelling(paths)

        def as_asked_for(row: Row) -> tuple[str, bytes]:
            path, content = row
            return our_spelling(path), bytes(content)

        files = self._spark.read.format("binaryFile").load(list(map(literal, paths))).select("path", "content")
        return SparkPartitions[Row](files.rdd).map(as_asked_for)

    def write_each(self, files: Partitions[tuple[str, bytes | None, T]], title: str | None = None) -> list[T]:
        if isinstance(files, SparkPartitions):
            return write_in_tasks(self._spark, self, files, title)
        return self.write_each_here(files, title)  # they are on the driver already


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def default_is_local(spark: SparkSession) -> bool:
    session: Any = spark
    configuration = session._jsparkSession.sessionState().newHadoopConf()
    return str(configuration.get("fs.defaultFS", "file:")).startswith("file:")
