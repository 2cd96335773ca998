"""An object store's settings among the driver's environment variables. They travel with the tasks, and no others do."""

from __future__ import annotations

import os
import re
from urllib.parse import urlsplit

from kernmill.core.errors import InputError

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


def settings_for(root: str) -> dict[str, str]:
    """Under obstore's names. What the URL names comes before them."""
    prefix = _PREFIXES[root[:2]]
    own = {f"{prefix}_{name}" for name in (*_OF_THE_STORE[prefix].split(), *CLIENT_OPTIONS)}
    variables = {name.lower(): value for name, value in sorted(os.environ.items()) if name.isupper()}
    named = {_SECOND_NAMES.get(name, name): value for name, value in variables.items()}
    settings = {name: value for name, value in named.items() if name in own}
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
