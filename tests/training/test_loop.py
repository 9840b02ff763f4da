from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from curate.errors import CurateError, InputError
from curate.settings.training import Retrain
from curate.training import loop, plan
from curate.training.batches import Spool, _loader_processes
from curate.training.catalogue import check_method
from curate.training.crops import packed
from curate.training.loop import Trainer
from curate.training.optimizers import Lars, set_rates
from curate.training.regimes import prepare
from tests.training.helpers import CPU, RESNET, training_set


def trainer(images=21, *, loaders=0, checkpoint=None, **settings):
    data = training_set(images)
    settings = Retrain(**{"epochs": 2, "batch_size": 8, "precision": "float32"} | settings)
    method, made = prepare(settings, RESNET, data, CPU)
    return Trainer(method, data, made, CPU, loaders=loaders, checkpoint=checkpoint)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("system", "loaders"), [("linux", 3), ("darwin", 0)])
def test_loaders_start_beside_a_gpu_only_where_they_can_be_forked(monkeypatch, system, loaders):
    monkeypatch.setattr("curate.training.batches.sys", SimpleNamespace(platform=system))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    assert _loader_processes(None, torch.device("cuda")).get("num_workers", 0) == loaders


def test_each_image_is_seen_once_an_epoch_whatever_the_loaders():
    histories = []
    for loaders in (0, 3):
        training, seen = trainer(loaders=loaders), [[], []]
        training.method.after_step = lambda context, batch, seen=seen: seen[context.epoch].extend(batch.index.tolist())
        histories.append(training.run())
        assert sorted(seen[0]) == sorted(seen[1]) == list(range(21)) and seen[0] != seen[1]
    assert histories[0] == histories[1]


@pytest.mark.parametrize(("optimizer", "rate", "killed_at"), [("sgd", 0.1, 4), ("adamw", 1e-3, 3), ("lars", 1, 1)])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, optimizer, rate, killed_at):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings, checkpoint = {"optimizer": optimizer, "learning_rate": rate}, str(tmp_path / "checkpoint.pt")
    whole, broken = trainer(**settings), trainer(checkpoint=checkpoint, **settings)

    def kill(context, batch):
        if context.step == killed_at:
            raise KeyboardInterrupt

    broken.method.after_step = kill
    with pytest.raises(KeyboardInterrupt):
        broken.run()
    resumed = trainer(checkpoint=checkpoint, **settings)
    assert resumed.at.step == killed_at
    assert resumed.run() == whole.run()
    torch.testing.assert_close(resumed.method.state_dict(), whole.method.state_dict(), rtol=0, atol=0)


def test_a_method_may_choose_its_own_batches():
    training, seen = trainer(), []
    training.method.before_epoch = lambda context: [np.array([context.epoch, 7, 7, 9])] * 4
    training.method.after_step = lambda context, batch: seen.append(batch.index.tolist())
    training.run()
    assert seen == [[0, 7, 7, 9]] * 4 + [[1, 7, 7, 9]] * 2


def test_the_loss_falls():
    loss = trainer(32, epochs=30, batch_size=32, options={"augmentation": "gentle"}).run()["loss"]
    assert np.mean(loss[-5:]) < np.mean(loss[:3]) - 0.5


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(CurateError, match=r"loss is nan.*learning rate"):
        trainer(learning_rate=1e30).run()


def test_weights_ruined_by_the_last_step_are_not_handed_back():
    training = trainer(4, epochs=1)
    next(training.method.parameters()).register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(CurateError, match="weights that are not finite"):
        training.run()


def test_collapse_stops_training():
    training = trainer(4, epochs=40)
    last_norm = training.method.head[-1][-1].requires_grad_(False)
    last_norm.weight.zero_(), last_norm.bias.fill_(1)
    with pytest.raises(CurateError, match="step 24: the features collapsed"):
        training.run()


@pytest.mark.parametrize("images", [2, 3, 5, 33, 300, 5000])
def test_plans_fit_the_number_of_images(images):
    method = trainer().method
    for continuing, batch_size in [(True, None), (False, None), (False, 2)]:
        made = plan.make_plan(
            Retrain(batch_size=batch_size), type(method), method.encoder, images, CPU, continuing=continuing
        )
        assert images // made.steps_per_epoch >= 2 and made.batch_size <= images
        assert made.warmup_steps < made.steps and (made.steps <= 130 if continuing else made.steps >= 1000)


def test_the_batch_shrinks_to_fit_in_memory(monkeypatch):
    method = trainer().method

    def batch_size(room):
        monkeypatch.setattr(plan, "ACTIVATION_BYTES", room)
        return plan.make_plan(Retrain(), type(method), method.encoder, 10**5, CPU, continuing=False).batch_size

    assert batch_size(1e9) == 256 and 2 < batch_size(1e6) < 256
    assert batch_size(1e6) == batch_size(2e6) // 2


def test_one_image_is_refused():
    with pytest.raises(InputError, match="at least 2 images"):
        trainer(1)


def test_the_rate_warms_up_and_then_follows_a_cosine():
    training = trainer(learning_rate=1.0)
    rates = []
    for step in range(6):
        set_rates(training.optimizer, replace(training.plan, steps=6, warmup_steps=2), step)
        rates.append(training.optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([0.5, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)


def test_lars_scales_matrices_only():
    matrix, bias = torch.tensor([[3.0, 4.0]], requires_grad=True), torch.tensor([1.0], requires_grad=True)
    optimizer = Lars([{"params": [matrix, bias], "lr": 2.0}])
    matrix.grad, bias.grad = torch.tensor([[0.0, 100.0]]), torch.tensor([0.1])
    optimizer.step()
    assert matrix.tolist() == [[3, pytest.approx(4 - 2 * 1e-3 * 5)]] and bias.item() == pytest.approx(0.8)
    optimizer.step()
    assert bias.item() == pytest.approx(0.8 - 2 * 0.19)


def test_the_spool_keeps_small_images_and_shrinks_large_ones(tmp_path):
    small, spool = training_set(1).images[0], Spool(str(tmp_path / "spool"))
    for image in (small, small.resize((900, 600)), Image.new("RGB", (70_000, 1))):
        spool.append(packed(image, 100))
    assert spool[0].tobytes() == small.tobytes() and spool[1].size == (300, 200) and spool[2].size == (70_000, 1)
    assert np.abs(np.asarray(spool[1], int) - np.asarray(small.resize((300, 200)))).mean() < 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "simclear"}, "Did you mean 'simclr'"),
        ({"options": {"temprature": 1}}, "Did you mean 'temperature'"),
        ({"options": {"temperature": 0}}, "temperature cannot be 0"),
        ({"options": {"augmentation": "moco"}}, "Did you mean 'moco2'"),
    ],
)
def test_a_wrong_method_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        check_method(Retrain(**settings), RESNET, has_labels=False)
