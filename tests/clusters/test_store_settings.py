"""Which of the driver's variables travel with the tasks. Only a server of the test's own is contacted."""

import base64
import os
import pickle

import pytest

import services
from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.io.storage import objects

locate = Engine().locate
KEY = base64.b64encode(b"dummy key").decode()
CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
URLS = {"aws": "s3://bucket/file", "google": "gs://bucket/file", "azure": "abfs://box@dev.dfs.core.windows.net/file"}
FOREIGN = [
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_TIMEOUT",
    "AZURE_DEVOPS_EXT_PAT",
    "AZURE_CLIENT_SECRET",
    "GOOGLE_API_KEY",
    "GOOGLE_OAUTH_CLIENT_SECRET",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_ALLOW_ANYTHING",
]
OWN = {"aws": "AWS_SECRET_ACCESS_KEY", "google": "GOOGLE_BEARER_TOKEN", "azure": "AZURE_STORAGE_ACCOUNT_KEY"}


@pytest.fixture(autouse=True)
def no_cloud_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(monkeypatch):
    """It has no object, and notes each request's path and headers."""
    proxy = services.Proxy(None)
    proxy.seen = []
    monkeypatch.setattr(proxy, "policy", lambda _, path, headers: proxy.seen.append((path, headers)) or 404)
    yield proxy
    proxy.shutdown()


@pytest.mark.parametrize("cloud", URLS)
def test_no_other_programs_secret_travels(monkeypatch, cloud):
    for name in (*FOREIGN, *OWN.values()):
        monkeypatch.setenv(name, f"dummy-{name}")
    sent = pickle.dumps(locate(URLS[cloud]))
    assert sent.count(b"dummy-") == 1 and f"dummy-{OWN[cloud]}".encode() in sent


@pytest.mark.parametrize("cloud", URLS)
def test_obstore_knows_every_setting_that_travels(server, cloud):
    from obstore.exceptions import BaseError, UnknownConfigurationKeyError

    endpoint = {"aws": "aws_endpoint_url", "google": "google_base_url", "azure": "azure_storage_endpoint"}[cloud]
    for name in (*objects._OF_THE_STORE[cloud].split(), *objects.CLIENT_OPTIONS):
        own = {f"{cloud}_{name}": "false", endpoint: f"http://127.0.0.1:{server.server_port}"}
        try:
            assert objects.ObjectStorage(
                URLS[cloud].removesuffix("/file"), own
            )._store  # it is built, and sends nothing
        except (OSError, BaseError) as error:  # the value may not suit the setting
            assert not isinstance(error.__context__, UnknownConfigurationKeyError), name


@pytest.mark.parametrize("url", [URLS["azure"], "abfs://box/file"])
@pytest.mark.parametrize("secret", [f"AccountName=dev;AccountKey={KEY}", "SharedAccessSignature=sv=1&sig=dummy"])
def test_a_connection_string_is_used_by_tasks_that_lack_it(server, monkeypatch, url, secret):
    with monkeypatch.context() as driver:
        driver.setenv(CONNECTION, f"BlobEndpoint=http://127.0.0.1:{server.server_port}/dev;{secret};")
        sent = pickle.dumps(locate(url))
    file = pickle.loads(sent)
    assert file.storage.settings["azure_storage_endpoint"].startswith("http://127.0.0.1")
    assert file.storage.read_if_there(file.path) is None
    [(path, headers)] = server.seen
    assert path.startswith("/dev/box/file")
    assert headers["authorization"].startswith("SharedKey dev:") if KEY in secret else "sig=dummy" in path


def test_a_connection_string_may_name_another_cloud(monkeypatch):
    monkeypatch.setenv(
        CONNECTION, f"DefaultEndpointsProtocol=https;AccountName=dev;AccountKey={KEY};EndpointSuffix=x.test"
    )
    expected = {"azure_storage_account_key": KEY, "azure_storage_endpoint": "https://dev.blob.x.test"}
    assert locate(URLS["azure"]).storage.settings == expected


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({CONNECTION: f"AccountName=prod;AccountKey={KEY}"}, "names the account dev"),
        ({CONNECTION: f"AccountKey={KEY}"}, "needs AccountName"),
        ({CONNECTION: "DefaultEndpointsProtocol=https"}, "in quotes"),
        ({CONNECTION: f"AccountName=dev;AccountKey={KEY}", "AZURE_STORAGE_ACCESS_KEY": "other"}, "disagree"),
    ],
)
def test_a_connection_string_that_does_not_fit_is_refused(monkeypatch, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=words) as refusal:
        locate(URLS["azure"])
    assert KEY not in str(refusal.value)


def test_a_profile_is_not_passed_over_for_another_identity(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "dev")
    with pytest.raises(InputError, match="export-credentials"):
        locate(URLS["aws"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    assert locate(URLS["aws"]).storage.settings == {"aws_access_key_id": "dummy"}


def test_the_endpoint_for_s3_alone_comes_first(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2")
    assert locate(URLS["aws"]).storage.settings == {"aws_endpoint_url": "http://127.0.0.1:2"}
