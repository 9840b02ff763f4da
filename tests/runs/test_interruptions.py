"""However a run is stopped, the same command ends with the same picks and shards."""

import errno
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from curate import storage
from tests.pictures import column, shard_bytes


def command_line(arguments):
    from curate_cli.main import main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it as ignored
    sys.argv = ["curate", *arguments]
    main()


@pytest.fixture(scope="module")
def start():
    """Starts the command in a process of its own, forked from one that has already imported torch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["curate.pipeline", "curate.stages.select.ecle_cache", "curate.training.regimes", "torch._dynamo"]
    )

    def start(arguments):
        process = context.Process(target=command_line, args=(list(map(str, arguments)),))
        process.start()
        return process

    return start


@pytest.fixture(scope="module")
def command(task, tiny_flags):
    usual = ["run", "--seed-set", task / "seed", "--pool", task / "pool", "--budget", 12, *tiny_flags]
    return lambda out: [*usual, "--set", "export.shard_size=4", "--out", out]


def outcome(run):
    assert not list(run.rglob("*.partial"))
    return column(run, "id"), shard_bytes(run), (run / "model/model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def unbroken(start, command, tmp_path_factory):
    """The outcome of a run that was left alone, and how long each stage took."""
    run = tmp_path_factory.mktemp("unbroken") / "run"
    process = start(command(run))
    process.join()
    assert process.exitcode == 0
    stages = json.loads((run / "run.json").read_text())["stages"]
    return outcome(run), {name: stage["seconds"] for name, stage in stages.items()}


def wait_for_stage(process, run, stage):
    while process.is_alive():
        if (run / "run.json").exists() and stage in json.loads((run / "run.json").read_text())["stages"]:
            return
        time.sleep(0.002)


@pytest.mark.parametrize("trial", range(4))
def test_kill_at_a_random_moment_of_every_stage(trial, start, command, unbroken, cli, tmp_path):
    expected, seconds = unbroken
    run, rng, ends = tmp_path / "run", random.Random(trial), []
    for stage in seconds:
        process = start(command(run))
        wait_for_stage(process, run, stage)
        time.sleep(rng.uniform(0, seconds[stage]))
        process.kill()
        process.join()
        ends.append(process.exitcode)
    assert ends.count(-signal.SIGKILL) >= 3
    assert set(ends) <= {0, -signal.SIGKILL}
    process = start(command(run))
    process.join()
    assert process.exitcode == 0
    assert outcome(run) == expected


@pytest.mark.parametrize(("number", "stage"), [(signal.SIGINT, "embed"), (signal.SIGTERM, "select")])
def test_ctrl_c_and_sigterm_stop_cleanly(number, stage, start, command, unbroken, tmp_path):
    process = start(command(tmp_path / "run"))
    wait_for_stage(process, tmp_path / "run", stage)
    os.kill(process.pid, number)
    process.join()
    assert process.exitcode == 128 + number
    assert not list(tmp_path.rglob("*.partial"))
    process = start(command(tmp_path / "run"))
    process.join()
    assert outcome(tmp_path / "run") == unbroken[0]


def test_sigterm_stops_a_command_even_if_a_library_drops_the_exception():
    program = """
import contextlib, importlib, signal, time
cli = importlib.import_module("curate_cli.main")

def app(prog_name):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    for _ in range(2000):
        time.sleep(0.01)

cli.app = app
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 128 + signal.SIGTERM
    assert done.stderr == "Stopped. The same command goes on from here.\n"


def test_a_disk_that_keeps_filling_up_loses_no_finished_unit(cli, command, curate_run, tmp_path, monkeypatch):
    """Every attempt has room for one more file than the last, so that each write fails once."""
    curate_run({"export.shard_size": 4}, until="export", out=tmp_path / "roomy")
    run, room, written, sync = tmp_path / "run", 0, [], os.fsync

    def fsync(descriptor):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    def write_table(location, *arguments, write=storage.write_table, **options):
        write(location, *arguments, **options)
        written.append(location)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(storage, "write_table", write_table)
    for attempt in range(60):
        room = attempt
        done = cli(*command(run), "--until", "export")
        if done.returncode == 0:
            break
        assert done.returncode == 1
        assert "No space left on device" in done.stderr.splitlines()[-1]
    assert attempt > 5
    assert shard_bytes(run) == shard_bytes(tmp_path / "roomy")
    units = [location for location in written if "/embeddings/" in location or "/scores/" in location]
    assert len(units) == len(set(units)) == 4 + 3
