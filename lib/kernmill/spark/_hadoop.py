"""Hadoop's file systems (HDFS, S3 and the rest), reached through the driver's JVM."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import IO, Any, BinaryIO, TypeVar

from pyspark.errors import IllegalArgumentException
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import Partitions
from kernmill.io.storage.base import (
    HADOOP_LOCK,
    ONE_WRITER,
    Entry,
    RangeFile,
    Replacement,
    Storage,
    spare_of,
    unused_name_beside,
)
from kernmill.io.storage.objects import ObjectStorage
from kernmill.spark._jobs import Py4JJavaError
from kernmill.spark._partitions import SparkPartitions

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


def _configuration(spark: Any) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()


def default_is_local(spark: SparkSession) -> bool:
    return str(_configuration(spark).get("fs.defaultFS", "file:")).startswith("file:")


def has_hadoop_connector(spark: Any, uri: str) -> bool:
    try:
        spark._jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(uri.partition(":")[0], _configuration(spark))
    except Py4JJavaError:
        return False
    return True


class HadoopStorage(Storage):
    def __init__(self, spark: Any, path: str) -> None:
        self._spark, self._hadoop, self._configuration = spark, spark._jvm.org.apache.hadoop.fs, _configuration(spark)
        with _as_os_errors(path):
            self._files = self._path(path).getFileSystem(self._configuration)
        self._is_s3 = "S3AFileSystem" in self._files.getClass().getName()
        self.has_folders = not self._is_s3

    def _path(self, path: str) -> Any:
        """A bucket's or a host's own folder needs its last slash."""
        return self._hadoop.Path(path + "/" if re.fullmatch(r"[^:/]+:(//[^/]*)?", path) else path)

    @staticmethod
    def _entry(status: Any) -> Entry:
        modified = status.getModificationTime() / 1e3
        return Entry(status.getPath().toString(), status.isDirectory(), status.getLen(), modified)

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
        rename = getattr(self._hadoop, "Options$Rename")
        overwrite = self._spark.sparkContext._gateway.new_array(rename, 1)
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
        if old and _is_json(old):
            self.write(spare, old)
        elif not _is_json(self.read_if_there(spare) or b""):  # a first model has no older one to fall back on
            self.write(spare, content)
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
            exists = re.search("AlreadyExists|AlreadyBeingCreated|already exists", cause)
            if exists and path.rpartition("/")[2] in cause:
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
            return _write_in_tasks(self._spark, self, files, title)
        return self.write_each_here(files, title)  # they are on the driver already


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


# Spark's text writer puts out a value's bytes and then the line separator. Every Parquet file ends with these.
_ENDING = "PAR1"


def _partition_key(path: str, content: bytes) -> str:
    return "k" + hashlib.sha256(path.encode() + content).hexdigest()[:32]


def _write_in_tasks(
    spark: SparkSession, storage: Storage, files: SparkPartitions[tuple[str, bytes | None, T]], title: str | None
) -> list[T]:
    """`write_each` for Parquet files. Python workers cannot reach Hadoop, so Spark's text writer does it for them.

    Spark's committer keeps one attempt of each task.
    """
    files = files.cache(title)

    def outline(file: tuple[str, bytes | None, T]) -> tuple[T, tuple[str, str, int] | None]:
        path, content, note = file
        return note, None if content is None else (path, _partition_key(path, content), len(content))

    def as_lines(file: tuple[str, bytes | None, T]) -> list[tuple[str, bytes]]:
        path, content, _ = file
        return [] if content is None else [(_partition_key(path, content), content.removesuffix(_ENDING.encode()))]

    outlines = files.map(outline).collect()
    if wanted := {path: (key, size) for path, key, size in filter(None, (written for _, written in outlines))}:
        staging, lines = unused_name_beside(next(iter(wanted))), files.flat_map(as_lines)
        frame = spark.createDataFrame(lines.rdd, "key string, value binary")
        writer = frame.select("key", F.col("value").cast("string")).write.partitionBy("key")

        def move(path: str) -> None:
            key, size = wanted[path]
            written = [entry for entry in storage.entries(f"{staging}/key={key}") if not entry.is_hidden]
            if [entry.size for entry in written] != [size]:
                raise OSError(f"{path} was not written whole")
            storage.rename(written[0].path, path)

        try:
            with lines.job(None):
                writer.text(staging, compression="none", lineSep=_ENDING)
            list(storage.look_at_each(list(wanted), move))
        finally:
            with suppress(OSError):
                storage.remove(staging)
    return [note for note, _ in outlines]


_KEYS = {"access.key": "aws_access_key_id", "secret.key": "aws_secret_access_key", "session.token": "aws_session_token"}
_NOT_CARRIED_OVER = ("encryption.algorithm", "server-side-encryption-algorithm", "assumed.role.arn", "proxy.host")


def same_bucket(path: str, hadoop_setting: Callable[[str], str | None]) -> ObjectStorage | None:
    """S3A has no conditional put, so a manifest is written past it, with the same endpoint and keys.

    None without the cloud extra or plain keys, or under settings that only S3A can follow.
    """
    scheme, _, bucket, *_ = path.split("/")

    def setting(name: str) -> str | None:
        return hadoop_setting(f"fs.s3a.bucket.{bucket}.{name}") or hadoop_setting(f"fs.s3a.{name}")

    found = {ours: setting(name) if setting("access.key") else os.getenv(ours.upper()) for name, ours in _KEYS.items()}
    if find_spec("obstore") is None or not found["aws_access_key_id"] or any(map(setting, _NOT_CARRIED_OVER)):
        return None
    endpoint = setting("endpoint") or ""
    in_endpoint = re.search(r"[.-]([a-z]{2}(-[a-z]+)+-\d)\.", endpoint)
    stated = setting("endpoint.region") or (in_endpoint[1] if in_endpoint else None)
    found["aws_region"] = stated or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    if not found["aws_region"] and (not endpoint or "amazonaws" in endpoint):  # only S3A can find a bucket's region
        return None
    if endpoint:
        protocol = "http://" if setting("connection.ssl.enabled") == "false" else "https://"
        found["aws_endpoint_url"] = endpoint if "://" in endpoint else protocol + endpoint
    return ObjectStorage(f"{scheme}//{bucket}", {name: value for name, value in found.items() if value})
