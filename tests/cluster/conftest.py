"""One scheduler, one S3 server and one reference run serve all these tests."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest

import curate
from curate import storage
from curate.stages.embed import passes
from tests.cluster.servers import PROJECT, S3, Dask, end, s3_environment
from tests.cluster.tasks import Gate
from tests.pictures import encoded, picture, pictures, write_folder, write_tar


@pytest.fixture(scope="package", autouse=True)
def s3_server(tmp_path_factory):
    """Every process of these tests has its endpoint and dummy keys. It starts early, being slow for 15 s at first."""
    server = S3(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        fsspec.get_filesystem_class("s3").clear_instance_cache()  # a client remembers its endpoint
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in s3_environment(server.endpoint).items():
            patch.setenv(name, value)
        if not shutil.which("weed"):
            yield None
            return
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="package")
def s3(s3_server):
    if s3_server is None:
        pytest.skip("SeaweedFS is not on PATH: see .ci/seaweedfs")
    store, _ = storage.filesystem("s3://bucket")
    storage.patiently("s3://bucket", lambda: store.mkdir("bucket"))
    return s3_server


@pytest.fixture(scope="package")
def dask(tmp_path_factory, s3_server):
    servers = Dask(tmp_path_factory.mktemp("dask"))
    yield servers
    servers.close()


@pytest.fixture(scope="package")
def job(tmp_path_factory, tiny_settings):
    """A task of nine work units, with copies across them and awkward names, and how to run it up to export."""
    root = tmp_path_factory.mktemp("job")
    write_folder(root / "my seed [a]", {f"[1] {name}": data for name, data in pictures([12, 4, 2]).items()})
    for number in range(7):
        files = pictures([2] * 5, start=100 * (number + 1)) | {f"copy [{number}].png": encoded(picture(2, 9))}
        write_tar(root / "pool [b]" / f"part [{number}].tar", files)
    write_folder(root / "pool [b]" / "loose", {f"img[1] {name}": data for name, data in pictures([2] * 3, 50).items()})
    settings = tiny_settings | {"export.shard_size": 5}

    def arguments(out, base=root, **more):
        usual = {"seed_set": f"{base}/my seed [a]", "pool": f"{base}/pool [b]", "budget": 14, "until": "export"}
        return usual | {"out": str(out), "settings": settings | more.pop("settings", {})} | more

    def flags(out):
        sets = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        places = ["--seed-set", str(root / "my seed [a]"), "--pool", str(root / "pool [b]"), "--out", str(out)]
        return [*places, "--budget", "14", *sets]

    def run(out, **more):
        return curate.run(**arguments(out, **more))

    run(root / "reference")
    return SimpleNamespace(root=root, arguments=arguments, flags=flags, run=run, expected=outcome(root / "reference"))


def outcome(run):
    """The bytes of the picks, of what was filtered and of the shards."""
    shards = storage.list_names(f"{run}/shards")
    assert len(shards) == 4
    names = ["selection.parquet", "filtered.parquet", *(f"shards/{name}" for name in shards)]
    return {name: storage.read_bytes(f"{run}/{name}") for name in names}


@pytest.fixture
def gate(tmp_path, monkeypatch):
    gate = Gate(tmp_path / "gate")
    monkeypatch.setattr(passes, "embed_units", gate.embed_units)
    yield gate
    gate.open()


@pytest.fixture
def background(gate):
    """Calls a function in a thread, and gives its future."""
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit
        gate.open()


@pytest.fixture
def gated_command(gate):
    """Starts the `curate` command in a process group of its own."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "tests.cluster.tasks", str(gate.folder), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=Path(PROJECT), start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            end(process)
