"""Real servers for tests, each on loopback alone: a Dask scheduler, its workers, and SeaweedFS as S3."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
KEY, SECRET = "dummy-access-key", "dummy-secret-key"
PROJECT = str(Path(__file__).parents[2])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def listeners(processes):
    """The addresses that these processes listen on."""
    found = [connection for process in processes for connection in process.net_connections("inet")]
    return [connection.laddr.ip for connection in found if connection.status == psutil.CONN_LISTEN]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end(process):
    process.kill()
    process.wait()


class Dask:
    """`dask scheduler`, and `dask worker` processes that come and go."""

    def __init__(self, folder, env=None, protocol="tcp"):
        self.folder, self.workers, self.protocol = folder, [], protocol
        path = os.pathsep.join([PROJECT, *filter(None, [os.environ.get("PYTHONPATH")])])
        advised = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
        self.env = os.environ | advised | {"PYTHONPATH": path, "TMPDIR": str(folder)} | (env or {})
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        self.address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]

    def _start(self, *arguments, env=None):
        local = ["--host", LOOPBACK, "--protocol", self.protocol, "--dashboard-address", f"{LOOPBACK}:0"]
        with open(self.folder / "log", "ab") as log:
            command = [sys.executable, "-m", "dask", *arguments, *local, "--no-dashboard"]
            return subprocess.Popen(command, env=self.env | (env or {}), stdout=log, stderr=log, cwd=self.folder)

    def add(self, env=None):
        """Start a worker, and do not wait for it. Every second one has several threads."""
        threads = 4 if len(self.workers) % 2 else 1
        options = ["--no-nanny", "--nthreads", str(threads), "--memory-limit", "0"]
        self.workers.append(self._start("worker", self.address, *options, env=env))
        return self.workers[-1]

    def remove(self, worker):
        end(worker)
        self.workers.remove(worker)

    def resize(self, count):
        from distributed import Client

        while len(self.workers) > count:
            self.remove(self.workers[-1])
        while len(self.workers) < count:
            self.add()
        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == count)

    def close(self):
        for process in [*self.workers, self.scheduler]:
            end(process)


class S3:
    """SeaweedFS with one bucket, `s3://bucket`. It can be stopped, and started again with what it held."""

    def __init__(self, folder):
        self.folder = folder
        services = [f"-{name}.port{kind}" for name in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self.ports = dict(zip(services, free_ports(len(services)), strict=True))
        self.endpoint = f"http://{LOOPBACK}:{self.ports['-s3.port']}"
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        options = self.ports | {
            "-dir": self.folder,
            "-ip": LOOPBACK,
            "-ip.bind": LOOPBACK,
            "-s3": "true",
            "-s3.config": self.folder / "s3.json",
            "-s3.port.iceberg": 0,
            "-s3.localSocket": "s3.sock",
            "-filer.localSocket": "filer.sock",
            "-master.telemetry": "false",
            "-master.peers": "none",
            "-master.volumeSizeLimitMB": 64,
            "-volume.max": 32,
            "-volume.minFreeSpace": "10MiB",
            "-volume.preStopSeconds": 0,
        }
        with open(self.folder / "log", "ab") as log:
            command = ["weed", "server", *(f"{name}={value}" for name, value in options.items())]
            env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # a second new volume waits for 15 s
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=self.folder)
        wait_until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"{self.endpoint}/status", timeout=2):
            return True
        return False

    def stop(self):
        end(self.process)
        for port in self.ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):  # a place that no option changes
                left.unlink(missing_ok=True)


def s3_environment(endpoint):
    """Nothing may fall back on a real endpoint, real keys or a cloud's metadata service."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
