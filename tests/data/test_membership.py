"""What counts as a picture of a set, and what is said of the rest: alike in folders, tars and zips."""

import base64
import bz2
import gzip
import io
import json
import pickle

import numpy as np
import pytest

from curate.data.annotations.labels import read_labelled
from curate.data.sources import fetch, find_units
from curate.errors import InputError
from tests.data.inputs import ignored, members, packed, picture, put, read, tar_bytes, units_of, zip_bytes

every_form = pytest.mark.parametrize("form", ["folder", "tar", "tgz", "zip"])


def fields_in(location):
    samples, skipped = read(location)
    assert not skipped
    assert list(fetch([sample.ref for sample in samples])) == samples
    return {sample.ref.member: sample.fields for sample in samples}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@every_form
def test_what_systems_leave_is_no_picture(tmp_path, form):
    folders = ["@eaDir/a.jpg", ".ipynb_checkpoints", "$Recycle.Bin/S-1", "#recycle", "#snapshot/1", ".@__thumb"]
    folders += ["@Recently-Snapshot", "~snapshot", ".Trash-1000/files", "__MACOSX", "Lr Previews.lrdata", "RECYCLER"]
    real = ["d/a.jpg", "d/recycled/a.jpg", "d/snapshot/a.jpg", "d/trash/a.jpg"]
    files = dict.fromkeys([*real, "d/._a.jpg", "d/MVI_1.THM", *(f"d/{folder}/x.jpg" for folder in folders)], 1)
    location = packed(tmp_path, form, files)
    assert members(location) == real
    assert ignored(location) == {"hidden or system": 14}


@pytest.mark.parametrize("form", ["tar", "zip"])
def test_an_archive_of_a_hidden_folder_is_read(tmp_path, form):
    files = {".cache/set/a.png": 1, ".cache/set/.thumbnails/a.png": 2}
    assert members(packed(tmp_path, form, files)) == [".cache/set/a.png"]


MASKS = [
    ("a.jpg", "a.mask.png", "mask.png"),
    ("a.jpg", "a_Mask.PNG", "mask.png"),
    ("a.jpg", "a-depth.tif", "depth.tif"),
    ("case (1).png", "case (1)_mask_1.png", "mask_1.png"),
    ("frame-07.color.png", "frame-07.depth.png", "depth.png"),
    ("7_rgb.jpg", "7_normal.png", "normal.png"),
    ("img_007.png", "mask_007.png", "mask.png"),
    ("case/image.png", "case/mask.png", "mask.png"),
    ("images/a.png", "mask/a.png", "mask.png"),
    ("images/val/a.jpg", "annotations/val/a.png", "annotations.png"),
    ("JPEGImages/a.jpg", "SegmentationClass/a.png", "segmentationclass.png"),
    ("train/a.jpg", "train_masks/a_mask.gif", "mask.gif"),
    ("leftImg8bit/x/1_leftImg8bit.png", "gtFine/x/1_gtFine_labelIds.png", "gtfine_labelids.png"),
    ("cell/images/a.png", "cell/masks/nucleus.png", "masks.png"),
]


@pytest.mark.parametrize("form", ["folder", "tar", "zip"])
def test_masks_travel_as_fields(tmp_path, form):
    files = {f"{i}/{name}": 2 * i + k for i, names in enumerate(MASKS) for k, name in enumerate(names[:2])}
    location = packed(tmp_path, form, files)
    expected = {f"{i}/{image}": {field: picture(2 * i + 1)} for i, (image, _, field) in enumerate(MASKS)}
    assert fields_in(location) == expected
    assert ignored(location) == {"masks and depth maps": len(MASKS)}


@pytest.mark.parametrize(
    "names",
    [
        ["face/1.jpg", "face_mask/1.jpg", "mask/1.jpg", "no_mask/1.jpg"],
        ["bottle.jpg", "bottle_label.jpg", "gas_mask.png"],
        ["normal/1.png", "pneumonia/1.png", "normal_1.png", "image_1.png"],
        ["masks/1.png", "masks/2.png", "hats/1.png"],
        ["images/mask/1.jpg", "images/hat/1.jpg", "images/masks/2.jpg"],
        ["images/masks/1.jpg", "images/masks/2.jpg", "images/cover.jpg"],
        ["ann.jpg", "image.jpg", "golf.jpg", "golf_gt.jpg"],
    ],
    ids=range(7),
)
def test_pictures_that_only_sound_like_masks(tmp_path, names):
    assert members(put(tmp_path, dict.fromkeys(names, 1))) == sorted(names)


def test_the_mask_of_a_seed_image_does_not_stay_behind_in_the_pool(tmp_path):
    put(tmp_path, {"p/a.jpg": 1, "p/a_mask.png": 2, "p/b.jpg": 3})
    units = find_units({"seed": [str(tmp_path / "p/a.jpg")], "pool": [str(tmp_path / "p")]})
    assert [file.name for file in units["pool"][0].files] == ["b.jpg"]


MAY_HOLD_IMAGES = {
    "clip.mp4": (b"?", "video"),
    "clip.webm": (b"?", "video"),
    "download": (b"\0\0\0\x18ftypisom" + bytes(40), "video"),
    "more.7z": (b"?", "archive"),
    "more.tar.bz2": (bz2.compress(tar_bytes({"x.png": 1})), "archive"),
    "x.png.gz": (gzip.compress(picture(1)), "archive"),
    "more.dat": (zip_bytes({"x.png": 1}), "rename or unpack"),
    "backup": (tar_bytes({"x.png": 1}), "rename or unpack"),
    "data_batch_1": (pickle.dumps({"data": b""}), "arrays"),
    "train.tfrecord-00000-of-00002": (b"?", "arrays"),
    "stack.npy": (npy(np.zeros((2, 8, 8), np.uint8)), "arrays"),
    "scan.pdf": (b"%PDF-1.4", "document"),
    "IM0001": (bytes(128) + b"DICM", "not supported"),
    "rows.tsv": (b"1\t" + base64.b64encode(picture(1, "JPEG") * 4), "base64"),
    "photo.log.db": (picture(1), "rename it"),
}


@every_form
def test_other_files_are_listed_or_counted(tmp_path, form):
    rest = {"a.txt": "cat", "README": "hi", "x/1.txt": "1", "x/2.txt": "2", "labels.xlsx": zip_bytes({"a": b""})}
    rest |= {"labels.npy": npy(np.zeros(3)), "labels.csv.gz": gzip.compress(b"a")}
    location = packed(tmp_path, form, {"a.png": 1} | rest | {name: data for name, (data, _) in MAY_HOLD_IMAGES.items()})
    samples, skipped = read(location)
    assert [sample.fields for sample in samples] == [{"txt": b"cat"}]
    assert sorted(item.member for item in skipped) == sorted(MAY_HOLD_IMAGES)
    for item in skipped:
        assert MAY_HOLD_IMAGES[item.member][1] in item.reason and not item.retry, item
    assert ignored(location) == {".txt": 2, "no extension": 1, ".xlsx": 1, ".npy": 1, ".gz": 1}


@pytest.mark.parametrize("form", ["tar", "zip"])
def test_an_archive_in_an_archive_is_listed(tmp_path, form):
    files = {"a.png": 1, "a.zip": zip_bytes({"b.png": 2}), "c.tar": tar_bytes({"c.png": 3}), "d.parquet": b"PAR1"}
    assert [item.member for item in read(packed(tmp_path, form, files))[1]] == ["a.zip", "c.tar", "d.parquet"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.mp4", b"?", "video"),
        ("a.rar", b"?", "unpack"),
        ("a.zip", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (".a.jpg.icloud", b"?", "iCloud"),
        ("a.md", b"?", r"1 \.md"),
    ],
)
def test_a_location_of_unread_files_names_the_cause(tmp_path, name, data, cause):
    with pytest.raises(InputError, match=cause):
        units_of(put(tmp_path, {name: data}))


def test_files_that_are_left_out_change_no_unit(tmp_path):
    before = units_of(put(tmp_path, {"a.png": 1}))
    after = units_of(put(tmp_path, {"b.mp4": b"?", "notes.md": "hi", ".DS_Store": b"?"}))
    assert after[:-1] == before


@every_form
@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv"])
def test_metadata_files_give_fields_and_labels(tmp_path, form, name):
    rows = [
        {"file_name": "a.png", "text": "a café", "label": "x"},
        {"file_name": "./d/b.png", "text": "b", "label": "y"},
    ]
    lines = map(json.dumps, rows) if name.endswith("l") else [",".join(rows[0]), *(",".join(r.values()) for r in rows)]
    files = {"train/a.png": 1, "train/d/b.png": 2, "train/c.png": 3, f"train/{name}": "\ufeff" + "\r\n".join(lines)}
    location = packed(tmp_path, form, files)
    found = fields_in(location)
    assert (found["train/a.png"]["txt"].decode(), found["train/c.png"]) == ("a café", {})
    assert json.loads(found["train/d/b.png"]["json"]) == {"text": "b", "label": "y"}
    assert sorted(str(label) for _, label in read_labelled(str(location))) == ["None", "x", "y"]
    assert ignored(location) == {}


def test_a_signed_url_in_a_metadata_file_does_not_travel(tmp_path):
    row = {"file_name": "a.png", "urls": ["https://example.org/a.png?X-Amz-Signature=hunter2"]}
    travelled = fields_in(put(tmp_path, {"a.png": 1, "metadata.jsonl": json.dumps(row)}))["a.png"]["json"]
    assert b"example.org" in travelled and b"hunter2" not in travelled


def test_odd_metadata_files(tmp_path, caplog):
    rows = [{"file_name": "a.png", "text": "one"}, {"file_name": "a.png", "text": "two"}, {"file_name": "gone.png"}]
    put(tmp_path, {"a.png": 1, "metadata.jsonl": "\n".join(map(json.dumps, rows)), "metadata.csv": "site,n\nx,1"})
    assert json.loads(fields_in(tmp_path)["a.png"]["json"]) == {"text": "one", "more_rows": [{"text": "two"}]}
    assert "1 of 3 rows" in caplog.text and ignored(tmp_path) == {".csv": 1}
    with pytest.raises(InputError, match=r"metadata\.jsonl, line 2"):
        read(put(tmp_path, {"metadata.jsonl": '{"file_name": "a.png"}\n{"file_name": '}))


@pytest.mark.parametrize(
    "classes",
    [
        {"train/cat": "cat", "train/dog": "dog", "val/cat": "cat", "test": None},
        {"d/Training/cat": "cat", "d/Testing/dog": "dog", "d/extra/dog": "dog"},
        {"seg_train/seg_train/sea": "sea", "seg_train/seg_train/ice": "ice", "seg_test/seg_test/sea": "sea"},
        {"train/train": "train", "train/bus": "bus", "valid/bus": "bus", "valid/train": "train"},
        {"train/n1/images": "n1", "train/n2/images": "n2", "val/images": None},
        {"train/cat": "cat", "train/dog": "dog", "val/images/cat": "cat"},
        {"cat/train": "cat", "cat/val": "cat", "dog/train": "dog"},
        {"train": "train", "toy train": "toy train"},
        {"train2017": None, "val2017": None},
    ],
    ids=range(9),
)
def test_splits_are_not_classes(tmp_path, classes):
    found = read_labelled(str(put(tmp_path, {f"{folder}/1.png": 1 for folder in classes})))
    assert {ref.member.removesuffix("/1.png"): label for ref, label in found} == classes
