import json
import tempfile

import numpy as np
import pytest

from curate.data.sources import find_units
from curate.estimate import estimate_lines, sampling, trial
from curate.models.encoder import build_encoder, save_encoder
from curate.runfolder.record import Run
from tests.pictures import pictures, write_folder, write_tar
from tests.training.helpers import RESNET


@pytest.fixture
def estimate(cli, task, tiny_flags):
    def run(*flags, usual=tiny_flags):
        result = cli("estimate", "--seed-set", task / "seed", "--pool", task / "pool", *usual, *flags, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def test_it_foretells_the_work_and_disk_of_a_run_and_leaves_nothing(estimate, curate_run, tmp_path, monkeypatch):
    real, root = curate_run(until="retrain", strategy="fill"), tmp_path / "run"
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    monkeypatch.setattr(trial, "EMBED_SECONDS", 0)  # the least sample, which must be scaled up
    result = estimate("--budget", 12)
    assert list(scratch.iterdir()) == []
    assert result["images"] == {"seed": {"count": 28, "exact": True}, "pool": {"count": 120, "exact": True}}
    assert result["relevant"]["pool"] == trial.LEAST_IMAGES
    assert result["steps"] == real["stages"]["retrain"]["counts"]["steps"]
    assert result["views"] == Run.read(str(root)).encoder_passes.total() - 148
    for stage, folder in (("embed", "embeddings"), ("export", "shards"), ("retrain", "model")):
        assert result["stages"][stage]["bytes"] == pytest.approx(trial.bytes_in(root / folder), rel=0.25)
    assert list(result["stages"]) == ["start", "embed", "score", "select", "report", "export", "retrain"]
    assert "augmented views" in "\n".join(estimate_lines(result))


def test_the_views_of_mak_are_those_of_a_real_run(estimate, curate_run, tmp_path):
    curate_run({"score.views": 2}, strategy="mak")
    result = estimate("--budget", 12, "--strategy", "mak", "--set", "score.views=2", "--until", "select")
    assert result["views"] == Run.read(str(tmp_path / "run")).encoder_passes.total() - 148
    assert list(result["stages"]) == ["start", "embed", "score", "select", "report"]


@pytest.mark.parametrize(("method", "taught"), [("distil", False), ("distil", True), ("colt", False)])
def test_a_students_steps_and_size_are_those_of_a_real_run(method, taught, estimate, curate_run, tmp_path):
    save_encoder(build_encoder(RESNET), str(tmp_path / "student"))
    settings = {"retrain.student": f"local-dir:{tmp_path}/student", "retrain.method": method}
    settings["score.ecle"] = False
    if taught:
        settings["retrain.teacher"] = settings["retrain.student"]
    real = curate_run(settings, until="retrain")
    result = estimate("--budget", 12, *(f"--set={name}={value}" for name, value in settings.items()))
    assert result["steps"] == real["stages"]["retrain"]["counts"]["steps"]
    assert result["stages"]["retrain"]["bytes"] == pytest.approx(trial.bytes_in(tmp_path / "run/model"), rel=0.1)


def test_an_untrained_encoder_is_timed_but_not_trained_or_believed(estimate):
    scratch = ["encoder.model=test_resnet", "encoder.weights=", "encoder.pretrained=false", "scorer.epochs=5000"]
    flags = [word for setting in scratch for word in ("--set", setting)]
    result = estimate("--until", "score", usual=["--image-size", 32, *flags])
    assert result["scorer_steps"] == 5000 and result["relevant"] is None
    assert "5,000 steps to train the scoring model" in "\n".join(estimate_lines(result))


def test_the_relevant_share_of_stored_embeddings(cli, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(20, 32))
    for name, kinds in (("seed", np.arange(100) % 5), ("pool", np.arange(4000) // 200)):
        np.save(tmp_path / f"{name}.npy", centres[kinds] + 0.3 * rng.normal(size=(len(kinds), 32)))
    monkeypatch.setattr(sampling, "VECTORS", 600)
    sets = ["--seed-set", tmp_path / "seed.npy", "--pool", tmp_path / "pool.npy"]
    result = json.loads(cli("estimate", *sets, "--budget", 50, "--json").stdout)
    assert result["relevant"] == {"share": pytest.approx(0.25, abs=0.07), "seed": 100, "pool": 600}
    assert "export" not in result["stages"] and "views" not in result


def test_the_sample_is_spread_and_the_count_scaled(tmp_path, monkeypatch):
    for number in range(20):
        write_tar(tmp_path / "tars" / f"{number:02d}.tar", {f"{row}.png": bytes([number]) * 99 for row in range(40)})
    write_folder(tmp_path / "loose", {f"{row}.png": bytes([100]) for row in range(200)})
    units = find_units({"pool": [str(tmp_path / "tars"), str(tmp_path / "loose")]})["pool"]
    clock = iter(range(1000))
    monkeypatch.setattr(sampling, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))  # a second a unit
    drawn = sampling.draw(units, np.random.default_rng(0))
    assert drawn.count == 1000 and drawn.read == 5 * 40 + 5 * sampling.FILES_AT_ONCE
    origins = np.array([item[0] for item in drawn.items])
    assert (origins == 100).mean() == pytest.approx(0.2, abs=0.01)
    assert np.diff([0, *np.unique(origins[origins < 100]), 19]).max() <= 5


def test_times_scale_from_the_sample_and_evaluation_counts_two_passes(estimate, tmp_path, monkeypatch):
    embed = trial.Trial.embed

    def at_known_rates(self, drawn):
        embed(self, drawn)
        return {"seed": 30.0, "pool": 10.0}  # seconds for an image

    monkeypatch.setattr(trial.Trial, "embed", at_known_rates)
    for name, start in (("train", 1000), ("test", 2000)):
        write_folder(tmp_path / name, pictures([5, 5], start))
    flags = ["--eval-train", tmp_path / "train", "--eval-test", tmp_path / "test", "--set", "score.ecle=false"]
    result = estimate("--budget", 500, *flags)
    assert [result["images"][role]["count"] for role in ("exclude", "labelled")] == [10, 20]
    assert result["stages"]["embed"]["seconds"] == 28 * 30 + (120 + 10) * 10
    assert result["stages"]["evaluate"]["seconds"] == 2 * 20 * 10
    assert result["seconds"] > 2140 + 400  # the other stages add their real time


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--budget"),
        (["--budget", 5, "--until", "selct"], "Did you mean 'select'"),
        (["--budget", 5, "--pool", "missing"], "missing"),
        (["--budget", 5, "--eval-train", "missing"], "--eval-test"),
    ],
)
def test_wrong_input_is_refused(cli, task, flags, words):
    result = cli("estimate", "--seed-set", task / "seed", "--pool", task / "pool", *flags)
    assert result.returncode == 2 and words in result.stderr
