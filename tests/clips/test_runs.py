"""Whole runs on clips, and every command on one."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import curate
from curate.report.thumbnails import Wanted
from curate.review.pictures import picture_of
from curate.runfolder.embeddings import NAMED_COLUMNS, read_images, refs_of, vectors_of
from curate.runfolder.record import Run
from tests.clips.conftest import captions, write_clip, write_inputs, write_table
from tests.clips.test_sources import captions_in
from tests.videos import played

PAGE = Path(__file__).parents[2] / "docs/text-and-clips.md"


def run_on(root, settings, **arguments):
    inputs = {"seed_set": root / "mine.csv", "pool": root / "footage", "budget": 20, "out": root / "run"}
    return curate.run(**inputs | arguments, recipe="support-set", settings=settings)


@pytest.fixture(scope="module")
def finished(clip_settings, tmp_path_factory):
    """A run through every stage, which picks all that it can. Its inputs lie beside it."""
    root = tmp_path_factory.mktemp("clips")
    write_inputs(root)
    (root / "footage/broken.mp4").write_bytes(b"no video")
    run_on(root, clip_settings | {"retrain.held_out_captions": 0.3}, eval_test=root / "test.csv")
    return root / "run"


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def evaluation(run):
    return json.loads((run / "evaluation.json").read_text())


def test_the_manuals_commands_run(clip_settings, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    tiny = [f"--set={name}={value}" for name, value in clip_settings.items()]
    (_, commands), (_, code) = re.findall(
        r"```(sh|python)\n(.*?)```", PAGE.read_text().split("## Captioned clips")[1], re.S
    )
    for line in commands.splitlines():
        done = cli(*shlex.split(line)[1:], *(tiny if "--recipe" in line else ()))
        assert done.returncode == 0, f"{line}\n{done.stderr}"
    names = {}
    exec(code, names)
    assert names["similarity"].shape == (2, 3) and [Path(path).name for path in names["paths"]] == [
        "4.mp4",
        "5.mp4",
        "6.mp4",
    ]


def test_copies_and_broken_files_are_not_picked(finished):
    filtered = pq.read_table(finished / "filtered.parquet").to_pylist()
    assert {row["member"] for row in filtered} == {"0.mp4", "6.mp4"}
    assert pq.read_table(finished / "skipped.parquet")["member"].to_pylist() == ["broken.mp4"]
    assert len(pq.read_table(finished / "selection.parquet")) == 8


def test_a_clips_embedding_is_the_mean_of_its_frames(finished, tiny_settings, tmp_path):
    for number, frame in enumerate(played(finished.parent / "clips/0.mp4")[2::4]):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    curate.run(pool=tmp_path / "*.png", out=tmp_path / "run", until="embed", settings=tiny_settings)
    mean = vectors_of(read_images(Run.read(str(tmp_path / "run")), "pool", ["embedding"])).mean(axis=0)
    clips = read_images(Run.read(str(finished)), "seed", ["member", "embedding"]).sort_by("member")
    np.testing.assert_allclose(vectors_of(clips)[0], mean / np.linalg.norm(mean), atol=1e-3)


def test_exports_hold_the_original_files_with_their_captions(copied, finished, cli):
    with tarfile.open(copied / "shards/000000.tar") as shard:
        members = {member.name: shard.extractfile(member).read() for member in shard}
    for row in pq.read_table(copied / "selection.parquet").to_pylist():
        assert members[f"{row['id']}.mp4"] == (finished.parent / "footage" / row["member"]).read_bytes()
        assert members[f"{row['id']}.txt"].decode().splitlines() == captions(int(row["member"].split(".")[0]))
    assert cli("export", copied, "--format", "folder").returncode == 0
    assert sorted(captions_in(copied / "picks").values()) == sorted(tuple(captions(n)) for n in range(7, 15))


def test_evaluate_gives_retrieval_both_ways_on_both_sets(finished):
    record = evaluation(finished)
    held_out = json.loads((finished / "model/held_out_captions.json").read_text())
    assert record["sets"] == {
        "new clips": {"clips": 3, "captions": 12},
        "held-out captions": {"clips": 12, "captions": sum(map(len, held_out.values()))},
    }
    for name, size in record["sets"].items():
        assert record["figures"][f"{name}: text to clip R@1"]["chance"] == pytest.approx(100 / size["clips"], abs=0.01)
        assert record["figures"][f"{name}: clip to text R@5"].keys() == {"chance", "start", "retrained"}
        assert record["figures"][f"{name}: caption loss, support shuffled"]["retrained"] > 0


def test_a_late_test_set_loses_the_clips_that_were_trained_on(copied, finished, cli, tmp_path):
    rows = [(write_clip(tmp_path / f"{n}.mp4", n, g=3), captions(n)[0]) for n in (1, 15, 16)]
    done = cli("evaluate", copied, "--eval-test", write_table(tmp_path / "late.csv", rows))
    assert "1 test clips were trained on" in done.stdout + done.stderr
    assert evaluation(copied)["sets"]["new clips"] == {"clips": 2, "captions": 2}


def test_a_changed_caption_is_trained_on_and_no_clip_is_embedded_again(clip_settings, tmp_path):
    write_inputs(tmp_path)
    settings = clip_settings | {"retrain.held_out_captions": 0.3}
    run_on(tmp_path, settings)
    assert list(evaluation(tmp_path / "run")["sets"]) == ["held-out captions"]
    weights = tmp_path / "run/model/heads.safetensors"
    before = weights.read_bytes()
    (tmp_path / "footage/8.txt").write_text(captions(17)[0])
    again = run_on(tmp_path, settings)
    assert weights.read_bytes() != before and again["encoder_passes_per_pool_image"] == 1


def test_the_report_and_the_review_show_four_frames(finished):
    assert len(json.loads((finished / "work/report/thumbnails.json").read_text())) >= 8
    ref = refs_of(read_images(Run.read(str(finished)), "seed", NAMED_COLUMNS))[0]
    assert Image.open(io.BytesIO(picture_of(Wanted(ref, None, 1), None, whole=True).data)).size == (128, 96)
    assert curate.RunFolder(finished)._repr_html_().count("<img") == 8


def test_labels_conditions_and_rounds_work(copied, cli, tmp_path):
    assert curate.RunFolder(copied).label({"7.mp4": "farm", "8.mp4": None})["not_mine"] == 1
    assert "Picked" in cli("explain", copied, "7.mp4").stdout
    assert cli("select", copied, "--budget", 3, "--where", "seconds > 1 and captions == 4").returncode == 0
    assert cli("run", "--after", copied, "--budget", 2, "--until", "select", "--out", tmp_path / "next").returncode == 0
    first, second = (
        set(pq.read_table(run / "selection.parquet")["id"].to_pylist()) for run in (copied, tmp_path / "next")
    )
    assert len(second) == 2 and not first & second


@pytest.mark.parametrize(
    "command",
    [
        "compare",
        "export --format onnx",
        "export --format coco",
        "select --strategy mak",
        "select --want zebra",
        "retrain --method simclr",
        "retrain --method calm",
    ],
)
def test_what_is_not_for_clips_is_refused(command, copied, cli):
    name, *options = command.split()
    done = cli(name, copied, *options)
    assert done.returncode == 2 and "samples are clips" in done.stderr


def test_clips_without_captions_are_picked_but_not_trained_on(clip_settings, tmp_path):
    for number in range(6):
        write_clip(tmp_path / ("mine" if number < 3 else "footage") / f"{number}.mp4", number)
    with pytest.raises(curate.InputError, match="needs clips with captions"):
        run_on(tmp_path, clip_settings, seed_set=tmp_path / "mine")
    assert (tmp_path / "run/shards/000000.tar").exists()


def test_other_captions_of_the_training_clips_are_no_test_set(clip_settings, tmp_path):
    write_inputs(tmp_path)
    test = write_table(tmp_path / "same.csv", [(f"clips/{number}.mp4", "The dog.") for number in range(4)])
    with pytest.raises(curate.InputError, match="held_out_captions"):
        run_on(tmp_path, clip_settings, eval_test=test)


def test_a_run_of_images_imports_nothing_for_clips():
    code = "import sys, curate.pipeline, curate.stages.media.images, curate.review.server; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "curate.pipeline" in modules and not {"av", "transformers"} & set(modules)
