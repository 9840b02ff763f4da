"""The same promises on a disk, on a store with folders, and on object stores."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from curate import storage
from curate.errors import InputError


@pytest.fixture(params=["disk", "local://", "memory://", "s3://"])
def folder(request, tmp_path):
    if request.param == "s3://":
        request.getfixturevalue("s3")
    if request.param in ("s3://", "memory://"):
        return f"{request.param}bucket/{uuid.uuid4().hex}/a [b]"
    return f"{request.param.removeprefix('disk')}{tmp_path}/a [b]"


def test_a_file_is_whole_or_absent(folder):
    storage.write_bytes(f"{folder}/old", b"kept")
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), storage.writing(f"{folder}/{name}") as file:
            file.write(b"half")
            raise KeyboardInterrupt
    assert storage.list_names(folder) == ["old"]
    assert storage.read_bytes(f"{folder}/old") == b"kept"


def test_names_are_not_patterns(folder):
    names = ["img1.jpg", "img[1].jpg", "im*.jpg", "set/inner/x", "set1/x", "set[1]/x"]
    for name in names:
        storage.write_bytes(f"{folder}/{name}", name.encode())
    assert [storage.read_bytes(f"{folder}/{name}").decode() for name in names] == names
    for name in ("img[1].jpg", "im*.jpg", "set", "set[1]", "absent"):
        storage.remove(f"{folder}/{name}")
    assert [name for name in names if storage.exists(f"{folder}/{name}")] == ["img1.jpg", "set1/x"]


def test_two_colons_in_a_name_chain_no_stores(folder):
    names = ["a", "a::b.jpg"]
    for name in names:
        storage.write_bytes(f"{folder}/{name}", name.encode())
    assert [storage.read_bytes(f"{folder}/{name}").decode() for name in names] == names


def test_ranged_reads(folder, monkeypatch):
    data = bytes(range(256)) * 400
    storage.write_bytes(f"{folder}/data", data)
    assert storage.read_bytes(f"{folder}/data", 300, 1000) == data[300:1000]
    requests, read = [], storage.read_bytes
    monkeypatch.setattr(storage, "read_bytes", lambda *asked: requests.append(asked) or read(*asked))
    with storage.open_read(f"{folder}/data", read_ahead=100) as file:
        file.seek(-10, 2)
        assert file.read(20) == data[-10:]
        file.seek(5)
        assert file.read() == data[5:]
    assert len(requests) <= 2


def test_of_several_first_writers_one_wins(folder):
    if folder.startswith(("local:", "memory:")):
        assert [storage.write_first(f"{folder}/terms", data) for data in (b"a", b"b")] == [b"a", b"a"]
        return
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda n: storage.write_first(f"{folder}/terms", b"%d" % n), range(8)))) == 1
    assert storage.list_names(folder) == ["terms"]


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/pool",
        "s3://key:hunter2/more@bucket/pool",
        "s3://bucket/pool.tar?X-Amz-Signature=hunter2",
        "https://hunter2@127.0.0.1/pool.tar",
        "https://127.0.0.1/pool.tar?hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(InputError) as raised:
        storage.absolute(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["s3://bucket/a@2x/0?.tar", "abfs://box@account/pool", "http://127.0.0.1:80/a@b.tar"])
def test_other_urls_pass(url):
    assert storage.absolute(url) == url
