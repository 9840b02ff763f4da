"""A store's failures, against small servers on loopback that speak HTTP and a little of S3."""

import errno
import hashlib
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate import storage
from curate.data.samples import Sample
from curate.data.sources import find_units
from curate.errors import InputError
from curate.storage import retry
from curate.storage.retry import Denied, Outage, StoreError
from tests.cluster.servers import LOOPBACK
from tests.pictures import column, pictures


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.command, self.path, "Authorization" in self.headers))
        data = site.files.get(self.path)
        if failure := site.fail(self):
            status, code = failure
            return self.answer(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())
        if self.path in site.moved:
            return self.answer(302, b"", Location=site.moved[self.path])
        if data is None:
            return self.answer(site.missing, b"")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        tag = hashlib.sha256(data).hexdigest()
        if asked and site.ranges:
            return self.answer(206, data[int(asked[1]) : int(asked[2]) + 1], ETag=tag)
        return self.answer(200, data, ETag=tag)

    do_HEAD = do_GET

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """The server is also the S3 endpoint, with the dummy keys that all these tests have."""
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        url = f"http://{LOOPBACK}:{server.server_port}"
        server.site = SimpleNamespace(url=url, files={}, moved={}, requests=[], missing=404, ranges=True)
        server.site.fail = lambda request: None
        options = {"endpoint_url": url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        monkeypatch.setattr(fsspec.get_filesystem_class("s3"), "retries", 1)
        monkeypatch.setattr(retry, "OUTAGE_SECONDS", 0.1)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.site
        server.shutdown()


@pytest.mark.parametrize(("missing", "ranges"), [(404, True), (403, True), (404, False)])
def test_shards_over_http_give_the_picks_of_the_same_files_on_a_disk(site, curate_run, task, tmp_path, missing, ranges):
    site.files = {f"/s/{file.name}": file.read_bytes() for file in (task / "pool").iterdir()}
    site.missing, site.ranges = missing, ranges
    curate_run({"score.ecle": False}, out=tmp_path / "disk")
    assert curate_run({"score.ecle": False}, pool=site.url + "/s/{0..2}.tar", until="export")["complete"]
    assert column(tmp_path / "run", "id") == column(tmp_path / "disk", "id")
    assert sum(method == "GET" for method, *_ in site.requests) <= 12 or ranges
    assert not storage.exists(f"{site.url}/s")


def test_what_a_web_server_cannot_do_is_said(site):
    site.files = {"/s/0.tar": b"x"}
    for location, message in (("/s/*.tar", "cannot be listed"), ("/s/{0..1}.tar", "There is no .*1.tar")):
        with pytest.raises(InputError, match=message):
            find_units({"pool": [site.url + location]})


def test_a_short_outage_is_waited_for(site):
    site.files = {"/a": b"whole"}
    site.fail = lambda request: len(site.requests) <= 2 and (503, "")
    assert storage.exists(f"{site.url}/a")


@pytest.mark.parametrize(
    ("store", "failure", "expected"),
    [
        ("s3", (503, "SlowDown"), Outage),
        ("s3", (400, "ExpiredToken"), Denied),
        ("s3", (403, "InvalidAccessKeyId"), Denied),
        ("s3", (418, "Unheard"), StoreError),
        ("http", (503, ""), Outage),
        ("http", (401, ""), Denied),
        ("http", (418, ""), StoreError),
    ],
)
@pytest.mark.parametrize("name", ["0.parquet", "0.tar", "0.png"])
def test_no_failure_of_a_store_skips_an_image(site, task, name, store, failure, expected):
    images = list(pictures([2]).values())
    parquet = io.BytesIO()
    pq.write_table(pa.table({"image": images}), parquet)
    content = {"0.parquet": parquet.getvalue(), "0.tar": (task / "pool/0.tar").read_bytes(), "0.png": images[0]}
    path = f"b/{failure[0]}{failure[1]}/{name}"  # a new one each time, since a reader keeps its last rows
    site.files = {f"/{path}": content[name]}
    site.fail = lambda request: "list-type" in request.path and (403, "AccessDenied")
    pool = {"pool": [f"s3://{path}" if store == "s3" else f"{site.url}/{path}"]}
    (unit,) = find_units(pool)["pool"]
    healthy = site.fail
    for methods in (["GET"], ["GET", "HEAD"]):
        site.fail = lambda request, methods=methods: request.command in methods and failure
        with pytest.raises(StoreError) as raised:
            list(unit.read())
        assert raised.type is expected
    with pytest.raises(expected):
        find_units(pool)
    site.fail = healthy
    assert {type(item) for item in unit.read()} == {Sample}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError("Forbidden: b/o"), Denied),
        (type("ProfileNotFound", (Exception,), {})(), Denied),
        (RuntimeError("new"), StoreError),
        (OSError("new"), StoreError),
        (FileNotFoundError(), FileNotFoundError),
        (ConnectionResetError(), Outage),
        (OSError(errno.EHOSTUNREACH, "no route"), Outage),
    ],
)
def test_only_an_outage_is_retried(monkeypatch, error, expected):
    monkeypatch.setattr(retry, "OUTAGE_SECONDS", 0.1)
    tries = []

    def fail():
        tries.append(None)
        raise error

    with pytest.raises(expected) as raised:
        retry.with_retries("gs://b/o", fail)
    assert (raised.type, len(tries) > 1) == (expected, expected is Outage)


def test_only_a_bucket_named_as_public_is_read_without_keys(site, monkeypatch):
    site.files = {"/open/a": b"1", "/mine/a": b"2"}
    site.fail = lambda request: ("Authorization" in request.headers) == ("open" in request.path) and (403, "No")
    with pytest.raises(Denied, match="CURATE_PUBLIC_BUCKETS=open"):
        storage.read_bytes("s3://open/a")
    monkeypatch.setenv("CURATE_PUBLIC_BUCKETS", "other, s3://open/")
    assert [storage.read_bytes(f"s3://{bucket}/a") for bucket in ("open", "mine")] == [b"1", b"2"]


def test_a_redirection_to_a_signed_url_is_not_repeated(site, caplog):
    site.moved = {"/a": "/b?odd=hunter2"}
    for status in (403, 503, 418):
        site.fail = lambda request, status=status: "odd" in request.path and (status, "")
        with pytest.raises(StoreError) as raised:
            storage.read_bytes(f"{site.url}/a")
        assert "hunter2" not in str(raised.value) + caplog.text
        assert raised.value.__cause__ is None
