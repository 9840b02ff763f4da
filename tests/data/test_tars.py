import gzip
import io
import random
import tarfile

import pytest

from curate import storage
from curate.data.sources import fetch
from curate.data.sources import tar as tars
from curate.errors import CurateError
from tests.data.inputs import items_of, picture, put, read, tar_bytes, units_of


def fields_in(tmp_path, members, **options):
    samples, skipped = read(put(tmp_path, {"0.tar": tar_bytes(members, **options)}))
    assert not skipped
    assert list(fetch([sample.ref for sample in samples])) == samples
    assert len({sample.ref.id for sample in samples}) == len(samples)
    return [(sample.ref.member, sample.fields) for sample in samples]


def test_namesakes_in_two_tars_are_distinct(tmp_path):
    put(tmp_path, {"p/0.tar": tar_bytes({"0.jpg": 1}), "p/1.tar": tar_bytes({"0.jpg": 2})})
    put(tmp_path, {"q/0.tar": tar_bytes({"0.jpg": 1, "0.txt": bytes(20_000)})})
    samples, _ = read(tmp_path / "p", tmp_path / "q")
    assert [sample.image for sample in samples] == [picture(1), picture(2), picture(1)]
    assert len({sample.ref.id for sample in samples}) == 3


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_fields_stay_with_their_image_in_any_order(tmp_path, mode):
    members = [("./d/a.jpg", 1), ("./d/._a.jpg", b"mac"), ("./d/b.jpg", 2), ("./d/a.cls", b"1"), ("./d/b.cls", b"2")]
    members += [("./d/._b.cls", b"mac"), ("./d/b.txt", b""), ("./d/big.bin", bytes(100_000))]
    for seed in range(8):
        random.Random(seed).shuffle(members)
        found = dict(fields_in(tmp_path, members, mode=mode))
        assert found == {"d/a.jpg": {"cls": b"1"}, "d/b.jpg": {"cls": b"2", "txt": b""}}


def test_dots_in_names(tmp_path):
    members = {"s 1.5.png": 1, "s 1.6.png": 2, "s 1.5.txt": b"x", "1.jpg": 3, "1.seg.png": 4, "1.meta.json": b"{}"}
    members |= {"2.left.jpg": 5, "2.right.jpg": 6, "2.cls": b"7", "3.image": 8, "../../up.png": 9}
    assert dict(fields_in(tmp_path, members)) == {
        "s 1.5.png": {"txt": b"x"},
        "s 1.6.png": {},
        "1.jpg": {"seg.png": picture(4), "meta.json": b"{}"},
        "2.left.jpg": {"cls": b"7"},
        "2.right.jpg": {"cls": b"7"},
        "3.image": {},
        "../../up.png": {},
    }


def test_tars_joined_end_to_end_with_repeated_names(tmp_path):
    data = tar_bytes({"0.jpg": 1, "0.cls": b"1"}) + tar_bytes({"0.jpg": 1, "0.cls": b"2"})
    samples, skipped = read(put(tmp_path, {"0.tar": data}))
    assert ([sample.fields["cls"] for sample in samples], skipped) == ([b"1", b"2"], [])
    assert samples[0].ref.id != samples[1].ref.id


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_accented_names(tmp_path, form):
    name = "é" * 150
    assert fields_in(tmp_path, {f"{name}.png": 1, f"{name}.txt": b"x"}, format=form) == [(f"{name}.png", {"txt": b"x"})]


def test_links_resolve_inside_the_tar_only(tmp_path):
    put(tmp_path, {"in/a.png": 1, "secret.png": 2})
    (tmp_path / "in/b.png").hardlink_to(tmp_path / "in/a.png")
    (tmp_path / "in/c.png").symlink_to(tmp_path / "secret.png")
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        tar.add(tmp_path / "in", ".")
    samples, skipped = read(tmp_path / "0.tar")
    assert {sample.ref.member: sample.image for sample in samples} == {"a.png": picture(1), "b.png": picture(1)}
    assert [item.member for item in skipped] == ["c.png"]


def test_empty_and_broken_shards_spoil_no_other(tmp_path):
    shards = [b"", tar_bytes({}), tar_bytes({"0.jpg": b"<html>"}), b"<html>" * 200, tar_bytes({"0.jpg": 1})]
    samples, skipped = read(put(tmp_path, {f"{i}.tar": data for i, data in enumerate(shards)}))
    assert [sample.image for sample in samples] == [b"<html>", picture(1)]
    assert [(item.reason, item.retry) for item in skipped] == [("the file is empty", False), ("not a tar file", False)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_anywhere_is_reported_and_whole_samples_remain(tmp_path, pack):
    data = tar_bytes([pair for i in range(4) for pair in ((f"{i}.png", i), (f"{i}.cls", b"%d" % i))])
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        ends = [member.offset_data + member.size for member in tar if member.name.endswith("cls")]
    for cut in range(2048, 4 * 2048 + 1024, 128):
        samples, skipped = read(put(tmp_path, {"0.tar": pack(data[:cut])}))
        assert "cut short" in skipped[-1].reason, cut
        whole = [(picture(i), {"cls": b"%d" % i}) for i, end in enumerate(ends) if end <= cut]
        assert [(sample.image, sample.fields) for sample in samples] == whole, cut


def test_no_range_is_asked_of_an_empty_file(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "read_bytes", None)  # S3 answers one with an error
    assert [item.reason for item in read(put(tmp_path, {"0.tar": b"", "_SUCCESS": b""}))[1]] == ["the file is empty"]


def test_a_cut_gzip_stream(tmp_path):
    data = tar_bytes({f"{i}.png": i for i in range(200)}, "w:gz")
    for cut in (len(data) // 2, len(data) - 4):
        samples, (problem,) = read(put(tmp_path, {"0.tgz": data[:cut]}))
        assert "cut short" in problem.reason and not problem.retry
        assert len(samples) > 70 and [sample.image for sample in samples] == list(map(picture, range(len(samples))))


def test_damaged_headers_never_raise(tmp_path):
    data, rng = tar_bytes({"é" * 80 + ".png": 1, "1.png": 2, "1.txt": b"x"}), random.Random(0)
    for _ in range(80):
        damaged = bytearray(data)
        damaged[rng.randrange(4096)] = rng.randrange(256)
        samples, skipped = read(put(tmp_path, {"0.tar": bytes(damaged)}))
        assert skipped or "1.png" in [sample.ref.member for sample in samples]


def test_a_damaged_long_name_is_reported_and_renames_no_image(tmp_path):
    data = bytearray(tar_bytes({"é" * 80 + ".png": 1}))
    data[512] = ord("Z")  # the first digit of the PAX record's length
    samples, skipped = read(put(tmp_path, {"0.tar": bytes(data)}))
    assert (samples, len(skipped)) == ([], 1)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_large_tar_is_several_units_with_the_same_samples(tmp_path, monkeypatch, mode):
    members = {f"{i}.png": i for i in range(100)} | {f"{i}.cls": b"%d" % i for i in range(100)}
    pool, cache = put(tmp_path / "pool", {"0.tar": tar_bytes(members, mode)}), tmp_path / "cache"
    whole, _ = read(pool)
    monkeypatch.setattr(tars, "UNIT_IMAGES", 30)
    units = units_of(pool, cache=str(cache))
    assert len({unit.key for unit in units}) >= 4
    assert max(len(list(unit.read())) for unit in units) <= 30
    tars._shared_index.cache_clear()
    monkeypatch.setattr(tars, "build_index", None)  # the saved index must do
    assert items_of(units) == whole
    assert len(list(cache.iterdir())) == len(list(pool.iterdir())) == 1


def test_fetch_reads_only_what_it_needs(tmp_path, monkeypatch):
    members = {f"{i}.{kind}": content for i in range(50) for kind, content in (("png", i), ("txt", b"%d" % i))}
    samples, _ = read(put(tmp_path, {"0.tar": tar_bytes(members), "1.tgz": tar_bytes(members, "w:gz")}))
    wanted = random.Random(0).sample(samples, 20)
    opened, sizes, open_read, read_bytes = [], [], storage.open_read, storage.read_bytes
    monkeypatch.setattr(storage, "open_read", lambda at, **options: opened.append(at) or open_read(at, **options))
    monkeypatch.setattr(storage, "read_bytes", lambda at, a, b: sizes.append(b - a) or read_bytes(at, a, b))
    assert list(fetch([sample.ref for sample in wanted])) == wanted
    assert opened == [str(tmp_path / "1.tgz")]
    assert len(sizes) == sum(sample.ref.source.endswith("tar") for sample in wanted) and max(sizes) < 1100


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("now", [{"0.png": 2, "0.txt": b"cat"}, {"0.png": 1, "0.txt": b"dog"}, {}])
def test_fetch_notices_a_changed_tar(tmp_path, mode, now):
    (sample,), _ = read(put(tmp_path, {"0.tar": tar_bytes({"0.png": 1, "0.txt": b"cat"}, mode)}))
    put(tmp_path, {"0.tar": tar_bytes(now, mode)})
    with pytest.raises(CurateError, match=r"0\.png in .*0\.tar has changed"):
        list(fetch([sample.ref]))
