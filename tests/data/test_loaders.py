"""Shards of unlike picks load in Hugging Face `datasets` and in webdataset, with nothing lost."""

import json

import datasets
import pytest
import webdataset

from curate.data.writers.layout import arranged
from curate.data.writers.webdataset import write_shard
from tests.data.inputs import picture, put, read, tar_bytes


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """Exports files in two shards. Gives the rows of `datasets` and the samples of webdataset, by first name."""
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    def export(files):
        files = {name: json.dumps(data).encode() if name.endswith("json") else data for name, data in files.items()}
        samples = {sample.ref: sample for sample in read(put(tmp_path, {"in.tar": tar_bytes(files)}))[0]}
        entries, layout = arranged([(ref, {"n": int(ref.member.partition(".")[0])}) for ref in samples])
        shards = [str(tmp_path / "out" / name) for name in ("0.tar", "1.tar")]
        for shard, part in zip(shards, (entries[:-1], entries[-1:]), strict=True):
            write_shard(shard, [(ref.id, samples[ref], record) for ref, record in part], layout)
        assert sorted(sample.image for sample in read(tmp_path / "out")[0]) == sorted(s.image for s in samples.values())
        loaded = datasets.load_dataset("webdataset", data_files=shards, split="train", cache_dir=tmp_path / "cache")
        stock = webdataset.WebDataset(shards, shardshuffle=False).decode("pil")
        return ({row["json"]["curate"]["n"]: row for row in rows} for rows in (loaded, stock))

    return export


def images(count):
    return {f"{i}.png": i for i in range(count)}


def test_mixed_formats_and_fields(exported):
    kinds = ["JPEG"] * 5 + ["PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF"]
    files = {f"{i}.{kind.lower()}": picture(i, kind) for i, kind in enumerate(kinds)} | {"7.txt": b"cat", "1.cls": b"3"}
    for rows in exported(files):
        assert [rows[i]["jpg"].size for i in range(11)] == [(8, 8)] * 11
        assert [(rows[i]["txt"], rows[i]["cls"]) for i in (0, 1, 7)] == [("", -1), ("", 3), ("cat", -1)]


def test_json_of_mixed_types(exported):
    own = [{"late": None, "boxes": [], "x": 1, "code": 7, "hash": 2**63, "o": {}} for _ in range(9)]
    own[6] |= {"late": "here", "x": 1.5}
    own[7] |= {"boxes": [[1, 2.5]], "code": "7b", "o": {"k": 1}}
    own[8] |= {"new": True}
    for rows in exported(images(9) | {f"{i}.json": value for i, value in enumerate(own)}):
        found = {i: row["json"] for i, row in rows.items()}
        assert (found[6]["late"], found[6]["x"], found[7]["boxes"], found[8]["new"]) == ("here", 1.5, [[1, 2.5]], True)
        assert (found[0]["code"], found[0]["hash"], found[7]["o"]) == ("7", str(2**63), {"k": 1})


def test_more_rare_keys_than_five_samples_can_show(exported):
    own = {f"{i}.json": {f"k{k}": "x" if k == i else None for k in range(8)} for i in range(8)}
    loaded, stock = exported(images(8) | own)
    assert len(loaded) == 8 and all(stock[i]["json"][f"k{i}"] == "x" for i in range(8))


@pytest.mark.parametrize(("first", "field"), [(3, "mask.png"), (6, "mask.png.bin")])
def test_masks_for_some(exported, first, field):
    for rows in exported(images(8) | {f"{i}.mask.png": 20 + i for i in range(first, 8)}):
        assert [bool(rows[i].get(field)) for i in range(8)] == [i >= first for i in range(8)]


def test_picks_that_agree_are_left_as_they_are(tmp_path):
    samples, _ = read(put(tmp_path, images(8) | {f"{i}.json": json.dumps({"a": i or None}) for i in range(8)}))
    entries = [(sample.ref, {"rank": 0}) for sample in samples]
    order, layout = arranged(entries)
    keyed = [(sample.ref.id, sample, {"rank": 0}) for sample in samples]
    assert order == entries
    assert write_shard(str(tmp_path / "0.tar"), keyed, layout) == write_shard(str(tmp_path / "1.tar"), keyed)
