"""Inputs and the run folder on a real S3 server."""

import errno
import os
import time

import pytest

from curate import storage
from curate.errors import InputError
from curate.storage import inputs, retry, s3_reads
from tests.cluster.conftest import outcome
from tests.cluster.servers import KEY, SECRET, wait_until

BASE = "s3://bucket/in [put]"
OUTAGE_SECONDS = float(os.environ.get("CURATE_TEST_OUTAGE_SECONDS", 2))


@pytest.fixture(scope="module")
def expected(s3, job):
    """The outcome of a run from S3 to S3 in this process."""
    for folder in ("my seed [a]", "pool [b]"):
        for file in filter(os.path.isfile, (job.root / folder).rglob("*")):
            storage.write_bytes(f"{BASE}/{file.relative_to(job.root)}", file.read_bytes())
    job.run("s3://bucket/run [0]", base=BASE)
    return outcome("s3://bucket/run [0]")


def test_the_picks_are_those_of_the_same_files_on_a_disk(job, expected):
    def picks(run):
        table = storage.read_table(f"{run}/selection.parquet")
        return table.drop_columns([name for name in table.column_names if "source" in name])

    assert picks("s3://bucket/run [0]").equals(picks(f"{job.root}/reference"))


def test_a_whole_run_on_workers_outlasts_an_outage_and_records_no_key(
    s3, dask, job, expected, gate, background, caplog, cli
):
    dask.resize(2)
    out = "s3://bucket/run [1]"
    running = background(job.run, out, base=BASE, scheduler=dask.address, until="retrain")
    wait_until(lambda: running.done() or gate.arrivals())
    s3.stop()
    try:
        gate.open()
        time.sleep(OUTAGE_SECONDS)
        assert not running.done()
    finally:
        s3.start()
    assert running.result()["complete"]
    assert outcome(out) == expected
    assert "model.safetensors" in storage.list_names(f"{out}/model")

    store, path = storage.filesystem(out)
    assert not [name for name in store.find(path) if "/.curate-" in name]
    status = cli("status", out, "--json")
    assert status.returncode == 0
    logs = (caplog.text + status.stdout + status.stderr + (dask.folder / "log").read_text()).encode()
    assert b"is out of reach" in logs
    for data in (logs, *map(store.cat_file, store.find(path))):
        assert KEY.encode() not in data and SECRET.encode() not in data


def test_a_worker_with_the_wrong_key_is_refused(s3, dask, job, expected):
    dask.resize(2)
    stranger = dask.add(env={"AWS_SECRET_ACCESS_KEY": "another-dummy-key"})
    try:
        dask.resize(3)
        with pytest.raises(InputError, match=r"cannot see the run folder s3://bucket/refused: .*signature") as raised:
            job.run("s3://bucket/refused", base=BASE, scheduler=dask.address)
    finally:
        dask.remove(stranger)
    assert "dummy" not in str(raised.value)
    assert not [name for name in storage.filesystem(BASE)[0].find("bucket") if "/refused/" in name]


def test_a_store_that_stays_down_is_one_line(s3, job, cli, monkeypatch):
    from botocore.exceptions import EndpointConnectionError

    def refuse(*arguments, **options):
        raise EndpointConnectionError(endpoint_url=s3.endpoint.replace("//", f"//{KEY}:{SECRET}@"))

    monkeypatch.setattr(storage.filesystem(BASE)[0], "ls", refuse)
    monkeypatch.setattr(retry, "OUTAGE_SECONDS", 0.2)
    ended = cli("run", *job.flags("s3://bucket/down"))
    assert ended.returncode == 1
    assert ended.stderr.splitlines()[-1].startswith("Error: s3://bucket/down stayed out of reach")
    assert SECRET not in ended.stderr


def test_a_range_past_the_end_is_no_outage(s3, monkeypatch):
    monkeypatch.setattr(retry, "OUTAGE_SECONDS", 0)
    storage.write_bytes("s3://bucket/short", b"12345")
    with pytest.raises(OSError) as raised:
        storage.read_bytes("s3://bucket/short", 100, 200)
    assert raised.value.errno == errno.EINVAL


def test_a_name_that_no_bucket_can_have_is_refused_at_once(s3):
    with pytest.raises(InputError, match="not a valid location"):
        storage.exists("s3://no bucket/run")


def test_the_quick_client_reads_what_s3fs_reads(s3):
    names = ["first", "a b+c%20d", "é/[1]*?#&=~", "a::b", "x/y\\z"]
    for name in names:
        storage.write_bytes(f"s3://bucket/quick/{name}", name.encode())
    inputs.read_input("s3://bucket/quick/first")
    client = s3_reads._clients[storage.filesystem("s3://bucket")[0], "bucket"]
    for name in names:
        assert client.get(f"quick/{name}").bytes() == name.encode()
        assert inputs.read_input(f"s3://bucket/quick/{name}", 1, 3) == name.encode()[1:3]
    with pytest.raises(FileNotFoundError):
        inputs.read_input("s3://bucket/quick/missing")
