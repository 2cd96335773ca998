"""S3A has no conditional put, so a manifest is written past it, with the same endpoint and keys."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from importlib.util import find_spec

from kernmill.io.storage.objects import ObjectStorage

_KEYS = {"access.key": "aws_access_key_id", "secret.key": "aws_secret_access_key", "session.token": "aws_session_token"}
_NOT_CARRIED_OVER = ("encryption.algorithm", "server-side-encryption-algorithm", "assumed.role.arn", "proxy.host")


def same_bucket(path: str, hadoop_setting: Callable[[str], str | None]) -> ObjectStorage | None:
    """None without the cloud extra or plain keys, or under settings that only S3A can follow."""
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
