"""How many bytes and requests reading from a store takes, against a server on loopback that counts them."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.slow_store import SlowStore, environment
from curate import storage
from curate.data import locations
from curate.data.sources import arrow, fetch, parquet, tar
from curate.data.sources import zip as zips
from curate.errors import InputError
from curate.runfolder.record import Run
from curate.storage import ahead, cache, inputs, web
from tests.cluster.servers import wait_until
from tests.data.inputs import items_of, put, tar_bytes, units_of, zip_bytes
from tests.pictures import column
from tests.runs.test_screen import wide  # noqa: F401 - a fixture

POOL = "s3://bucket/pool"
BLOCK = 1 << 15


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One address for all tests, so that one S3 client serves them."""
    with SlowStore(tmp_path_factory.mktemp("store"), 0).serving() as store, pytest.MonkeyPatch.context() as patch:
        for name, value in environment(store.url).items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": store.url})
        yield store


@pytest.fixture
def store(server, tmp_path, monkeypatch):
    """Serves `tmp_path`. All sizes are scaled down, so that a few megabytes make many blocks and units."""
    server.folder, server.delay, server.sends_ranges = tmp_path, 0, True
    server.take_counts()
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    monkeypatch.setattr(inputs, "BLOCK", BLOCK)
    monkeypatch.setattr(inputs, "_LEAST_REQUEST", 1024)
    monkeypatch.setattr(ahead, "AHEAD_BYTES", 8 * BLOCK)
    monkeypatch.setattr(tar, "_PEEK_BYTES", 2048)
    monkeypatch.setattr(web, "_sends_ranges", {})
    for module in (tar, zips, parquet, arrow):
        monkeypatch.setattr(module, "UNIT_BYTES", 12 * BLOCK)
    tar._shared_index.cache_clear()
    yield server
    wait_until(lambda: not server.in_flight)  # requests made ahead must not be counted in the next test


def written(tmp_path, form, count=200):
    """Write a pool in this form, and return its size."""
    rng = random.Random(0)
    images = {f"{number:03d}.jpg": b"\xff\xd8\xff" + rng.randbytes(10_000) for number in range(count)}
    members = dict(sorted((images | {name.replace("jpg", "txt"): name.encode() for name in images}).items()))
    table = pa.table({"image": list(images.values()), "caption": list(images)})
    pool = tmp_path / "bucket" / "pool"
    pool.mkdir(parents=True)
    if form == "loose":
        put(pool, {f"{name[:2]} [é%20+#?]/{name}": data for name, data in members.items()})
    elif form == "small tars":
        put(pool, {f"{name}.tar": tar_bytes({name: data}) for name, data in list(images.items())[:20]})
    elif form in ("tar", "tgz"):
        put(pool, {f"0.{form}": tar_bytes(members, "w:gz" if form == "tgz" else "w")})
    elif "zip" in form:
        order = rng.sample(list(members), len(members)) if "shuffled" in form else members
        put(pool, {"0.zip": zip_bytes({name: members[name] for name in order}, zipfile.ZIP_STORED)})
    elif form == "arrow":
        with pa.ipc.new_stream(pool / "0.arrow", table.schema) as writer:
            writer.write_table(table, 10)
    else:
        rows = 10 if form == "parquet" else count
        pq.write_table(table, pool / "0.parquet", row_group_size=rows, use_dictionary=False, write_statistics=False)
    return sum(file.stat().st_size for file in pool.rglob("*") if file.is_file())


def contents(samples):
    return sorted((sample.ref.id, sample.image, sample.fields) for sample in samples)


FORMS = ["loose", "small tars", "tar", "tgz", "zip", "shuffled zip", "parquet", "one row group", "arrow"]


@pytest.mark.parametrize("form", FORMS)
def test_a_command_downloads_each_byte_once_for_all_its_readers(store, tmp_path, form):
    size = written(tmp_path, form)
    with cache.for_command(), ThreadPoolExecutor(3) as workers:
        units = units_of(POOL, cache=str(tmp_path / "index"))
        samples = [item for items in workers.map(lambda unit: list(unit.read()), units) for item in items]
        picks = samples[::3]
        assert list(fetch([sample.ref for sample in picks])) == picks
    assert store.take_counts()["bytes"] <= 1.1 * size
    assert contents(samples) == contents(items_of(units_of(tmp_path / "bucket" / "pool")))
    assert len(units) > 2 or form == "loose"
    assert [file.name for file in (tmp_path / "temp").glob("*/*")] in ([], ["lock"])


@pytest.mark.parametrize(("form", "most"), [("loose", 0.1), ("tar", 0.1), ("zip", 0.1), ("parquet", 0.3)])
def test_picks_cost_their_own_bytes_and_come_together(store, tmp_path, form, most):
    size = written(tmp_path, form)
    picks = items_of(units_of(POOL))[::50]
    store.delay = 0.1
    store.take_counts()
    assert list(fetch([sample.ref for sample in picks])) == picks
    counts = store.take_counts()
    assert counts["bytes"] <= most * size and counts["most_in_flight"] > 1


@pytest.mark.parametrize("form", ["loose", "tar", "zip", "shuffled zip", "parquet"])
def test_reading_ahead_is_bounded_in_bytes(store, tmp_path, form, monkeypatch):
    monkeypatch.setenv(cache.LIMIT, "0")
    written(tmp_path, form)
    unit = units_of(POOL)[0]
    items_of([unit])  # so that a tar has its index
    store.delay = 0.05
    store.take_counts()
    items = unit.read()
    next(items)
    counts = store.take_counts()
    assert counts["most_in_flight"] > 3
    # Parquet's reader takes a page of up to a megabyte, or else a row group, before it gives the first row.
    assert counts["bytes"] <= ahead.AHEAD_BYTES + (4 if form == "parquet" else 2) * BLOCK


def test_a_worker_does_not_read_through_the_rows_of_the_others(store, tmp_path):
    size = written(tmp_path, "parquet")
    first, *_, last = units_of(POOL)
    store.take_counts()
    items_of([first, last])
    assert store.take_counts()["bytes"] < size / 2


def test_workers_that_share_no_cache_index_a_tar_once(store, tmp_path, monkeypatch):
    monkeypatch.setenv(cache.LIMIT, "0")
    monkeypatch.setattr(tar, "_WAIT_SECONDS", 0.01)
    size = written(tmp_path, "tar")
    units = units_of(POOL, cache=str(tmp_path / "index"))
    with ThreadPoolExecutor(len(units)) as workers:
        assert sum(workers.map(lambda unit: len(list(unit.read())), units)) == 200
    assert store.take_counts()["bytes"] <= 2.2 * size


def test_later_units_are_downloaded_while_the_first_waits(store, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PREFETCH_BYTES", 5 * BLOCK)
    size = written(tmp_path, "small tars")
    asked = []
    arrived = threading.Semaphore(0)
    block = inputs._block
    monkeypatch.setattr(inputs, "_block", lambda *at: (block(*at), asked.append(at), arrived.release())[0])
    units = units_of(POOL)
    asked.clear()
    arrived = threading.Semaphore(0)
    store.take_counts()
    with cache.for_command(has_all_workers=True):
        later = inputs.prefetched(units, lambda unit: unit.extent)
        first = next(later)
        assert all(arrived.acquire(timeout=60) for _ in range(5)) and len(asked) <= 6
        assert len(items_of([first, *later])) == 20
    assert store.take_counts()["bytes"] == size


def test_folders_shards_and_lists_are_looked_up_together(store, tmp_path):
    put(tmp_path / "bucket" / "pool", {f"{number}/below/{number}.png": number for number in range(8)})
    put(tmp_path / "bucket" / "shards", {f"{number}.tar": b"" for number in range(8)})
    put(tmp_path, {"list.txt": "".join(f"{POOL}/{number}/below/{number}.png\n" for number in range(8))})
    store.delay = 0.1
    for location in (POOL, tmp_path / "list.txt", f"{store.url}/bucket/shards/{{0..7}}.tar"):
        units_of(location)
        counts = store.take_counts()
        assert counts["most_in_flight"] > 3 and counts["requests"] <= 8 * 4


@pytest.mark.parametrize("sends_ranges", [True, False])
def test_a_tar_comes_once_from_a_web_server(store, tmp_path, sends_ranges):
    size = written(tmp_path, "tar")
    store.sends_ranges = sends_ranges
    with cache.for_command():
        assert len(items_of(units_of(f"{store.url}/bucket/pool/0.tar"))) == 200
    assert store.take_counts()["bytes"] <= 1.1 * size


def test_a_whole_run_reads_the_pool_once(store, tmp_path, task, curate_run):
    files = {file.name: file.read_bytes() for file in (task / "pool").iterdir()}
    put(tmp_path / "bucket" / "pool", files)
    curate_run(out=tmp_path / "disk")
    curate_run(pool=POOL, until="export")
    assert store.take_counts()["bytes"] <= 1.1 * sum(map(len, files.values()))
    assert column(tmp_path / "run", "id") == column(tmp_path / "disk", "id")


@pytest.mark.parametrize("stands_down", [False, True])
def test_a_screened_run_reads_the_pool_once(store, tmp_path, task, wide, stands_down):  # noqa: F811
    inputs = task if stands_down else wide.root
    pool = shutil.copytree(inputs / "pool", tmp_path / "bucket" / "pool")
    summary = wide(tmp_path / "run", seed_set=inputs / "seed", pool=POOL, until="export")
    assert bool(summary["stages"]["embed"]["counts"].get("screened_out")) != stands_down
    assert store.take_counts()["bytes"] <= 1.1 * sum(file.stat().st_size for file in pool.iterdir())


@pytest.fixture
def hub(store, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": store.url, "token": False})
    storage.hub.cache_clear()
    yield "hf://datasets/bucket/pool"
    storage.hub.cache_clear()


@pytest.mark.parametrize("form", ["tar", "parquet"])
def test_the_hub_sends_no_more_than_is_read(store, hub, tmp_path, form):
    size = written(tmp_path, form)
    with cache.for_command():
        samples = items_of(units_of(hub))
    counts = store.take_counts()
    assert len(samples) == 200 and counts["bytes"] <= 1.1 * size and counts["requests"] <= size / BLOCK + 10
    assert list(fetch([samples[7].ref])) == [samples[7]]
    assert store.take_counts()["bytes"] <= size / 10
    assert len(storage.read_bytes(f"{hub}/0.{form}")) == size


def test_a_change_on_the_hub_is_seen_but_an_older_run_stays_current(
    store, hub, tmp_path, task, curate_run, monkeypatch
):
    pool = shutil.copytree(task / "pool", tmp_path / "bucket" / "pool")
    put(pool, {"loose.png": 1, "loose.txt": "a caption"})

    def key(name):
        curate_run(pool=hub, until="embed", out=tmp_path / name)
        return Run.read(str(tmp_path / name)).stages["embed"].key

    stat = locations._remote_stat
    with monkeypatch.context() as patch:
        patch.setattr(locations, "_remote_stat", lambda info: stat(info)._replace(stamp=""))
        old = key("old")
    assert key("old") == old
    new = key("new")
    put(pool, {"loose.txt": "A CAPTION"})
    assert key("new") != new


def test_any_reads_of_a_remote_file_give_its_bytes(store, tmp_path):
    rng = random.Random(1)
    data = rng.randbytes(5 * BLOCK + 77)
    put(tmp_path / "bucket", {"file": data})
    for exact in (False, True):
        with cache.for_command(), inputs.open_input("s3://bucket/file") as file:
            starts = [rng.randrange(len(data)) for _ in range(6)]
            inputs.expect(file, [(start, start + rng.randrange(2 * BLOCK)) for start in starts], exact=exact)
            for _ in range(60):
                start, size = rng.randrange(len(data)), rng.choice([1, 500, BLOCK, 3 * BLOCK])
                file.seek(start)
                assert file.read(size) == data[start : start + size]
                assert inputs.read_input("s3://bucket/file", start, start + size) == data[start : start + size]


def test_the_cache_keeps_the_newest_within_its_limit(store, tmp_path, monkeypatch):
    monkeypatch.setenv(cache.LIMIT, "0.001")
    with cache.for_command() as kept:
        other = cache.Cache(kept.address)
        for number in range(200):
            (kept, other)[number % 2].put(str(number), bytes([number]) * 20_000)
            assert sum(file.stat().st_size for file in (tmp_path / "temp").glob("*/*/*/*")) <= 1e6
        assert kept.get("0") is None
        assert all(kept.get(str(number), 5, 2) == bytes([number]) * 2 for number in range(170, 200))
        (file,) = (tmp_path / "temp").glob("*/*/*/199")
        file.write_bytes(file.read_bytes()[:-1])
        assert kept.get("199") is None
        assert next((tmp_path / "temp").iterdir()).stat().st_mode & 0o077 == 0
    monkeypatch.setenv(cache.LIMIT, "lots")
    with cache.for_command() as kept, pytest.raises(InputError, match=cache.LIMIT):
        kept.put("0", b"")


def test_the_next_command_deletes_the_cache_of_a_killed_one(store, tmp_path):
    code = "import os; from curate.storage.cache import *; c = Cache(Address()); c.put('0', b'left'); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": tempfile.gettempdir()}, check=True)

    def kept():
        return {file.read_bytes()[8:] for file in Path(tempfile.gettempdir()).glob("*/*/0/0")}

    assert kept() == {b"left"}
    with cache.for_command() as first, cache.for_command() as second:
        first.put("0", b"first")
        second.put("0", b"second")
        assert kept() == {b"first", b"second"}
