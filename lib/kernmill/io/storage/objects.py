"""S3, Google Cloud Storage and Azure through obstore, with no JVM. Tasks use it as the driver does."""

from __future__ import annotations

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from typing import IO, Any, BinaryIO
from urllib.parse import urlsplit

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
    storage = ObjectStorage(root[0], _settings_for(root[0]))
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

    has_folders = False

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
        return folders + [self._file(file) for file in found["objects"] if file["path"] != key]  # not its marker

    def glob(self, pattern: str) -> list[Entry]:
        found = [Entry(self.root, True, None, 0)]
        for part in self._key(pattern).split("/"):
            folders = [entry for entry in found if entry.is_folder]
            if part == "**":
                for folder in folders:  # it grows on the way
                    folders += [entry for entry in self.entries(folder.path) if entry.is_folder and not entry.is_hidden]
                found = folders
            elif re.search(r"[*?[]", part):
                found = [e for folder in folders for e in self.entries(folder.path) if fnmatchcase(e.name, part)]
            else:
                found = list(filter(None, (self.stat(f"{folder.path}/{part}") for folder in folders)))
        return found

    def canonical(self, path: str) -> str:
        parts = [part for part in self._key(path).split("/") if part not in ("", ".")]
        if ".." in parts:
            raise InputError(f"{path}: an object store has no '..'. Give the whole path.")
        return "/".join([self.root, *parts])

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


_PREFIXES = {"s3": "aws", "gs": "google", "ab": "azure"}
# The names after the prefix. Those of a machine's own files and identity are left out, so that a task keeps its own.
_OF_THE_STORE = {
    "aws": """access_key_id secret_access_key session_token region default_region endpoint_url
        checksum_algorithm conditional_put copy_if_not_exists disable_bulk_delete disable_tagging request_payer
        s3_express skip_signature unsigned_payload virtual_hosted_style_request server_side_encryption sse_kms_key_id
        sse_bucket_key_enabled sse_customer_key_base64""",
    "google": "service_account_key bearer_token base_url skip_signature",
    "azure": """storage_account_name storage_account_key storage_sas_key storage_token storage_endpoint
        storage_client_id storage_client_secret storage_tenant_id storage_authority_host storage_encryption_key
        storage_use_emulator credential_type use_azure_cli use_fabric_endpoint skip_signature disable_tagging
        fabric_token_service_url fabric_workload_host fabric_session_token fabric_cluster_identifier""",
}
_OF_THE_CLIENT = """allow_http allow_invalid_certificates timeout connect_timeout read_timeout http1_only http2_only
    http2_keep_alive_interval http2_keep_alive_timeout http2_keep_alive_while_idle pool_idle_timeout
    pool_max_idle_per_host proxy_url proxy_ca_certificate proxy_excludes randomize_addresses user_agent"""
CLIENT_OPTIONS = _OF_THE_CLIENT.split()
_ACCOUNT, _KEY, _SAS = "azure_storage_account_name", "azure_storage_account_key", "azure_storage_sas_key"
_ENDPOINT, _CLIENT_SECRET = "azure_storage_endpoint", "azure_storage_client_secret"
_SECOND_NAMES = {  # obstore refuses one setting under two names
    "aws_endpoint": "aws_endpoint_url",
    "aws_endpoint_url_s3": "aws_endpoint_url",
    "aws_token": "aws_session_token",
    "azure_endpoint": _ENDPOINT,
    "azure_storage_access_key": _KEY,
    "azure_storage_master_key": _KEY,
    "azure_storage_sas_token": _SAS,
    "azure_client_id": "azure_storage_client_id",
    "azure_client_secret": _CLIENT_SECRET,
    "azure_tenant_id": "azure_storage_tenant_id",
    "azure_authority_id": "azure_storage_tenant_id",
    "azure_storage_authority_id": "azure_storage_tenant_id",
    "azure_authority_host": "azure_storage_authority_host",
    "azure_encryption_key": "azure_storage_encryption_key",
}
_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
_PUBLIC_CLOUD = "core.windows.net"


def _settings_for(root: str) -> dict[str, str]:
    """The store's settings among the driver's environment variables, under obstore's names.

    They travel with the tasks, and no other variables do. What the URL names comes before them.
    """
    prefix = _PREFIXES[root[:2]]
    wanted = {f"{prefix}_{name}" for name in (*_OF_THE_STORE[prefix].split(), *CLIENT_OPTIONS)}
    variables = {name.lower(): value for name, value in sorted(os.environ.items()) if name.isupper()}
    named = {_SECOND_NAMES.get(name, name): value for name, value in variables.items()}
    settings = {name: value for name, value in named.items() if name in wanted}
    needs_keys = prefix == "aws" and not settings.keys() & {"aws_access_key_id", "aws_skip_signature"}
    if needs_keys and (profile := os.getenv("AWS_PROFILE")):
        raise InputError(
            f"{root} cannot be reached through AWS_PROFILE ({profile}), since profiles are not read. Run "
            'eval "$(aws configure export-credentials --format env)", or unset it to use the machine\'s role.'
        )
    return _for_azure(root, settings) if prefix == "azure" else settings


def _for_azure(root: str, settings: dict[str, str]) -> dict[str, str]:
    in_url = re.match(r"abfss?://[^@]+@([^.]+)", root)
    if in_url:
        other = settings.pop(_ACCOUNT, in_url[1])
        if other != in_url[1] and other in re.split(r"[/.]", settings.get(_ENDPOINT, "")):
            raise InputError(f"{root} names the account {in_url[1]}, and AZURE_STORAGE_ENDPOINT {other}. Change one.")
    if text := os.getenv(_CONNECTION):
        connection = _connection_settings(text)
        if in_url and (other := connection.pop(_ACCOUNT, in_url[1])) != in_url[1]:
            raise InputError(
                f"{root} names the account {in_url[1]}, and {_CONNECTION} {other}. Change the URL, or unset the string."
            )
        for name, value in connection.items():
            if settings.setdefault(name, value) != value:
                raise InputError(f"{_CONNECTION} and {name.upper()} disagree. Unset one of them.")
    if settings.keys() & {_KEY, "azure_storage_token"}:  # the store prefers these, so the secret is another program's
        settings.pop(_CLIENT_SECRET, None)
    return settings


def _connection_settings(text: str) -> dict[str, str]:
    """A message never quotes the string, which holds a secret."""
    pairs = (part.partition("=") for part in text.split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if fields.get("usedevelopmentstorage", "").lower() == "true":
        return {"azure_storage_use_emulator": "true"}
    account, endpoint = fields.get("accountname"), fields.get("blobendpoint", "").rstrip("/")
    if not account:  # an emulator has it in the path, and Azure in the host
        url = urlsplit(endpoint)
        account = url.path.strip("/") or (url.hostname or "").partition(".")[0]
    if not account or not (fields.get("accountkey") or fields.get("sharedaccesssignature")):
        raise InputError(
            f"{_CONNECTION} needs AccountName or BlobEndpoint, and AccountKey or SharedAccessSignature. "
            "Copy the whole string again, in quotes, or unset it."
        )
    protocol, suffix = fields.get("defaultendpointsprotocol", "https"), fields.get("endpointsuffix", _PUBLIC_CLOUD)
    if not endpoint and (protocol, suffix) != ("https", _PUBLIC_CLOUD):
        endpoint = f"{protocol}://{account}.blob.{suffix}"
    found = {_ACCOUNT: account, _KEY: fields.get("accountkey"), _SAS: fields.get("sharedaccesssignature")}
    return {name: value for name, value in (found | {_ENDPOINT: endpoint}).items() if value}
