"""Tables whose images are not one a row in a plain column."""

import base64
import json
import uuid

import datasets
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate.data.annotations.labels import read_labelled
from curate.data.annotations.matching import listed_ids
from curate.data.sources import arrow, fetch
from curate.errors import InputError
from tests.data.inputs import ignored, picture, put, read, tar_bytes, units_of

IMAGES = [picture(i) for i in range(3)]
PAIRS = [{"bytes": data, "path": f"{i}.png"} for i, data in enumerate(IMAGES)]
TEXTS = [base64.b64encode(data).decode() for data in IMAGES]


def table_at(path, **columns):
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    return path


def whole(location):
    samples, skipped = read(location)
    assert not skipped and len({sample.ref.id for sample in samples}) == len(samples)
    assert list(fetch([sample.ref for sample in samples[::-1]])) == samples[::-1]
    return samples


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
@pytest.mark.parametrize(
    "columns",
    [
        {"images": [PAIRS[:2], [], PAIRS[2:]]},
        {"frames": [IMAGES[:1], None, IMAGES[1:]]},
        {"turns": [[{"role": "user", "image": pair}] for pair in PAIRS]},
        {"image": TEXTS},
        {"picture": [f"data:image/png;base64,{text}" for text in TEXTS]},
        {"blob": IMAGES},
        {"mask": PAIRS[::-1], "pixel_values": PAIRS},
    ],
    ids=range(7),
)
def test_images_in_any_column(tmp_path, name, columns):
    samples = whole(table_at(tmp_path / name, text=["a", "b", "c"], **columns))
    assert [sample.image for sample in samples] == IMAGES
    assert (samples[0].fields["txt"], samples[2].fields["txt"]) == (b"a", b"c")
    assert len(samples[0].fields["json"]) < 50


def test_images_of_a_list_go_by_their_names(tmp_path):
    refs = [sample.ref for sample in whole(table_at(tmp_path / "t.parquet", images=[PAIRS[:2], PAIRS[2:]]))]
    assert [ref.member for ref in refs] == ["0", "0-1", "1"]
    assert listed_ids(str(put(tmp_path, {"l.txt": "1.png"}) / "l.txt"), refs) == [refs[1].id]


def test_a_saved_hugging_face_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "UNIT_IMAGES", 2)
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    data = datasets.Dataset.from_dict({"image": PAIRS, "label": [1, 0, 1]}, features)
    datasets.DatasetDict({"train": data}).save_to_disk(tmp_path)
    assert [sample.image for sample in whole(tmp_path)] == IMAGES
    assert [label for _, label in read_labelled(str(tmp_path))] == ["dog", "cat", "dog"]
    (file,) = tmp_path.rglob("*.arrow")
    remote = f"memory://{uuid.uuid4().hex}/0.arrow"
    fsspec.filesystem("memory").pipe_file(remote, file.read_bytes())
    assert [json.loads(sample.fields["json"])["path"] for sample in whole(remote)] == ["0.png", "1.png", "2.png"]
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        units_of(tmp_path)


def test_no_table_vanishes_beside_images(tmp_path):
    put(tmp_path, {"a.png": 5, "both.tar": tar_bytes({"b.png": 6})})
    table_at(tmp_path / "both.parquet", image=IMAGES[:1])
    table_at(tmp_path / "pairs.parquet", image=PAIRS[:1], edited=PAIRS[1:2], depth=PAIRS[2:])
    table_at(tmp_path / "pixels.parquet", image=[[[0, 1], [2, 3]]])
    table_at(tmp_path / "videos.arrow", clip=[b"\0\0\0\x18ftypisom"])
    table_at(tmp_path / "plain.parquet", site=["north"])
    samples, skipped = read(tmp_path)
    assert len(samples) == 4 and ignored(tmp_path) == {".parquet": 1}
    assert [item.reason.split("'")[1] for item in skipped] == ["edited", "image", "clip"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.parquet", {"image": [list(range(5000))]}, "arrays of numbers"),
        ("t.parquet", {"url": ["https://example.org/a"], "n": [1]}, "img2dataset"),
        ("t.parquet", {"image": ["word " * 3000]}, "is no path"),
        ("t.parquet", {"name": ["Ada"], "age": [36]}, "no column of images"),
        ("t.csv", "id,image\n1," + TEXTS[0], "base64"),
        ("t.tsv", "1\t" + TEXTS[0] * 500, "base64"),
        ("t.jsonl", json.dumps({"image": TEXTS[0]}), "base64"),
        ("t.csv", ",".join(f"pixel{i}" for i in range(784)) + "\n" + "0," * 783 + "0", "pixels"),
    ],
    ids=range(8),
)
def test_a_table_without_pictures_is_refused_briefly(tmp_path, name, content, cause):
    location = (
        table_at(tmp_path / name, **content) if isinstance(content, dict) else put(tmp_path, {name: content}) / name
    )
    with pytest.raises(InputError, match=cause) as refusal:
        units_of(location)
    assert len(str(refusal.value).replace(str(tmp_path), "")) < 400


def test_embeddings_that_are_too_wide(tmp_path):
    np.save(tmp_path / "e.npy", np.ones((1, 16_385), np.uint8))
    for location in (tmp_path, table_at(tmp_path / "t.parquet", embedding=[[1.0] * 16_385])):
        with pytest.raises(InputError, match="16,385 wide"):
            units_of(location)
