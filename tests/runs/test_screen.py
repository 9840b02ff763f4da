"""Runs in which a small encoder chooses the pool images that the main one sees."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch
from PIL import Image

import curate
from curate.estimate import estimate, estimate_lines
from curate.models.encoder import Encoder, save_encoder
from curate.report.explain import explain
from curate.runfolder.record import Run
from curate.stages.common import word_model, words
from curate.stages.compare.pick_sets import arms_of
from curate.stages.embed.screen import chosen, in_part, small_encoder
from curate.workers import Workers
from tests.pictures import column, encoded, picture, pictures, write_folder, write_tar

KINDS = 40
EACH = 12
POOL = KINDS * EACH + 2
"""With two copies of images of an unrelated kind."""


def striped(kind, numbers):
    """Images that are nothing like `pictures`, by name. Each kind has stripes of its own, under random blobs."""
    angle, frequency = np.random.default_rng(kind).uniform([0, 0.7], [np.pi, 1.6])
    y, x = np.mgrid[:48, :48]
    waves = 70 * np.sin(frequency * (x * np.cos(angle) + y * np.sin(angle)))[..., None]
    arrays = {f"{kind}_{number}.png": np.asarray(picture(kind, number)) + waves for number in numbers}
    return {name: encoded(Image.fromarray(array.clip(0, 255).astype(np.uint8))) for name, array in arrays.items()}


def kinds(members):
    return [int(member.partition("_")[0]) for member in members]


def embedded(run):
    return set(column(run, "id", "embeddings/pool"))


@pytest.fixture(scope="module")
def wide(tmp_path_factory, tiny_settings):
    """Runs on a pool in which 3 of 40 kinds are on target. The other kinds lie in two tars."""
    root = tmp_path_factory.mktemp("wide")
    write_folder(root / "seed", pictures([12, 5, 2]))
    write_folder(root / "other seed", striped(10, range(12)))
    images = pictures([EACH] * 3, start=100)
    for kind in range(3, KINDS):
        images |= striped(kind, range(100, 100 + EACH))
    names = list(images)
    write_folder(root / "pool", {name: images[name] for name in names[:100]})
    write_tar(root / "pool/a.tar", {name: images[name] for name in names[100:300]})
    write_tar(root / "pool/b.tar", {name: images[name] for name in names[300:]})
    write_folder(root / "pool", {"30_copy.png": images["30_100.png"], "31_copy.png": images["31_100.png"]})
    (root / "pool/0_broken.png").write_bytes(b"no picture")
    torch.manual_seed(0)
    save_encoder(Encoder(timm.create_model("test_resnet", num_classes=0), 32), str(root / "small"))
    usual_settings = tiny_settings | {"embed.features": ["edges", f"local-dir:{root / 'small'}"]}
    usual_settings |= {"embed.screen": True, "score.ecle": False, "select.stop_early": True}

    def run(out, settings=None, **arguments):
        usual = {"seed_set": root / "seed", "pool": root / "pool", "budget": 12, "until": "select"}
        return curate.run(**usual | arguments, out=out, settings=usual_settings | (settings or {}))

    run.root = root
    return run


@pytest.fixture(scope="module")
def screened(wide):
    wide(wide.root / "screened")
    return wide.root / "screened"


@pytest.fixture
def copy(screened, tmp_path):
    return Path(shutil.copytree(screened, tmp_path / "copy"))


def passes(run):
    return Run.read(str(run)).encoder_passes["pool"]


def test_what_is_on_target_passes_and_little_else(screened):
    on_target = [kind for kind in kinds(column(screened, "member", "embeddings/pool")) if kind < 3]
    assert len(on_target) >= 0.95 * 3 * EACH
    assert on_target.count(2) >= EACH - 1
    assert passes(screened) == len(embedded(screened)) < 0.45 * POOL
    assert sum(kind < 3 for kind in kinds(column(screened, "member"))) >= 10


def test_every_image_is_accounted_for(screened):
    run = Run.read(str(screened))
    assert (run.embedded.pool, run.embedded.skipped) == (POOL, 1)
    assert run.embedded.screened_out == POOL - len(embedded(screened))
    assert run.scored.filtered == {"copy": 2}
    scores = pq.read_table(screened / "scores").to_pylist()
    assert len({row["id"] for row in scores}) == len(scores) == POOL
    unseen = [row for row in scores if row["proximity"] is None and not row["filtered"]]
    assert len(unseen) == run.scored.screened_out
    assert explain(run, unseen[0]["id"])["outcome"] == "screened out"
    assert explain(run, column(screened, "member")[0])["outcome"] == "picked"
    assert explain(run, column(screened, "id", "filtered.parquet")[0])["outcome"] == "filtered"
    assert "screened-out-images" in (screened / "report.html").read_text()


def test_the_same_command_and_another_budget_embed_nothing(wide, copy):
    before = Run.read(str(copy))
    wide(copy)
    assert Run.read(str(copy)).stages == before.stages
    wide(copy, budget=8)
    assert Run.read(str(copy)).stages["score"] == before.stages["score"]
    assert passes(copy) == before.encoder_passes["pool"]


def test_no_image_is_embedded_twice_and_history_does_not_matter(wide, screened, copy):
    wide(copy, seed_set=wide.root / "other seed", until="embed")
    assert kinds(column(copy, "member", "embeddings/pool")).count(10) >= EACH - 1
    so_far = passes(copy)
    wide(copy)
    assert passes(copy) == so_far < POOL
    assert column(copy, "id") == column(screened, "id")
    wide(copy, {"embed.screen": "false"}, until="embed")
    assert passes(copy) == len(embedded(copy)) == POOL
    assert not list(copy.glob("embeddings/[se][cx]*/*"))


def test_a_random_draw_is_of_the_whole_pool(wide, screened, tmp_path):
    wide(tmp_path / "random", reuse=screened, strategy="random", until="embed")
    assert passes(tmp_path / "random") + passes(screened) == len(embedded(tmp_path / "random")) == POOL


def test_parts_and_a_stop_give_the_same_picks(wide, screened, tmp_path, monkeypatch):
    for part in ("1/2", "2/2"):
        wide(tmp_path / "run", until="embed", part=part)
    by_parts = {
        image
        for role in ("extra", "pool")
        for file in tmp_path.glob(f"run/embeddings/{role}/*")
        for image in column(file.parent, "id", file.name)
    }
    assert len(by_parts) < POOL and len(by_parts & embedded(screened)) > len(embedded(screened)) / 2
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(chosen, "write_rows", lambda *_: 1 / 0)
        wide(tmp_path / "run")
    wide(tmp_path / "run")
    assert embedded(tmp_path / "run") == embedded(screened)
    assert column(tmp_path / "run", "id") == column(screened, "id")


def test_an_answer_for_a_screened_out_image_brings_its_like_into_the_next_round(wide, copy, tmp_path):
    seen = kinds(column(copy, "member", "embeddings/pool"))
    kind = min(range(9, KINDS), key=seen.count)
    members = set(column(copy, "member", "embeddings/pool"))
    unseen = [name for number in range(100, 100 + EACH) if (name := f"{kind}_{number}.png") not in members]
    assert len(unseen) > 6
    (tmp_path / "answers.csv").write_text("file,label\n" + "".join(f"{name},new\n" for name in unseen[:3]))
    curate.RunFolder(copy).label(tmp_path / "answers.csv")
    curate.run(after=copy, budget=6, out=tmp_path / "next", until="select", want="new")
    assert kinds(column(tmp_path / "next", "member", "embeddings/pool")).count(kind) >= EACH - 1
    assert kind in kinds(column(tmp_path / "next", "member"))
    assert passes(tmp_path / "next") < 0.2 * POOL


def test_a_class_that_was_found_in_another_pool_passes(wide, tmp_path):
    write_folder(tmp_path / "may", striped(10, range(12)) | pictures([3, 3, 3], start=50))
    first = wide(tmp_path / "first", pool=tmp_path / "may")
    (tmp_path / "answers.csv").write_text("file,label\n" + "".join(f"10_{number}.png,new\n" for number in range(12)))
    first.label(tmp_path / "answers.csv")
    shutil.rmtree(tmp_path / "may")
    curate.run(pool=wide.root / "pool", after=tmp_path / "first", budget=6, out=tmp_path / "next", until="embed")
    passed = kinds(column(tmp_path / "next", "member", "embeddings/pool"))
    assert passed.count(10) >= EACH - 1 and len(passed) < 0.6 * POOL


def test_a_pool_that_has_moved_is_not_embedded_again(wide, screened, copy, tmp_path):
    wide(copy, pool=shutil.copytree(wide.root / "pool", tmp_path / "moved"), until="embed")
    assert passes(copy) == passes(screened)
    assert embedded(copy) == embedded(screened)
    assert all("moved" in source for source in column(copy, "source", "embeddings/pool"))


def test_settled_picks_stay_when_the_screen_changes(wide, tmp_path):
    seed = shutil.copytree(wide.root / "seed", tmp_path / "seed")
    wide(tmp_path / "run", seed_set=seed, until="export")
    picks = column(tmp_path / "run", "id")
    shutil.rmtree(seed)
    shutil.copytree(wide.root / "other seed", seed)
    wide(tmp_path / "run", seed_set=seed)
    assert column(tmp_path / "run", "id") == picks


def test_it_stands_down_in_a_pool_of_lookalikes(wide, task, tmp_path):
    summary = wide(tmp_path / "run", seed_set=task / "seed", pool=task / "pool")
    assert passes(tmp_path / "run") == len(embedded(tmp_path / "run")) == 120
    assert wide(tmp_path / "run", seed_set=task / "seed", pool=task / "pool")["stages"] == summary["stages"]


def test_auto_screens_a_large_pool_unless_it_is_embedded_or_all_needed(wide, tmp_path, monkeypatch):
    monkeypatch.setattr(small_encoder, "COSTLY_SIZE", 32)
    monkeypatch.setattr(small_encoder, "COSTLY_PARAMETERS", 1000)

    def is_screened(name, **arguments):
        wide(tmp_path / name, {"embed.screen": "auto"}, until="embed", **arguments)
        return bool(Run.read(str(tmp_path / name)).embedded.screened_out)

    assert not is_screened("small")
    monkeypatch.setattr(small_encoder, "LARGE_POOL", POOL // 2)
    assert not is_screened("small")
    assert not is_screened("reusing", reuse=tmp_path / "small")
    assert is_screened("large")
    with monkeypatch.context() as patch:  # the part stands down, and the whole pool must be screened all the same
        patch.setattr(in_part, "passing_images", lambda _: None)
        wide(tmp_path / "parts", {"embed.screen": "auto"}, until="embed", part="1/1", reuse=tmp_path / "large")
    assert is_screened("parts", reuse=tmp_path / "large")
    assert embedded(tmp_path / "parts") == embedded(tmp_path / "large")
    assert not is_screened("no seed set", seed_set=(), reuse=tmp_path / "large")
    assert not is_screened("large", strategy="k-center")


def test_the_random_arm_of_a_comparison_is_that_of_a_run_without_a_screen(wide, copy, tmp_path):
    steering = {"select.where": "width > 10", "select.max_per": {"height": 30}, "compare.strategies": []}
    wide(copy, steering, budget=40)
    before = embedded(copy)
    wide(tmp_path / "whole", steering | {"embed.screen": False}, budget=40, reuse=copy)
    screened, whole = (arms_of(Run.read(str(run)), Workers(), [], [0, 1]) for run in (copy, tmp_path / "whole"))
    for ours, theirs in zip(screened["random"], whole["random"], strict=True):
        assert len(ours) == 30
        assert ours.select(["id", "embedding"]).equals(theirs.select(["id", "embedding"]))
        assert not set(ours["id"].to_pylist()) <= before
    assert embedded(copy) == before


def test_an_estimate_knows_of_the_screen(wide, screened):
    run = Run.read(str(screened))
    result = estimate(run.inputs, run.settings, "embed")
    assert 3 * EACH < result["embedded"] < 0.6 * POOL
    assert any("would pass the screen" in line for line in estimate_lines(result))


def test_words_find_a_kind_that_was_screened_out(wide, screened, cli, monkeypatch, tmp_path):
    def rows(model, crops):
        return np.eye(2, dtype=np.float16)[[int(ref.member.startswith("25_")) for ref, _ in crops]]

    text = {"rows": np.eye(2, dtype=np.float32)[1:], "calibration": np.array([17, -14], np.float32)}
    monkeypatch.setattr(word_model, "embed_crops", rows)
    monkeypatch.setattr(word_model, "embed_text", lambda model, words: text)
    monkeypatch.setattr(words, "LEAST_PASSING", 1)
    assert kinds(column(screened, "member", "embeddings/pool")).count(25) < 6
    copy = shutil.copytree(screened, tmp_path / "run")
    assert cli("select", copy, "--want", "fine stripes").returncode == 0
    assert kinds(column(copy, "member"))[:6] == [25] * 6
    assert len(embedded(copy)) < 0.7 * POOL
