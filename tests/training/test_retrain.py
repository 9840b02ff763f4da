import json
import shutil

import pytest
import safetensors.torch
import timm
import torch

from curate.errors import InputError
from curate.runfolder.record import Run
from curate.stages.common.seed_model import load_seed_model, train_seed_model
from curate.training import loop, regimes
from curate.training.methods.simclr import SimCLR
from tests.pictures import column
from tests.training.test_distributed import in_two_processes


def weights(run):
    return (run / "model" / "model.safetensors").read_bytes()


def refuse_training(*arguments, **keywords):
    raise AssertionError("It trained.")


def test_each_image_counts_once_however_the_shards_are_cut(curate_run, tmp_path, monkeypatch):
    first, second = tmp_path / "run", tmp_path / "with-seed"
    curate_run(until="retrain")
    curate_run({"export.with_seed": True, "export.shard_size": 7}, until="retrain", out=second)
    log = json.loads((second / "training.json").read_text())
    assert log["images"] == 28 + 12 and log["log"]["step"] == [1, 2] and len(log["log"]["loss"]) == 2
    assert weights(first) == weights(second)
    assert timm.create_model(f"local-dir:{first}/model", pretrained=True)(torch.zeros(1, 3, 32, 32)).shape == (1, 64)
    monkeypatch.setattr(regimes, "train", refuse_training)
    curate_run(until="retrain")


def test_a_killed_stage_resumes_to_the_same_model(curate_run, tmp_path, monkeypatch):
    settings, steps = {"retrain.epochs": 3}, []
    curate_run(settings, until="retrain", out=tmp_path / "whole")

    def after_step(self, context, batch):
        steps.append(context.step)
        if steps == [0, 1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(SimCLR, "after_step", after_step)
    with pytest.raises(KeyboardInterrupt):
        curate_run(settings, until="retrain")
    curate_run(settings, until="retrain")
    assert steps == [0, 1, 2, 3, 3, 4, 5] and weights(tmp_path / "run") == weights(tmp_path / "whole")
    assert not (tmp_path / "run/work/retrain").exists()


def test_ruinous_training_hands_back_the_start_and_says_so(curate_run, tiny_settings, tmp_path):
    curate_run({"retrain.learning_rate": 10, "retrain.trained_share": 1}, until="retrain")
    saved = safetensors.torch.load(weights(tmp_path / "run"))
    start = safetensors.torch.load_file(tiny_settings["encoder.weights"])
    assert all(torch.equal(value, start[name]) for name, value in saved.items() if name != "pos_embed")
    assert "is the starting encoder" in Run.read(str(tmp_path / "run")).stages["retrain"].notes[0]


def test_a_cut_shard_is_made_again_before_training(curate_run, tmp_path):
    curate_run(until="export")
    shard = tmp_path / "run/shards/000000.tar"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:20480])
    assert curate_run(until="retrain")["stages"]["retrain"]["counts"]["images"] == 28 + 12
    assert shard.read_bytes() == whole


def test_clusters_are_written_beside_their_images(curate_run, tmp_path, monkeypatch):
    monkeypatch.setattr(SimCLR, "clusters", lambda self, context: context.embed(redder_than_green).numpy())
    curate_run(until="retrain")
    run = tmp_path / "run"
    members, clusters, sets = (column(run, name, "clusters.parquet") for name in ("member", "cluster", "set"))
    assert sets == ["seed"] * 28 + ["pool"] * 12 and sorted(members[28:]) == sorted(column(run, "member"))
    assert len(set(zip((member[0] for member in members), clusters, strict=True))) == len({m[0] for m in members})
    assert len(set(clusters)) == 2


def redder_than_green(images):
    return (images[:, 0] - images[:, 1]).mean((1, 2)).gt(0).long()


def test_a_seed_trained_model_is_reused_by_another_run(curate_run, scratch, tmp_path, monkeypatch):
    first, second = tmp_path / "run", tmp_path / "second"
    curate_run(scratch, recipe="paper", until="retrain")
    monkeypatch.setattr(regimes, "train", refuse_training)
    reuse = scratch | {"scorer.reuse": str(first)}
    with pytest.raises(InputError, match=r"encoder\.image_size=32"):
        curate_run(reuse | {"encoder.image_size": 48}, recipe="paper", out=second)
    curate_run(reuse, recipe="paper", out=second)
    assert column(second, "id") == column(first, "id")
    shutil.rmtree(first)
    method = load_seed_model(train_seed_model(Run.read(str(second))))
    assert method.encode(torch.rand(3, 3, 32, 32))["z"].shape == (3, 128) and not method.training


def test_the_stage_runs_in_two_processes(curate_run, tmp_path):
    settings = {"retrain.precision": "float32"}
    curate_run(settings, until="export")
    in_two_processes("-m", "curate_cli", "retrain", str(tmp_path / "run"))
    curate_run(settings, until="retrain", out=tmp_path / "alone")
    two, one = (json.loads((tmp_path / name / "training.json").read_text()) for name in ("run", "alone"))
    assert two["log"]["loss"] == pytest.approx(one["log"]["loss"], abs=1e-3)
