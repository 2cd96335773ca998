import itertools

import pytest

import services

_numbers = itertools.count()


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with services.s3_server(tmp_path_factory.mktemp("s3"), "bucket") as port:
        yield port


@pytest.fixture(scope="session")
def proxy(s3_port):
    server = services.Proxy(s3_port)
    yield server
    server.shutdown()


@pytest.fixture
def bucket(proxy, monkeypatch):
    """An unused s3:// folder, reached through the proxy."""
    for name, value in (services.KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}"}).items():
        monkeypatch.setenv(name, value)
    proxy.fail(None)
    return f"s3://bucket/test-{next(_numbers)}"


@pytest.fixture(scope="session")
def real_services():
    if not services.programs():
        pytest.skip("needs real servers: run scripts/test-cluster.sh")


@pytest.fixture(scope="session")
def azure_proxy(real_services, tmp_path_factory):
    with services.azure_server(tmp_path_factory.mktemp("azure"), "container") as port:
        server = services.Proxy(port)
        yield server
        server.shutdown()


@pytest.fixture
def container(azure_proxy, monkeypatch):
    """An unused abfs:// folder, reached through its proxy."""
    account = services.AZURE_ACCOUNT
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", account)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", services.AZURE_KEY)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://127.0.0.1:{azure_proxy.server_port}/{account}")
    monkeypatch.setenv("AZURE_ALLOW_HTTP", "true")
    azure_proxy.fail(None)
    return f"abfs://container@{account}.dfs.core.windows.net/test-{next(_numbers)}"


@pytest.fixture(scope="session")
def hdfs_root(real_services, tmp_path_factory):
    with services.hdfs_server(tmp_path_factory.mktemp("hdfs")) as uri:
        yield uri


@pytest.fixture
def hdfs(hdfs_root):
    return f"{hdfs_root}/test-{next(_numbers)}"


@pytest.fixture
def s3a(real_services, spark, bucket, proxy):
    """The same folder as `bucket`, through Hadoop's connector."""
    for name, value in services.s3a_settings(proxy.server_port).items():
        spark.conf.set(name, value)
    return bucket.replace("s3://", "s3a://")
