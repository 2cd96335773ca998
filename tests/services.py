"""Servers on loopback for the tests: S3, Azure, HDFS, and a proxy that fails requests. Each ends with its block."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
KEYS |= {"AWS_EC2_METADATA_DISABLED": "true"}
AZURE_ACCOUNT, AZURE_KEY = "dev", "dGVzdA=="


def programs():
    """The folder that scripts/test-cluster.sh has filled, or None."""
    return Path(os.environ["KERNMILL_SERVICES"]) if "KERNMILL_SERVICES" in os.environ else None


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if condition():
                return
        assert time.monotonic() < deadline, "a server did not get there in time"
        time.sleep(0.1)


@contextmanager
def running(command, log, **options):
    with open(log, "w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def request(port, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()
    finally:
        connection.close()


@contextmanager
def s3_server(folder, bucket):
    """SeaweedFS where it is installed, and otherwise moto. Yields its port."""
    import boto3

    port, *others = free_ports(8)
    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", port]
    if programs():
        names = ("master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc")
        command = [programs() / "seaweedfs/bin/weed", "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=50", "-s3"]
        command += [f"-s3.port={port}", "-s3.port.iceberg=0"]
        command += [f"-{name}={own}" for name, own in zip((*names, "s3.port.grpc"), others, strict=True)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=f"http://{HOST}:{port}", **keys)
    with running(command, folder / "s3.log", cwd=folder, env=environment | KEYS):
        wait_until(lambda: request(port, "GET", "/"))
        client.create_bucket(Bucket=bucket)
        yield port


@contextmanager
def azure_server(folder, container):
    """Azurite, with one account. Yields its port."""
    from azure.storage.blob import BlobServiceClient

    [port] = free_ports(1)
    command = [programs() / "azurite/node_modules/.bin/azurite-blob", "--blobHost", HOST, "--blobPort", port]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    environment["PATH"] += f":{programs()}/node/bin"
    with running(command, folder / "azure.log", cwd=folder, env=environment):
        wait_until(lambda: request(port, "GET", "/"))
        credential = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
        BlobServiceClient(f"http://{HOST}:{port}/{AZURE_ACCOUNT}", credential).create_container(container)
        yield port


class Proxy(ThreadingHTTPServer):
    """Passes requests on to a server. `fail` makes one of them go wrong."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((HOST, 0), _Relay)
        self.target, self.lock = port, threading.Lock()
        self.fail(None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def policy(self, method, path, headers):
        """A test replaces it, to change the headers or to answer with a status in the server's place."""

    def fail(self, number, after_effect=False):
        """The request of this number is refused; or it takes effect, and its answer is lost."""
        self.number, self.after_effect, self.requests = number, after_effect, []


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            fails = len(proxy.requests) == proxy.number
            proxy.requests.append((self.command, self.path))
        passed = {name.lower(): value for name, value in self.headers.items() if name.lower() != "expect"}
        if status := proxy.policy(self.command, self.path, passed):
            headers, content = [("ETag", '"0"')] * (status == 200), b""
        elif not fails or proxy.after_effect:
            status, headers, content = request(proxy.target, self.command, self.path, body, passed)
        if fails:
            status, code = (500, "InternalError") if proxy.after_effect else (403, "AccessDenied")
            headers, content = [], f"<Error><Code>{code}</Code><Message>made to fail</Message></Error>".encode()
        self.send_response_only(status)
        sent = {
            name.title(): value for name, value in headers if name.lower() not in ("transfer-encoding", "connection")
        }
        if self.command != "HEAD" or not headers:
            sent["Content-Length"] = len(content)
        for name, value in sent.items():
            self.send_header("ETag" if name == "Etag" else name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def log_message(self, *_):
        pass


def s3a_settings(port):
    """For Hadoop 3.3.1's connector, which takes these times only as plain numbers."""
    settings = {"endpoint": f"http://{HOST}:{port}", "endpoint.region": "us-east-1", "path.style.access": "true"}
    settings |= {"access.key": "test", "secret.key": "test", "change.detection.mode": "none"}
    settings |= {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"}
    settings |= {"threads.keepalivetime": 60, "connection.establish.timeout": 30000, "connection.timeout": 60000}
    settings |= {"connection.ttl": 300000, "multipart.purge.age": 86400}
    return {f"fs.s3a.{name}": str(value) for name, value in settings.items()}


def s3a_class_path():
    return f"{programs()}/s3a/*"


@contextmanager
def hdfs_server(folder):
    """A NameNode and a DataNode. Yields the file system's URI."""
    name, *others = free_ports(5)
    addresses = ("namenode.http-address", "datanode.address", "datanode.ipc.address", "datanode.http.address")
    settings = {f"dfs.{key}": f"{HOST}:{port}" for key, port in zip(addresses, others, strict=True)}
    settings |= {"fs.defaultFS": f"hdfs://{HOST}:{name}", "hadoop.tmp.dir": folder / "data", "dfs.replication": 1}
    settings |= {"dfs.webhdfs.enabled": "false", "dfs.datanode.hostname": HOST}
    for application in ("hdfs", "datanode", "static"):
        (folder / "webapps" / application).mkdir(parents=True)
    properties = "".join(
        f"<property><name>{key}</name><value>{own}</value></property>" for key, own in settings.items()
    )
    for file in ("core-site.xml", "hdfs-site.xml"):
        (folder / file).write_text(f"<configuration>{properties}</configuration>")
    (folder / "log4j.properties").write_text(
        "log4j.rootLogger=INFO,out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
    )
    java = [Path(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java", "-Xmx400m"]
    java += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("java.nio", "sun.nio.ch")]
    java += ["-cp", f"{folder}:{programs()}/hdfs/*"]
    name_node, data_node = (f"org.apache.hadoop.hdfs.server.{own.lower()}.{own}" for own in ("NameNode", "DataNode"))
    subprocess.run([*java, name_node, "-format", "-force"], check=True, capture_output=True)
    with running([*java, name_node], folder / "name.log"), running([*java, data_node], folder / "data.log"):
        wait_until(lambda: "processReport" in (folder / "name.log").read_text())
        yield settings["fs.defaultFS"]
