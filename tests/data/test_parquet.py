import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate.data.decode import decode
from curate.data.samples import Skipped, Vectors
from curate.data.sources import embeddings as stored
from curate.data.sources import fetch
from curate.data.sources import parquet as image_rows
from curate.errors import CurateError, InputError
from tests.data.inputs import MADE, items_of, members, picture, put, read, units_of

ROWS = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)


def vectors_in(*locations):
    items = items_of(units_of(*locations))
    blocks = [item for item in items if isinstance(item, Vectors)]
    return (
        [ref for block in blocks for ref in block.refs],
        np.concatenate([block.embeddings for block in blocks]),
        [row for block in blocks for row in block.metadata or ()],
        [item for item in items if isinstance(item, Skipped)],
    )


@pytest.mark.parametrize("form", ["webdataset", "files", "parquet"])
def test_img2dataset_output(form):
    samples, skipped = read(MADE / f"img2dataset_{form}")
    assert not skipped
    colours = {s.fields["txt"]: int(np.argmax(decode(s.image).image.getpixel((8, 8)))) for s in samples}
    assert (len(samples), colours) == (3, {b"a red square": 0, b"a green square": 1, b"a blue square": 2})
    assert {json.loads(sample.fields["json"])["license"] for sample in samples} == {"cc0"}
    assert list(fetch([sample.ref for sample in samples])) == samples


def test_hugging_face_parquet():
    samples, skipped = read(MADE / "huggingface")
    assert [sample.fields.get("cls") for sample in samples] == [b"0", b"1", None]
    assert [json.loads(sample.fields["json"]).get("label_name") for sample in samples] == ["warm", "cool", None]
    assert samples[1].fields["txt"] == b"a green square"
    assert [item.member for item in skipped] == ["3", "4"] and "elsewhere.png" in skipped[1].reason
    assert list(fetch([sample.ref for sample in samples[::-1]])) == samples[::-1]


@pytest.mark.parametrize("group_rows", [1, 7, 100])
def test_image_rows_in_units_read_in_any_order(tmp_path, monkeypatch, group_rows):
    monkeypatch.setattr(image_rows, "UNIT_IMAGES", 10)
    table = pa.table({"n": range(45), "image": [picture(i) for i in range(45)]})
    pq.write_table(table, tmp_path / "0.parquet", row_group_size=group_rows)
    units = units_of(tmp_path)
    samples = items_of(units)
    assert len(units) >= 5
    assert [(s.ref.member, s.image) for s in samples] == [(str(i), picture(i)) for i in range(45)]
    assert sorted(items_of(units[::-1]), key=lambda sample: int(sample.ref.member)) == samples
    wanted = random.Random(0).choices(samples, k=20)
    assert list(fetch([sample.ref for sample in wanted])) == wanted
    pq.write_table(table.slice(1), tmp_path / "0.parquet")
    for sample in (samples[0], samples[-1]):
        with pytest.raises(CurateError, match="has changed"):
            list(fetch([sample.ref]))


def test_damaged_parquet_is_reported_and_not_tried_again(tmp_path):
    data = (MADE / "img2dataset_parquet/00000.parquet").read_bytes()
    files = {"cut.parquet": data[:-9], "page.parquet": data[:4] + b"\xff" * 300 + data[304:], "whole.parquet": data}
    samples, skipped = read(put(tmp_path, files))
    assert len(samples) == 3
    assert [("damaged" in item.reason, item.retry) for item in skipped] == [(True, False)] * 2


def test_a_caption_that_is_not_utf_8_is_reported_as_damage(tmp_path):
    captions = pa.array([b"caf\xe9"]).view(pa.string())
    pq.write_table(pa.table({"image": [picture(0)], "caption": captions}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"image": [picture(1)]}), tmp_path / "b.parquet")
    samples, skipped = read(tmp_path)
    assert [sample.image for sample in samples] == [picture(1)]
    assert [("damaged" in item.reason, item.retry) for item in skipped] == [(True, False)]


@pytest.mark.parametrize("form", ["<f4", ">f8", "<f2", "fortran", "list", "fixed"])
def test_stored_embeddings(tmp_path, monkeypatch, form):
    monkeypatch.setattr(stored, "UNIT_ROWS", 16)
    rows = ROWS.copy()
    rows[3], rows[20, 1], rows[49, 0], rows[5] = 0, np.nan, np.inf, rows[4]
    if form in ("list", "fixed"):
        kind = pa.list_(pa.float32(), 6 if form == "fixed" else -1)
        pq.write_table(pa.table({"embedding": pa.array(rows.tolist(), kind), "N": range(50)}), tmp_path / "e.parquet")
    else:
        np.save(tmp_path / "e.npy", np.asfortranarray(rows) if form == "fortran" else rows.astype(form))
    refs, embeddings, metadata, skipped = vectors_in(tmp_path)
    good = [i for i in range(50) if i not in (3, 20, 49)]
    assert [item.member for item in skipped] == ["3", "20", "49"]
    assert [int(ref.member) for ref in refs] == good and len({ref.id for ref in refs}) == 47
    np.testing.assert_allclose(embeddings, rows[good], atol=2e-3)
    assert metadata == ([{"n": str(i)} for i in good] if form in ("list", "fixed") else [])
    assert [unit.stored for unit in units_of(tmp_path)] == [True] * 4


def test_missing_and_ragged_rows(tmp_path):
    pq.write_table(pa.table({"clip_emb": [None, [1.0, 2], [1.0], [3.0, None], [5.0, 6]]}), tmp_path / "e.parquet")
    _, embeddings, _, skipped = vectors_in(tmp_path / "e.parquet")
    assert (embeddings.tolist(), [item.member for item in skipped]) == ([[1, 2], [5, 6]], ["0", "2", "3"])


def test_vector_ids_follow_place_and_content(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "e.npy", np.vstack([ROWS[:-1], ROWS[-1] + (name == "c")]))
    a, b, c = ([ref.id for ref in vectors_in(tmp_path / name)[0]] for name in "abc")
    assert a == b and a[:-1] == c[:-1] and a[-1] != c[-1] and {len(each) for each in a} == {16}
    assert len({ref.id for ref in vectors_in(tmp_path / "a", tmp_path / "b")[0]}) == 100


def test_clip_retrieval_layout(tmp_path):
    for name in ("img_emb", "text_emb", "metadata"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "img_emb/img_emb_0.npy", ROWS[:2])
    np.save(tmp_path / "text_emb/text_emb_0.npy", ROWS[2:4])
    pq.write_table(pa.table({"image_path": ["a", "b"]}), tmp_path / "metadata/metadata_0.parquet")
    for location in (tmp_path, tmp_path / "img_emb"):
        refs, embeddings, metadata, _ = vectors_in(location)
        assert (embeddings == ROWS[:2]).all() and metadata == [{"image_path": "a"}, {"image_path": "b"}]
    with pytest.raises(CurateError, match="not images"):
        list(fetch(refs))
    pq.write_table(pa.table({"image_path": ["a"]}), tmp_path / "metadata/metadata_0.parquet")
    with pytest.raises(InputError, match="row for row"):
        units_of(tmp_path)


@pytest.mark.parametrize("array", [np.array([[{}, {}]]), np.zeros(5), np.zeros((2, 3, 4)), np.array([["a"]])])
def test_other_arrays_are_refused_unread(tmp_path, array):
    np.save(tmp_path / "e.npy", array)
    with pytest.raises(InputError, match="not one row of numbers"):
        units_of(tmp_path / "e.npy")


def test_mixtures(tmp_path):
    np.save(tmp_path / "e.npy", ROWS)
    np.save(tmp_path / "narrow.npy", ROWS[:, :4])
    with pytest.raises(InputError, match="6 wide"):
        units_of(tmp_path)
    assert members(put(tmp_path, {"a.png": 1})) == ["a.png"]
    with pytest.raises(InputError, match="images alone"):
        units_of(tmp_path / "e.npy", tmp_path / "a.png")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "e.npy").read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        units_of(tmp_path / "cut.npy")
