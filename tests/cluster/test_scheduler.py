"""Runs on a real scheduler with worker processes."""

import os
from collections import defaultdict
from functools import partial
from itertools import count, islice, pairwise

import pytest
from dask import config
from dask.system import CPU_COUNT

from curate.errors import CurateError, InputError
from curate.runfolder.record import Inputs, Run
from curate.runfolder.session import workers_for
from curate.settings import Settings
from curate.workers.dask_client import QUEUED, WINDOW
from tests.cluster import tasks
from tests.cluster.conftest import outcome
from tests.cluster.servers import LOOPBACK, Dask, end, free_ports, wait_until


@pytest.fixture
def empty_run(tmp_path):
    return Run(str(tmp_path / "run"), Inputs(), Settings())


@pytest.fixture
def workers(dask, empty_run):
    dask.resize(2)
    with workers_for(empty_run, None, dask.address) as joined:
        yield joined


@pytest.fixture
def other_version(tmp_path):
    """An environment in which a worker finds curate 0.0.1."""
    record = tmp_path / "site" / "open_world_curate-0.0.1.dist-info" / "METADATA"
    record.parent.mkdir(parents=True)
    record.write_text("Metadata-Version: 2.1\nName: open-world-curate\nVersion: 0.0.1\n")
    return {"PYTHONPATH": str(tmp_path / "site")}


@pytest.mark.parametrize("size", [3, 2])
def test_several_workers_give_the_same_bytes(dask, job, tmp_path, size):
    dask.resize(size)
    job.run(tmp_path / "run", scheduler=dask.address)
    assert outcome(tmp_path / "run") == job.expected
    assert [path.name for path in (tmp_path / "run").glob(".*")] == [".curate-lock"]


def test_overlapped_units_give_the_same_bytes(dask, job, tmp_path, monkeypatch):
    monkeypatch.setattr("curate.workers.dask_client.LONG_STREAM", 1)
    dask.resize(2)
    job.run(tmp_path / "run", scheduler=dask.address)
    assert outcome(tmp_path / "run") == job.expected


def test_a_killed_worker_and_a_late_one_change_nothing(dask, job, gate, background, tmp_path):
    dask.resize(2)
    running = background(job.run, tmp_path / "run", scheduler=dask.address)
    victim = dask.workers[0]
    wait_until(lambda: running.done() or victim.pid in gate.arrivals())
    late = dask.add()
    wait_until(lambda: running.done() or late.pid in gate.arrivals())
    dask.remove(victim)
    gate.open()
    running.result()
    assert late.pid in gate.arrivals()
    assert outcome(tmp_path / "run") == job.expected


def test_a_killed_client_is_run_again(dask, job, gate, gated_command, tmp_path):
    dask.resize(2)
    client = gated_command("run", *job.flags(tmp_path / "run"), "--scheduler", dask.address)
    wait_until(lambda: client.poll() is not None or gate.arrivals())
    assert client.poll() is None, client.stderr.read()
    end(client)
    gate.open()
    job.run(tmp_path / "run", scheduler=dask.address)
    assert outcome(tmp_path / "run") == job.expected
    assert Run.read(str(tmp_path / "run")).stages["embed"].state == "done"
    assert [path.name for path in (tmp_path / "run").glob(".*")] == [".curate-lock"]


def test_each_worker_loads_the_model_once_even_by_a_relative_path(dask, job, workers, tiny_settings, monkeypatch):
    folder, name = os.path.split(tiny_settings["encoder.weights"])
    monkeypatch.chdir(folder)
    job.run(job.root / "relative", scheduler=dask.address, until="embed", settings={"encoder.weights": name})
    assert dict(workers.map(tasks.models_loaded, range(8))) == {worker.pid: 1 for worker in dask.workers}


def test_results_come_in_order_and_items_are_drawn_within_a_window(workers):
    pauses = [0.4, *(number / 1e6 for number in range(99))]
    drawn = count()
    results = workers.map(tasks.pause, (pause for pause, _ in zip(pauses, drawn, strict=False)))
    assert next(results) == pauses[0]
    assert next(drawn) <= WINDOW * QUEUED * 2
    assert list(results) == pauses[1:]
    assert list(islice(workers.map(abs, count()), 3)) == [0, 1, 2]
    assert list(workers.map(abs, [])) == []


def test_a_worker_overlaps_the_items_of_a_stream(workers):
    items, overlapped, hints = zip(*workers.stream(tasks.overlapping, range(80)), strict=True)
    assert items == tuple(range(80))
    assert sum(overlapped) > 40
    assert 20 < max(hints) < 40
    with pytest.raises(ZeroDivisionError):
        list(workers.stream(lambda items: (1 / item for item in items), range(-30, 30)))
    assert list(workers.stream(lambda items: map(abs, items), range(0, -40, -1))) == list(range(40))


def test_a_paused_worker_is_named_and_passed_over(workers, caplog):
    def set_status(name, dask_worker):
        dask_worker.status = type(dask_worker.status)[name]

    paused = workers.addresses[:1]
    workers.client.run(set_status, "paused", workers=paused)
    try:
        wait_until(lambda: list(workers.map(abs, [])) == [] and workers.paused)
        assert workers.on_each(abs, -1) == [1]
        assert f"Dask has paused the worker {paused[0]}" in caplog.text
    finally:
        workers.client.run(set_status, "running", workers=paused)


def test_a_function_travels_once_a_map(workers, tmp_path):
    items = [("a", number) for number in range(20)]
    assert list(workers.map(partial(tasks.second, tasks.Parcel(tmp_path)), items)) == items
    assert len(list(tmp_path.glob("packed-*"))) == 1
    assert len(list(tmp_path.glob("unpacked-*"))) == 2


def test_a_worker_with_several_threads_runs_one_task_on_all_its_cores(dask, workers):
    spans = defaultdict(list)
    for process, start, stop, cores in workers.map(tasks.span, range(16)):
        spans[process].append((start, stop))
        threads = next(int(w.args[w.args.index("--nthreads") + 1]) for w in dask.workers if w.pid == process)
        assert cores == min(threads, CPU_COUNT)
    assert len(spans) == 2
    assert all(first[1] <= then[0] for each in spans.values() for first, then in pairwise(sorted(each)))


@pytest.mark.parametrize("error", [InputError("Too wide."), CurateError("Gone."), OSError(28, "No space left")])
def test_a_workers_error_arrives_as_it_was_raised(workers, error):
    with pytest.raises(type(error)) as raised:
        list(workers.map(partial(tasks.fail, error), range(6)))
    assert (type(raised.value), str(raised.value)) == (type(error), str(error))


def test_a_worker_that_cannot_see_the_run_folder_is_refused(dask, job, cli, tmp_path, monkeypatch):
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("needs a path that means another folder in each process")
    dask.resize(2)
    monkeypatch.chdir(tmp_path)
    ended = cli("run", *job.flags("/proc/self/cwd/new/run"), "--scheduler", dask.address)
    assert ended.returncode == 2
    assert "cannot see the run folder /proc/self/cwd/new/run" in ended.stderr
    assert len(ended.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []

    monkeypatch.chdir(job.root)
    with pytest.raises(InputError, match="cannot see the input /proc/self/cwd/my seed"):
        job.run(tmp_path / "run", base="/proc/self/cwd", scheduler=dask.address)


def test_a_late_worker_with_another_version_is_refused(dask, workers, other_version):
    late = dask.add(env=other_version)
    try:
        with pytest.raises(InputError, match=r"has curate 0\.0\.1, and this command is"):
            list(workers.map(tasks.pause, [0.1] * 2000))
    finally:
        dask.remove(late)


def test_a_single_worker_gives_the_same_bytes(dask, job, tmp_path):
    """It comes last, which saves starting a worker again."""
    dask.resize(1)
    job.run(tmp_path / "run", scheduler=dask.address)
    assert outcome(tmp_path / "run") == job.expected


def test_dasks_tls_settings_apply_and_a_lost_scheduler_is_named(job, empty_run, tmp_path, other_version):
    from distributed import Security

    keys = Security.temporary()
    (pem := tmp_path / "keys.pem").write_text(keys.tls_client_key + keys.tls_client_cert)
    tls = dict.fromkeys(("ca-file", "scheduler.cert", "worker.cert", "client.cert"), str(pem))
    env = {f"DASK_DISTRIBUTED__COMM__TLS__{key.replace('.', '__').upper()}": value for key, value in tls.items()}
    secure = Dask(tmp_path, env, "tls")
    try:
        with config.set({"distributed.comm.timeouts.connect": "1s"}), pytest.raises(InputError, match="Cannot join"):
            job.run(tmp_path / "run", scheduler=secure.address)
        with config.set({f"distributed.comm.tls.{key}": value for key, value in tls.items()}):
            worker = secure.add(env=other_version)
            secure.resize(1)
            with pytest.raises(InputError, match=r"worker tls://.* has curate 0\.0\.1"):
                job.run(tmp_path / "run", scheduler=secure.address)
            assert not (tmp_path / "run").exists()

            secure.remove(worker)
            secure.resize(0)
            with workers_for(empty_run, None, secure.address) as joined, pytest.raises(CurateError, match="was lost"):
                end(secure.scheduler)
                list(joined.map(abs, [1]))
    finally:
        secure.close()


@pytest.mark.parametrize("address", ["tcp://{}", "nothing://{}", LOOPBACK + ":port", ""])
def test_a_wrong_address_is_one_line(job, cli, tmp_path, address):
    address = address.format(f"{LOOPBACK}:{free_ports(1)[0]}")
    with config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        ended = cli("run", *job.flags(tmp_path / "run"), "--scheduler", address)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (2, 1)
    assert "scheduler" in ended.stderr
    assert not (tmp_path / "run").exists()
