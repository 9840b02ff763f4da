"""Frames of videos: the same ones however they are reached, upright, and from nothing but the file itself."""

import io
import json
from fractions import Fraction

import av
import fsspec
import numpy as np
import pytest
from PIL import Image

from curate.data.annotations.labels import table_labels
from curate.data.decode import decode
from curate.data.frame_sampling import Sampling
from curate.data.samples import Sample, Skipped
from curate.data.sources import fetch, find_units
from curate.data.sources.video import frames as video_frames
from curate.data.sources.video.decoder import Video, frames_at
from curate.errors import CurateError
from tests.pictures import encoded, picture
from tests.videos import played, scene, write_video

UNEVEN = np.cumsum([0, *np.random.default_rng(0).choice([1, 1, 2, 30], 59)]).tolist()
OPEN_GROUPS = {"x264-params": "open-gop=1:b-adapt=0", "bf": 3}
KINDS = {
    "plain.MP4": {},
    "uneven.mp4": {"stamps": UNEVEN},
    "open.mkv": OPEN_GROUPS,
    "late.mts": {"stamps": range(77, 137)},
    "deep.mov": {"pixels": "yuv420p10le"},
    "hevc.mov": {"codec": "libx265", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "h264.avi": OPEN_GROUPS,
    "old.mpg": {"codec": "mpeg2video", "bf": 2},
    "web.webm": {"codec": "libvpx"},
}


def units_of(location, rate=1.0, **options):
    return find_units({"pool": [str(location)]}, sampling=Sampling(rate, **options))["pool"]


def read(location, rate=1.0, **options):
    """The samples, and the reasons for what was skipped."""
    items = [item for unit in units_of(location, rate, **options) for item in unit.read()]
    reasons = [item.reason for item in items if isinstance(item, Skipped) and not item.ignored]
    return [item for item in items if isinstance(item, Sample)], reasons


def pixels(sample):
    return np.asarray(decode(sample.image).image)


def times(samples):
    return [json.loads(sample.fields["json"])["time"] for sample in samples]


@pytest.mark.parametrize("name", KINDS)
def test_each_slot_gives_its_first_frame_under_any_cut_and_fetching_gives_it_again(name, tmp_path, monkeypatch):
    path = write_video(tmp_path / name, scene(60), 25, **KINDS[name])
    everything = played(path)
    stamps = np.array(KINDS[name].get("stamps", range(60)))
    delay = 2 if name.endswith("avi") else 0
    numbers = np.unique((stamps - stamps[0] + delay) * 4 // 25, return_index=True)[1]
    samples, reasons = read(tmp_path, 4, tolerance=None)
    assert not reasons
    assert times(samples) == pytest.approx((stamps[numbers] - stamps[0] + delay) / 25)
    assert all(np.array_equal(pixels(s), everything[n]) for s, n in zip(samples, numbers, strict=True))

    monkeypatch.setattr(Sampling, "stretch", 3)
    monkeypatch.setattr(video_frames, "UNIT_SLOTS", 3)
    assert len(units_of(tmp_path, 4)) > 2
    pieces, reasons = read(tmp_path, 4, tolerance=None)
    assert ([(s.ref.id, s.image) for s in pieces], reasons) == ([(s.ref.id, s.image) for s in samples], [])
    for sample, again in zip(samples[::-1], fetch([sample.ref for sample in samples[::-1]]), strict=True):
        assert Image.open(io.BytesIO(again.image)).format == "PNG"
        assert np.array_equal(pixels(again), pixels(sample))
        assert again.fields == sample.fields


def test_frames_at_gives_what_is_on_screen(tmp_path):
    path = write_video(tmp_path / "a.mp4", scene(60), 10, stamps=UNEVEN)
    asked = [0, 0.05, 0.3, 0.3, 4.44, 31.0, 31.1, 999]
    numbers = np.searchsorted(np.array(UNEVEN) / 10, asked, side="right") - 1
    everything = played(path)
    with Video(str(path)) as video:
        frames = list(frames_at(video, asked))
    for frame, number in zip(frames, numbers, strict=True):
        assert frame.time == pytest.approx(UNEVEN[number] / 10)
        assert np.array_equal(frame.image, everything[number])


def test_unchanged_stretches_are_thinned_and_a_small_visitor_is_not(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    still = scene(1, size=(160, 120))[0].clip(60, 250)
    frames = [(still + rng.integers(4, size=still.shape)).astype(np.uint8) for _ in range(310)]
    frames[100][50:55, 70:75] = 0
    write_video(tmp_path / "camera.mp4", frames, 1, g=50)
    assert len(units_of(tmp_path)) == 2
    assert times(read(tmp_path)[0]) == [0, 60, 100, 101, 120, 180, 240, 300]
    monkeypatch.setattr(video_frames, "UNIT_SLOTS", 60)
    assert times(read(tmp_path)[0]) == [0, 60, 100, 101, 120, 180, 240, 300]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_turned_clip_is_upright(turns, mirrored, tmp_path):
    path = write_video(
        tmp_path / "a.mov", scene(2), prepare=lambda _, s: s.set_display_rotation(90 * turns, hflip=mirrored)
    )
    upright = np.rot90(played(path)[0], turns)
    assert np.array_equal(pixels(read(tmp_path)[0][0]), upright[:, ::-1] if mirrored else upright)


def test_tags_that_are_not_utf8_do_not_stop_a_video(tmp_path):
    path = write_video(tmp_path / "a.mp4", scene(2), prepare=lambda video, _: video.metadata.update(title="Cafe bar"))
    before, after = path.read_bytes().split(b"Cafe bar")
    path.write_bytes(before + "Café bar".encode("latin-1") + after)
    samples, reasons = read(tmp_path)
    assert len(samples) == 1 and not reasons


def test_pixels_are_made_square(tmp_path):
    def widen(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    write_video(tmp_path / "a.mp4", scene(2), prepare=widen)
    assert pixels(read(tmp_path)[0][0]).shape == (48, 96, 3)


@pytest.mark.parametrize("how", ["cut", "hole"])
@pytest.mark.parametrize("name", ["plain.MP4", "open.mkv", "late.mts", "h264.avi", "web.webm"])
def test_a_damaged_video_is_reported_and_its_good_part_used(name, how, tmp_path):
    path = write_video(tmp_path / name, scene(100), 10, **KINDS[name] | {"stamps": None})
    good = {frame.tobytes() for frame in played(path)}
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] + (bytes(1200) + data[middle + 1200 :] if how == "hole" else b""))
    samples, reasons = read(tmp_path, 2)
    assert len(reasons) == 1
    assert "its good frames are used" in reasons[0]
    assert sum(pixels(sample).tobytes() in good for sample in samples) >= max(len(samples) - 1, 5)
    assert how == "cut" or name == "open.mkv" or times(samples)[-1] > 9  # Matroska goes on at its next cluster
    assert [s.image for s in fetch([s.ref for s in samples], fields=False)] == [s.image for s in samples]


def test_a_folder_may_mix_images_videos_sound_and_other_things(tmp_path):
    def add_sound(container, _):
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.int16), layout="mono")
        sound.sample_rate = 8000
        sound.pts = 0
        container.mux([*stream.encode(sound), *stream.encode()])

    write_video(tmp_path / "sub/talk #1.mkv", scene(15), prepare=add_sound)  # the sound outlasts the pictures
    with av.open(str(tmp_path / "song.mkv"), "w") as container:
        add_sound(container, None)
    (tmp_path / "a.jpg").write_bytes(encoded(picture(0, 0), "JPEG"))
    (tmp_path / "code.ts").write_text("let x = 1")
    (tmp_path / "empty.mp4").touch()
    samples, reasons = read(tmp_path)
    assert [s.ref.member for s in samples] == ["a.jpg", "sub/talk #1.mkv#t=0.000", "sub/talk #1.mkv#t=1.000"]
    assert reasons == ["the video file is empty"]


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.mts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{folder}/other.mts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_under_the_name_of_a_video_opens_nothing(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mts", scene(15))
    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/a.jpg").write_bytes(encoded(picture(0, 0), "JPEG"))
    write_video(tmp_path / "pool/other.mts", scene(5))
    (tmp_path / "pool/list.mp4").write_text(text.format(folder=tmp_path))
    samples, (reason,) = read(tmp_path / "pool")
    assert [s.ref.member for s in samples] == ["a.jpg", "other.mts#t=0.000"]
    assert "playlist" in reason


def test_ids_outlast_a_move_to_a_store_and_a_changed_video_is_noticed(tmp_path):
    path = write_video(tmp_path / "a.mp4", scene(30))
    fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/a.mp4", path.read_bytes())
    local, remote = (read(location)[0] for location in (tmp_path, f"memory://{tmp_path.name}"))
    assert [s.ref.id for s in local] == [s.ref.id for s in remote]
    assert [s.image for s in fetch([s.ref for s in remote], fields=False)] == [s.image for s in local]
    write_video(path, scene(30, seed=1))
    with pytest.raises(CurateError, match="has changed"):
        list(fetch([local[1].ref]))


def test_without_the_extra_a_video_says_what_to_install(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", scene(2))
    (sample,), _ = read(tmp_path)
    monkeypatch.setattr(video_frames, "find_spec", lambda _: None)
    for attempt in (lambda: units_of(tmp_path), lambda: list(fetch([sample.ref]))):
        with pytest.raises(CurateError, match=r"open-world-curate\[video\]"):
            attempt()


def test_a_row_that_names_a_video_is_about_all_its_frames(tmp_path):
    for name in ("may/a.mp4", "may/b.mp4", "june/b.mp4"):
        write_video(tmp_path / "pool" / name, scene(15))
    refs = [sample.ref for sample in read(tmp_path / "pool")[0]]
    table = tmp_path / "labels.csv"
    table.write_text("path,label\na.mp4,fox\njune/b.mp4#t=1.000,hare\n")
    labels = table_labels(str(table), refs)
    assert [labels.get(ref.id) for ref in refs] == [None, "hare", "fox", "fox", None, None]
    table.write_text("path,label\nb.mp4,fox\n")
    with pytest.raises(CurateError, match="could be"):
        table_labels(str(table), refs)
