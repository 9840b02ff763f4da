"""`--workers N`: a cluster that listens on loopback alone, says nothing, and ends with the command."""

import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

from curate.errors import InputError
from curate.workers.dask_worker import take_one_gpu
from tests.cluster.conftest import outcome
from tests.cluster.servers import LOOPBACK, end, is_running, listeners, wait_until

SCRIPT = """
import os, psutil, curate
run = curate.run
before = dict(os.environ)
run(**{!r})
print(dict(os.environ) == before, psutil.Process().children())
"""
WAITER = """
import sys, time
from curate.workers.dask_local import local_cluster
with local_cluster(1) as (address, _):
    print(address, flush=True)
    time.sleep(600)
"""


def test_a_script_without_a_main_guard_gets_the_same_bytes(job, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT.format(job.arguments(tmp_path / "run", workers=2)))
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True []\n", "")
    assert outcome(tmp_path / "run") == job.expected


def test_sigterm_in_the_middle_of_embedding_stops_everything(job, gate, gated_command, tmp_path):
    client = gated_command("run", *job.flags(tmp_path / "run"), "--workers", "1")
    wait_until(lambda: client.poll() is not None or gate.arrivals())
    family = [psutil.Process(client.pid), *psutil.Process(client.pid).children(recursive=True)]
    assert len(addresses := listeners(family)) >= 3
    assert set(addresses) == {LOOPBACK}

    client.terminate()
    said = client.communicate(timeout=60)[1].splitlines()
    assert client.returncode == 128 + signal.SIGTERM
    besides_progress = [line for line in said if not line.startswith(("embed", "Device")) and " so far" not in line]
    assert besides_progress == ["Stopped. The same command goes on from here."]
    wait_until(lambda: not any(map(is_running, family)), 20)
    gate.open()
    job.run(tmp_path / "run")
    assert outcome(tmp_path / "run") == job.expected


def test_ctrl_c_while_the_workers_start_leaves_nothing(job, gated_command, tmp_path):
    client = gated_command("run", *job.flags(tmp_path / "run"), "--workers", "1")
    wait_until(lambda: len(psutil.Process(client.pid).children(recursive=True)) > 2)
    family = psutil.Process(client.pid).children(recursive=True)
    os.killpg(client.pid, signal.SIGINT)  # as a terminal does
    assert client.communicate(timeout=60)[1].strip() == ""
    assert client.returncode == 128 + signal.SIGINT
    wait_until(lambda: not any(map(is_running, family)), 20)
    assert not (tmp_path / "run").exists()


def test_the_cluster_admits_no_stranger_and_does_not_outlive_a_killed_client(tmp_path):
    from distributed import Client

    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", WAITER], stdout=subprocess.PIPE, text=True, env=env) as client:
        try:
            address = client.stdout.readline().strip()
            family = psutil.Process(client.pid).children(recursive=True)
            with pytest.raises(OSError):
                Client(address.replace("tls://", "tcp://"), timeout=0.5, set_as_default=False)
        finally:
            end(client)
    assert len(family) >= 2
    wait_until(lambda: not any(map(is_running, family)), 20)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("count", [0, -1, 10**5])
def test_an_impossible_number_of_workers_is_refused(job, tmp_path, count):
    with pytest.raises(InputError, match="--workers"):
        job.run(tmp_path / "run", workers=count)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, ["0", "1", "0"]), ("GPU-a, GPU-b", ["GPU-a", "GPU-b", "GPU-a"])]
)
def test_workers_on_a_machine_take_its_gpus_in_turn(monkeypatch, tmp_path, visible, expected):
    """The two GPUs are pretended."""
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def start_worker():
        monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
        return take_one_gpu.__wrapped__(), os.environ["CUDA_VISIBLE_DEVICES"]

    started = [start_worker() for _ in range(3)]
    assert [gpu for _, gpu in started] == expected
    started[1][0].release()
    assert start_worker()[1] == expected[1]
