"""One command at a time, on a disk and on a store."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from curate import storage
from curate.errors import CurateError, InputError
from curate.runfolder.record import Inputs, Run
from curate.settings import Settings
from curate.storage import lease
from curate.storage.lock import locked


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr("curate.storage.lock.SHARED_WAIT_SECONDS", 0.1)


@pytest.fixture
def remote(s3):
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("remote")


@pytest.fixture
def other_machines(monkeypatch):
    monkeypatch.setattr(lease, "_is_alive_here", lambda name: None)


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
def test_only_parts_share_a_run(root, first, second):
    with locked(root, first), pytest.raises(InputError, match="Another curate command"), locked(root, second):
        pass
    with locked(root, True), locked(root, True):
        pass
    with locked(root, second):
        pass


def test_a_lease_that_is_renewed_does_not_expire_even_by_a_wrong_clock(remote, other_machines, monkeypatch):
    write = storage.write_json
    monkeypatch.setattr(storage, "write_json", lambda at, value: write(at, value | {"renewed": value["renewed"] - 1e5}))
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.5)
    with locked(remote):
        time.sleep(lease.LEASE_SECONDS)
        with pytest.raises(InputError, match="Another curate command"), locked(remote):
            pass


def test_a_dead_holders_lease_expires(remote):
    start = time.time()
    storage.write_json(f"{remote}/{lease.FOLDER}/dead", {"host": "elsewhere", "process": 1, "renewed": start})
    with locked(remote):
        assert time.time() - start >= lease.LEASE_SECONDS
    assert storage.list_names(f"{remote}/{lease.FOLDER}") == []


def test_a_holder_that_died_on_this_machine_is_not_waited_for(remote, monkeypatch):
    monkeypatch.setattr(lease.time, "sleep", lambda seconds: pytest.fail("waited"))
    name = uuid.uuid4().hex
    storage.write_json(f"{remote}/{lease.FOLDER}/{name}", {"host": "here", "process": 1, "renewed": time.time()})
    open(lease._sign_of_life(name), "w").close()
    with locked(remote):
        assert name not in storage.list_names(f"{remote}/{lease.FOLDER}")


def test_a_holder_that_lost_its_lease_writes_and_deletes_nothing(remote, other_machines, monkeypatch):
    monkeypatch.setattr(lease._Lease, "keep_renewing", lambda self: None)  # as if it were suspended
    run = Run(remote, Inputs(), Settings())
    with locked(remote):
        run.save()
        before = storage.read_bytes(run.path("run.json"))
        lease._Lease(remote, shared=False).take()
        run.rule = "changed"
        for act in (
            run.save,
            lambda: storage.remove(run.path("run.json")),
            lambda: storage.write_json(run.path("a"), 1),
        ):
            with pytest.raises(CurateError, match="took over"):
                act()
    assert storage.read_bytes(run.path("run.json")) == before
    assert len(storage.list_names(f"{remote}/{lease.FOLDER}")) == 1


def test_of_commands_that_start_together_one_gets_the_lease(remote):
    start, finish = Barrier(4), Barrier(4)

    def contend(_):
        start.wait()
        try:
            with locked(remote):
                finish.wait(60)
                return True
        except InputError:
            finish.wait(60)
            return False

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(contend, range(4))) == 1
