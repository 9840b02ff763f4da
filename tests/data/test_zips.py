import random
import uuid
import zipfile

import fsspec
import pytest

from curate.data import formats
from curate.data.sources import fetch
from curate.data.sources import zip as zips
from curate.errors import CurateError
from tests.data.inputs import items_of, members, picture, put, read, units_of, zip_bytes


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_in_units_here_and_on_a_store(tmp_path, monkeypatch, method):
    monkeypatch.setattr(zips, "UNIT_IMAGES", 4)
    data = zip_bytes({f"d/{i}.{kind}": x for i in range(10) for kind, x in (("png", i), ("cls", b"%d" % i))}, method)
    bucket = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe_file(f"{bucket}/a.zip", data)
    ids = []
    for location in (put(tmp_path, {"a.zip": data}), bucket):
        units = units_of(location)
        samples = items_of(units)
        assert len({unit.key for unit in units}) == 3
        assert [(s.image, s.fields) for s in samples] == [(picture(i), {"cls": b"%d" % i}) for i in range(10)]
        assert list(fetch([sample.ref for sample in samples[::-1]])) == samples[::-1]
        ids.append([sample.ref.id for sample in samples])
    assert ids[0] == ids[1]


def test_names_as_macos_and_windows_write_them(tmp_path):
    data = zip_bytes({"cafXX.png": 1, "d\\b.png": 2, "bare": 3, "empty/": b""}).replace(b"cafXX", "café".encode())
    assert members(put(tmp_path, {"a.zip": b"what a self-extractor puts first" + data})) == [
        "bare",
        "café.png",
        "d/b.png",
    ]


@pytest.mark.parametrize(("at", "value", "cause"), [(8, 1, "password"), (10, 9, "Deflate64"), (16, 0, "damaged")])
def test_a_member_that_cannot_be_read_spoils_no_other(tmp_path, at, value, cause):
    data = bytearray(zip_bytes({"a.png": 1, "b.png": 2}))
    data[data.index(b"PK\x01\x02") + at] = value
    (sample,), (problem,) = read(put(tmp_path, {"a.zip": bytes(data)}))
    assert (sample.ref.member, problem.member) == ("b.png", "a.png") and cause in problem.reason


def test_damage_anywhere_never_raises_or_gives_other_bytes(tmp_path):
    data, rng = zip_bytes({"a.png": 1, "a.txt": b"cat", "b": 2}), random.Random(0)
    put(tmp_path, {"z.png": 1})
    for _ in range(200):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        samples, _ = read(put(tmp_path, {"a.zip": bytes(damaged)}))
        assert {sample.image for sample in samples} <= {picture(1), picture(2)}
    assert "cut short" in read(put(tmp_path, {"a.zip": data[:-30]}))[1][0].reason


def test_a_member_over_the_limit_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    monkeypatch.setattr(zips.Entry, "read", None)
    assert "over the limit" in read(put(tmp_path, {"a.zip": zip_bytes({"a.png": bytes(1001)})}))[1][0].reason


def test_fetch_notices_a_changed_zip(tmp_path):
    (sample,), _ = read(put(tmp_path, {"a.zip": zip_bytes({"a.png": 1, "a.txt": b"cat"})}))
    for now in ({"a.png": 2}, {"a.png": 1, "a.txt": b"dog"}, {}):
        put(tmp_path, {"a.zip": zip_bytes(now)})
        with pytest.raises(CurateError, match="has changed"):
            list(fetch([sample.ref]))
