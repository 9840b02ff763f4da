"""Finding clips and their captions, and their frames."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate.data.samples import Sample
from curate.data.sources import fetch
from curate.data.sources.video.clip_sets import find_clip_units
from curate.data.sources.video.clips import captions_of, spread_frames
from curate.data.sources.video.decoder import BadVideo
from curate.errors import InputError
from tests.clips.conftest import write_clip, write_table
from tests.videos import played, scene, write_video

CAPTIONS = {"a.mp4": ("A dog, wet.", 'It "runs" to the café.'), "b.mp4": ("A cat.",)}
ROWS = [(name, caption) for name, own in CAPTIONS.items() for caption in own]
DECOMPOSED = ("a.mp4", 'It "runs" to the cafe\N{COMBINING ACUTE ACCENT}.')
LISTED = [{"video": name, "captions": list(own)} for name, own in CAPTIONS.items()]


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(CAPTIONS):
        write_clip(tmp_path / name, number)
    return tmp_path


def read(*locations, **options):
    units = find_clip_units({"pool": list(map(str, locations))}, **options)["pool"]
    return [item for unit in units for item in unit.read()]


def captions_in(*locations, **options):
    return {item.ref.member: captions_of(item.ref) for item in read(*locations, **options) if isinstance(item, Sample)}


def beside(folder, extension, text_of):
    for name, own in CAPTIONS.items():
        (folder / name).with_suffix(extension).write_bytes(text_of(own).encode())
    return folder


def written(file, text):
    file.write_text(text)
    return file


FORMS = {
    "a row a caption": lambda folder: write_table(folder / "t.csv", [*ROWS, DECOMPOSED, ("b.mp4", " ")]),
    "other names": lambda folder: write_table(
        folder / "t.csv", [(7, *row[::-1]) for row in ROWS], ("n", "Text", "Clip")
    ),
    "numbered columns": lambda folder: write_table(
        folder / "t.csv", [(name, *own) for name, own in CAPTIONS.items()], ("path", "caption_1", "caption_2")
    ),
    "lists from pandas": lambda folder: write_table(folder / "t.csv", [each.values() for each in LISTED]),
    "JSON Lines": lambda folder: written(folder / "t.jsonl", "\n".join(map(json.dumps, LISTED))),
    "Parquet": lambda folder: (
        pq.write_table(pa.Table.from_pylist(LISTED), folder / "t.parquet") or folder / "t.parquet"
    ),
    "the folder's captions": lambda folder: write_table(folder / "captions.csv", ROWS).parent,
    "the folder's metadata": lambda folder: write_table(folder / "metadata.csv", ROWS, ("file_name", "text")).parent,
    "Notepad's sidecars": lambda folder: beside(folder, ".txt", lambda own: "\ufeff" + "\r\n\r\n".join(own)),
    "JSON sidecars": lambda folder: beside(folder, ".json", lambda own: json.dumps({"caption": own})),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_captions(form, folder):
    assert captions_in(FORMS[form](folder)) == CAPTIONS


def test_a_clip_is_fetched_as_it_was_read_and_its_id_outlasts_its_captions(folder):
    samples = read(write_table(folder / "t.csv", [(*row, "park") for row in ROWS], ("path", "caption", "site")))
    assert list(fetch([sample.ref for sample in samples])) == samples
    assert samples[0].image == (folder / "a.mp4").read_bytes()
    assert json.loads(samples[0].fields["json"]) == {"site": "park", "captions": list(CAPTIONS["a.mp4"])}
    assert [item.ref.id for item in read(folder / "*.mp4")] == [sample.ref.id for sample in samples]


def test_tables_add_up_and_the_pool_yields_to_the_seed_set(folder):
    tables = [write_table(folder / f"{number}.csv", [row]) for number, row in enumerate(ROWS)]
    assert captions_in(*tables) == CAPTIONS
    units = find_clip_units({"pool": [str(folder)], "seed": [str(tables[0])]})
    assert [file.name for file in units["pool"][0].files] == ["b.mp4"]


def test_a_column_of_another_name_is_asked_for(folder, caplog):
    table = write_table(folder / "t.csv", ROWS, ("path", "Bildtext"))
    assert not any(captions_in(table).values()) and "embed.text_column" in caplog.text
    assert captions_in(table, columns=["Bildtext"]) == CAPTIONS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4,A dog.\nb.mp4,A cat.\n", "no header"),
        ("video_id,caption\na,A dog.\nb,A cat.\n", "no column of clips"),
        ("path,caption\nc.mp4,A dog.\n", "None of the files"),
        ("path,caption\na.mp4,A dog, wet.\nb.mp4,A cat.\n", "line 2"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(text, message, folder):
    with pytest.raises(InputError, match=message):
        read(written(folder / "t.csv", text))


def test_what_cannot_be_read_is_reported(folder):
    (folder / "a.txt").write_bytes("Café".encode("cp1252"))
    (folder / "more.tar").write_bytes(bytes(1024))
    reasons = {item.member: item.reason for item in read(folder) if not isinstance(item, Sample)}
    assert reasons.keys() == {"a.mp4", "more.tar"} and "UTF-8" in reasons["a.mp4"] and "unpack" in reasons["more.tar"]


def test_frames_are_spread_evenly_and_a_broken_clip_has_none(tmp_path):
    path = write_video(tmp_path / "a.mp4", scene(40))
    data = path.read_bytes()
    frames = [frame.pixels for _, frame in spread_frames(data, 4)]
    assert np.array_equal(frames, played(path)[5::10])
    assert len(list(spread_frames(write_video(tmp_path / "b.mp4", scene(1)).read_bytes(), 4))) == 4
    for broken, reason in [(b"", "empty"), (b"no video" * 99, "header"), (data[: len(data) * 2 // 3], "cut short")]:
        with pytest.raises(BadVideo, match=reason):
            list(spread_frames(broken, 4))
