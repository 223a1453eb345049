"""Real servers on loopback. `scripts/test --all` installs their programs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
from botocore.config import Config

from helpers import wait_until

KEY, SECRET, PASSWORD = "AKIATESTSONLY1234567", "tests-only-s3-secret", "tests-only-password"
RENEWED_KEY = "AKIATESTSONLY7654321"  # the server takes it too, with the same secret
LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41));"
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def program(name):
    found = shutil.which(name, path=f"{sys.prefix}/servers/bin:{os.environ['PATH']}")
    assert found, f"{name} is missing: run scripts/test --all"
    return found


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, ending=signal.SIGKILL, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, ending)
        process.wait()


class Proxy:
    """Adds latency to each request, counts what comes back, and can be made to refuse or to vanish."""

    def __init__(self, upstream, latency=0.0):
        self.upstream, self.latency, self.sent = upstream, latency, 0
        self.refusal = lambda request: None  # or the status and the code with which to answer it
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._open = {self._listener}
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError), self._listener:
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        family = socket.AF_UNIX if isinstance(self.upstream, str) else socket.AF_INET
        self._open.add(client)
        with suppress(OSError), client, socket.socket(family) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self.upstream)
            asked = threading.Event()
            requests = threading.Thread(target=self._forward, args=(client, server, asked), daemon=True)
            requests.start()
            while data := server.recv(1 << 20):
                if asked.is_set():
                    asked.clear()
                    time.sleep(self.latency)
                client.sendall(data)
                self.sent += len(data)
            client.shutdown(socket.SHUT_RDWR)
        self._open.discard(client)

    def _forward(self, client, server, asked):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if refusal := self.refusal(data):
                    status, code = refusal
                    body = f"<Error><Code>{code}</Code></Error>"
                    client.sendall(f"HTTP/1.1 {status} {code}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
                    continue
                asked.set()
                server.sendall(data)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)


def aws_variables(proxy):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def s3_client(proxy):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{proxy.port}", config=config, **keys)


def upload(proxy, folder, prefix):
    client = s3_client(proxy)
    for file in filter(Path.is_file, folder.rglob("*")):
        client.put_object(Bucket="bucket", Key=f"{prefix}/{file.relative_to(folder)}", Body=file.read_bytes())
    return f"s3://bucket/{prefix}"


@contextmanager
def s3(latency=0.0):
    """SeaweedFS with the bucket `bucket`, behind a proxy.

    It has a network namespace of its own, so that its ports clash with nothing, and its inner traffic
    is not counted as fetched. It also names sockets in /tmp after its ports, so no two servers share one.
    """
    parts, first = ("master", "volume", "filer", "s3"), 10_000 + free_port() % 9_000
    keys = (KEY, RENEWED_KEY)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": SECRET} for key in keys]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
        command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", LOOPBACK_UP, program("weed"), "server"]
        command += [
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-volume.max=99",
        ]
        command += ["-master.volumeSizeLimitMB=64", "-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
        command += [f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock"]
        for port, part in enumerate(parts, first):
            command.append(f"-{part}.port={port}")
            cleanup.callback(Path(f"/tmp/seaweedfs-{part}-grpc-{port + 10_000}.sock").unlink, missing_ok=True)
        with running(command, f"{folder}/log", cwd=folder) as server, Proxy(f"{folder}/s3.sock", latency) as proxy:
            client = s3_client(proxy)

            def takes_objects():
                assert server.poll() is None, Path(folder, "log").read_text()[-2000:]
                with suppress(Exception):
                    client.create_bucket(Bucket="bucket")
                with suppress(Exception):
                    return client.put_object(Bucket="bucket", Key="ready", Body=b"x" * 4096)

            wait_until(takes_objects)
            yield proxy


@contextmanager
def postgresql():
    """Its port. The user is `suite`."""
    with tempfile.TemporaryDirectory() as folder:
        port, as_user = free_port(), ["unshare", "--map-user=nobody"] if os.geteuid() == 0 else []  # it refuses root
        Path(folder, "password").write_text(PASSWORD)
        create = [program("initdb"), f"{folder}/data", "-U", "suite", "-A", "scram-sha-256", "--no-sync"]
        subprocess.run([*as_user, *create, f"--pwfile={folder}/password"], check=True, capture_output=True)
        command = [*as_user, program("postgres"), "-D", f"{folder}/data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with running(command, f"{folder}/log", signal.SIGQUIT):
            wait_until(lambda: "ready to accept" in Path(folder, "log").read_text())
            yield port


@contextmanager
def mlflow(folder):
    """Its port."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", f"{folder}/files"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(command, folder / "server.log", env=environment, cwd=folder):
        wait_until(lambda: answers(port))
        yield port
