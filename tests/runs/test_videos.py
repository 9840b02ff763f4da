"""Whole runs on videos."""

import csv
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from curate.scoring.filters.footage import MOMENT, Timeline, copied_footage
from curate.scoring.filters.gallery import Gallery
from curate.scoring.filters.signature import SIGNATURE_BYTES, signature
from tests.pictures import column, pictures, write_folder
from tests.videos import played, scene, write_video

PAGE = Path(__file__).parents[2] / "docs/video.md"


def test_the_manual_picks_that_very_frame_and_none_of_an_excluded_video(cli, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder("mine", pictures([6, 2]))
    write_video("mine/walk.mp4", scene(30, seed=9))
    for number in range(3):
        write_video(f"footage/{number}.mp4", scene(60, seed=number))
    secret = scene(60, seed=5)
    write_video("test-clips/secret.mp4", secret)
    write_video("footage/renamed.mp4", secret)
    write_video("footage/coarse.mkv", [frame[:, ::-1].copy() for frame in secret[3::2]], 5, crf=36)
    for line in re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.S)[1].replace("\\\n", " ").splitlines():
        words = shlex.split(line)[1:]
        done = cli(*words, *(tiny_flags if words[0] == "run" else ()))
        assert done.returncode == 0, done.stderr

    copies = Counter(name.partition("#")[0] for name in column("video-run", "member", "filtered.parquet"))
    assert copies == {"renamed.mp4": 12, "coarse.mkv": 12}
    assert json.loads(Path("video-run/run.json").read_text())["encoder_passes"]["exclude"] == 6
    with open("video-run/picks/picks.csv", encoding="utf-8-sig") as file:
        picks = [Path("video-run/picks", row["file"]) for row in csv.DictReader(file)]
    origins = [json.loads(pick.with_suffix(".json").read_text()) for pick in picks]
    assert Counter(origin["video"] for origin in origins) == {"0.mp4": 5, "1.mp4": 5, "2.mp4": 5}
    for pick, origin in zip(picks, origins, strict=True):
        assert np.array_equal(Image.open(pick), played(f"footage/{origin['video']}")[round(origin["time"] * 10)])


def test_boxes_may_name_frames(curate_run, tmp_path):
    write_video(tmp_path / "pool/a.mp4", scene(30))
    (tmp_path / "boxes.csv").write_text(
        "file,left,top,w,h,class\na.mp4#t=1.000,8,4,32,24,doe\na.mp4#t=1.000,30,20,30,20,fox\n"
    )
    settings = {"export.format": "coco", "score.ecle": False}
    curate_run(settings, pool=tmp_path / "pool", boxes=tmp_path / "boxes.csv", until="export")
    coco = json.loads((tmp_path / "run/coco/annotations.json").read_text())
    (frame,) = (image for image in coco["images"] if image["file_name"].endswith("a_1_000s.png"))
    boxes = [(box["image_id"], box["bbox"]) for box in coco["annotations"]]
    assert boxes == [(frame["id"], [8, 4, 32, 24]), (frame["id"], [30, 20, 30, 20])]


def test_a_run_from_before_videos_were_read_stays_as_it_is(curate_run, tmp_path):
    pool = write_folder(tmp_path / "pool", pictures([8] * 3, start=100))
    write_video(tmp_path / "pool/a.mp4", scene(20))
    write_video(tmp_path / "pool/b.webm", scene(20, seed=1), codec="libvpx")
    record = tmp_path / "run/run.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("curate.stages.media.images.sampling_of", lambda _: None)
        curate_run(pool=pool)
    old = json.loads(record.read_text())
    del old["reads_videos"]
    record.write_text(json.dumps(old))
    for _ in range(2):
        curate_run(pool=pool)
        assert json.loads(record.read_text())["stages"] == old["stages"]
    curate_run({"embed.frame_rate": 1}, pool=pool)
    assert json.loads(record.read_text())["stages"]["embed"]["counts"]["pool"] == 24 + 4


def test_another_day_at_a_fixed_camera_is_no_copy():
    background = Image.fromarray(scene(1, size=(160, 120))[0])

    def day(start, speed, fps):
        images = np.zeros(8 * fps, [("data", np.uint8, SIGNATURE_BYTES), ("size", np.int32, 2)])
        moments = np.zeros(len(images), MOMENT)
        moments["time"] = np.arange(len(images)) / fps
        for number, time in enumerate(moments["time"]):
            image = background.copy()
            ImageDraw.Draw(image).circle(tuple(np.add(start, np.multiply(speed, time))), 9, "black")
            images[number] = np.frombuffer(signature(image), np.uint8), image.size
        return images, Timeline(moments)

    images, timeline = day((20, 60), (15, 0), 10)
    gallery = Gallery.of(images)
    assert copied_footage(gallery, timeline, *day((20, 60), (15, 0), 1)).tolist() == list(range(0, 80, 10))
    for other in (day((140, 60), (-15, 0), 1), day((20, 60), (7, 0), 1), day((80, 10), (0, 12), 1)):
        assert (copied_footage(gallery, timeline, *other) < 0).all()
