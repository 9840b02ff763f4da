import csv
import hashlib
import json
from dataclasses import replace

import pytest
import webdataset

from curate.data.annotations.labels import table_labels
from curate.data.sources.table_reader import read_user_table
from curate.data.writers.loose_files import csv_file, file_name, pick_files
from curate.data.writers.webdataset import write_shard
from tests.data.inputs import MADE, picture, put, read, tar_bytes


def stock(path):
    return list(webdataset.WebDataset(str(path), shardshuffle=False).decode("pil"))


@pytest.fixture
def sample(tmp_path):
    return read(put(tmp_path / "pool", {"shot 2024.01.05 at 10.15.30.png": 1}))[0][0]


def test_stock_webdataset_reads_a_pick_whole(tmp_path, sample):
    sample = replace(sample, fields={"txt": "café".encode(), "cls": b"3\n", "json": b'{"caption": "cat"}'})
    entries = [("000", sample, {"member": sample.ref.member, "score": float("nan")})]
    summary = write_shard(str(tmp_path / "0.tar"), entries)
    (back,) = stock(tmp_path / "0.tar")
    assert (back["png"].size, back["txt"], back["cls"]) == ((8, 8), "café", 3)
    assert back["json"] == {"caption": "cat", "curate": {"member": "shot 2024.01.05 at 10.15.30.png", "score": None}}
    data = (tmp_path / "0.tar").read_bytes()
    assert summary == {"count": 1, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    assert write_shard(str(tmp_path / "1.tar"), entries) == summary
    (again,), skipped = read(tmp_path / "0.tar")
    assert (again.image, skipped) == (sample.image, [])


@pytest.mark.parametrize(("kind", "field"), [("JPEG", "jpg"), ("TIFF", "tiff"), ("AVIF", "jpg"), ("WEBP", "webp")])
def test_images_are_named_so_that_webdataset_decodes_them(tmp_path, sample, kind, field):
    write_shard(str(tmp_path / "0.tar"), [("0", replace(sample, image=picture(1, kind)), {})])
    assert stock(tmp_path / "0.tar")[0][field].size == (8, 8)


@pytest.mark.parametrize(
    ("field", "data", "name", "value"),
    [
        ("cls", b"heron", "cls.txt", "heron"),
        ("txt", b"caf\xe9", "txt.bin", b"caf\xe9"),
        ("json", b"[1]", "source.json", [1]),
        ("json", b'{"curate": 1}', "source.json", {"curate": 1}),
        ("json", b"{oops", "json.txt", "{oops"),
        ("../x/y.txt", b"z", "x_y.txt", "z"),
    ],
)
def test_odd_fields_are_kept_and_break_no_reader(tmp_path, sample, field, data, name, value):
    write_shard(str(tmp_path / "0.tar"), [("0", replace(sample, fields={field: data}), {"rank": 0})])
    (back,) = stock(tmp_path / "0.tar")
    assert (back[name], back["json"]) == (value, {"curate": {"rank": 0}})


def test_a_failed_shard_leaves_nothing(tmp_path, sample):
    with pytest.raises(ValueError, match="key"):
        write_shard(str(tmp_path / "out/0.tar"), [("0", sample, {}), ("a.b", sample, {})])
    assert list((tmp_path / "out").iterdir()) == []


def test_picks_get_safe_names(tmp_path):
    members = {"../../up.jpg": 1, "../../up.txt": b"x", "a\\..\\<b>:.png": 2, "é" * 300 + ".png": 3}
    samples, _ = read(put(tmp_path, {"0.tar": tar_bytes(members)}))
    files = {name: data for rank, sample in enumerate(samples) for name, data in pick_files(rank, sample).items()}
    assert list(files) == ["000000_up.png", "000000_up.txt", "000001_a_b.png", f"000002_{'é' * 50}.png"]
    assert files["000000_up.png"] == picture(1)
    assert file_name(7, read(MADE / "huggingface")[0][0]) == "000007_red.png"


def test_csv_cells_stay_text_and_read_back(tmp_path):
    cells = ["=1+1", "@x", "-a.jpg", "0012345678901234", "123456789012e345", "1-2", "a;=b.jpg", "'=x", "café.jpg"]
    (tmp_path / "t.csv").write_bytes(csv_file(["path", "score"], [[cell, -0.5] for cell in cells]))
    with open(tmp_path / "t.csv", encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[0].startswith("'") for row in rows] == [True] * 6 + [False, True, False]
    assert read_user_table(str(tmp_path / "t.csv")).rows == [[cell, "-0.5"] for cell in cells]


def test_picks_of_picks_keep_their_captions(tmp_path):
    samples, _ = read(MADE / "img2dataset_webdataset")
    for name in ("1.tar", "2.tar", "3.tar"):
        write_shard(str(tmp_path / name), [(str(i), sample, {"shard": name}) for i, sample in enumerate(samples)])
        samples, _ = read(tmp_path / name)
    record = json.loads(samples[0].fields["json"])
    assert (len(stock(tmp_path / "3.tar")), record["caption"], record["curate"]) == (
        3,
        "a red square",
        {"shard": "3.tar"},
    )


def test_the_table_of_picks_names_both_the_copies_and_the_originals(tmp_path, sample):
    ref = sample.ref
    table = csv_file(
        ["file", "label", "id", "source", "member"], [[file_name(0, sample), "cat", ref.id, ref.source, ref.member]]
    )
    location = put(tmp_path / "picks", pick_files(0, sample) | {"picks.csv": table}) / "picks.csv"
    (copy,), _ = read(location)
    assert copy.ref.member == file_name(0, sample)
    for each in (ref, copy.ref):
        assert table_labels(str(location), [each]) == {each.id: "cat"}
