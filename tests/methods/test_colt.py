"""COLT as a training method: what it draws, when, and as a rival in a comparison."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from curate.errors import InputError
from curate.runfolder.record import Run
from curate.settings.training import Retrain
from curate.stages.retrain import candidate_rows, held_out_candidates
from curate.training.batches import TrainingSet
from curate.training.loop import Trainer
from curate.training.methods import colt
from curate.training.regimes import prepare, train
from curate.workers import Workers
from tests.methods.helpers import close, same
from tests.training.helpers import CPU, RESNET, pictures

SEED = 12
BUDGET = 4


def drawing_trainer(checkpoint=None):
    """Six epochs of two steps, with draws before the third and the fifth."""
    data = TrainingSet(pictures([row % 6 for row in range(36)]), np.arange(36) >= SEED, np.full(36, -1), BUDGET)
    options = {"warmup_epochs": 2, "interval": 2}
    settings = Retrain(method="colt", epochs=6, batch_size=8, precision="float32", options=options)
    method, plan = prepare(settings, RESNET, data, CPU)
    return Trainer(method, data, plan, CPU, checkpoint=checkpoint)


def test_each_draw_replaces_the_last_and_densities_are_running_means():
    training = drawing_trainer()
    method, after_step = training.method, training.method.after_step
    seen, densities = [set() for _ in range(6)], {}

    def watch(context, batch):
        seen[context.epoch].update(batch.index.tolist())
        for row, density in zip(*(each.tolist() for each in method._seen), strict=True):
            densities[row] = 0.97 * densities.get(row, density) + 0.03 * density
        after_step(context, batch)

    method.after_step = watch
    training.run()
    picks = [rows - set(range(SEED)) for rows in seen]
    assert [len(rows) for rows in seen] == [SEED] * 2 + [SEED + BUDGET] * 4
    assert picks[2] == picks[3] != picks[4] == picks[5] == set(method.pool_rows_in_use())
    close(method.density[:SEED], [densities[row] for row in range(SEED)])


def test_the_sparse_cluster_draws_most():
    training = drawing_trainer()
    kinds = np.array([0] * 9 + [1] * 3 + [0, 1, 2] * 8)
    training.method.density[:SEED] = torch.tensor([0.9] * 9 + [0.1] * 3)
    context = replace(training.context("epoch"), budget=10, embed=lambda _: torch.eye(3)[kinds])
    # Standard scores of +-0.71 give shares of 20% and 80%.
    assert np.bincount(kinds[training.method._draw(context)], minlength=3).tolist()[1] == 8


def test_no_run_ends_within_its_warm_up():
    data = drawing_trainer().data
    assert len(train(Retrain(method="colt", epochs=1), RESNET, data, CPU).method.pool_rows_in_use()) == BUDGET
    with pytest.raises(InputError, match="would draw nothing"):
        prepare(Retrain(method="colt", epochs=3, options={"warmup_epochs": 3}), RESNET, data, CPU)


def test_clusters_take_their_nearest_in_turn():
    similarity = np.array([[0.9, 0.9], [0.8, 0.1], [0.1, 0.5], [0.0, 0.4]])
    assert colt.nearest_unused(similarity, np.array([1, 2])).tolist() == [0, 2, 3]


def test_a_run_resumed_between_draws_ends_the_same(tmp_path):
    whole, broken = drawing_trainer(), drawing_trainer()
    checkpoint = str(tmp_path / "checkpoint.pt")
    broken.method.before_step = lambda context: context.step == 5 and broken._save(checkpoint)
    broken.run()
    resumed = drawing_trainer(checkpoint)
    assert resumed.at.step == 5 and resumed.run() == whole.run()
    same(resumed.method.state_dict(), whole.method.state_dict())


def test_test_images_are_kept_from_the_candidates_once_they_are_named(curate_run, task, tmp_path):
    curate_run({"score.ecle": False}, recipe="colt", until="retrain")
    run = Run.read(str(tmp_path / "run"))
    before = len(candidate_rows(run, Workers(), 0))
    run.inputs = run.inputs.model_copy(update={"eval_test": str(task / "pool/0.tar")})
    leaked = held_out_candidates(run)
    assert len(leaked) >= 40 and len(candidate_rows(run, Workers(), 0)) == before - len(leaked)


def test_retraining_draws_from_the_pool_and_not_from_the_picks(curate_run, tmp_path, monkeypatch):
    offered, draw = [], colt.Colt._draw
    monkeypatch.setattr(colt.Colt, "_draw", lambda *given: offered.append(given[1].from_pool.sum()) or draw(*given))
    curate_run({"retrain.epochs": 3}, recipe="colt", budget=2, until="retrain")
    record = json.loads((tmp_path / "run/training.json").read_text())
    assert offered == [60, 60] and record["images"] == 28 + 2
    assert record["log"]["pool_share"][0] == 0 < record["log"]["pool_share"][-1]
