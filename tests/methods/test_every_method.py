"""What holds for every method in the catalogue."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from curate.models.encoder import build_encoder, save_encoder
from curate.settings.encoder import EncoderSettings
from curate.settings.training import Retrain
from curate.training.regimes import train
from tests.methods.helpers import LABEL_FREE, METHODS, batch_of, close, data_for, network_for, same, state_of, trainer
from tests.training.helpers import CPU, RESNET, saved_vit


@pytest.fixture(scope="module", params=METHODS)
def trained(request):
    """A method's name, and its trainer after two epochs."""
    training = trainer(request.param)
    training.run()
    return request.param, training


def test_a_resumed_run_equals_an_unbroken_one(trained, tmp_path):
    (name, whole), checkpoint = trained, str(tmp_path / "checkpoint.pt")
    broken = trainer(name, checkpoint=checkpoint)

    def kill(context):
        if context.step == 3:
            broken._save(checkpoint)
            raise KeyboardInterrupt
        before_step(context)

    before_step, broken.method.before_step = broken.method.before_step, kill
    with pytest.raises(KeyboardInterrupt):
        broken.run()
    resumed = trainer(name, checkpoint=checkpoint)
    assert resumed.at.step == 3 and resumed.run() == whole.at.history
    same(resumed.method.state_dict(), whole.method.state_dict())


def test_permuting_a_batch_permutes_its_losses(trained, monkeypatch):
    method, batch, order = trained[1].method, batch_of(trained[1]), torch.tensor([3, 0, 5, 1, 2, 4])
    monkeypatch.setattr(method, "mixing", False, raising=False)  # MoCHi draws its mixes by place in the batch
    extras = {name: value[order] for name, value in batch.extras.items()}
    views = [view[order] for view in batch.views]
    rows = {name: getattr(batch, name)[order] for name in ("index", "from_pool", "labels")}
    permuted = replace(batch, views=views, extras=extras, **rows)
    before, output = state_of(method), method.loss(batch)
    torch.testing.assert_close(method.loss(permuted).per_image, output.per_image[order], rtol=1e-4, atol=1e-4)
    assert output.per_image.std() > 0 and not output.per_image.requires_grad
    assert torch.allclose(output.loss, output.per_image.mean(), rtol=1e-6) == method.per_image_exact
    same(method.state_dict(), before)


def test_teachers_get_no_gradient_and_all_else_does(trained):
    method = trained[1].method
    method.loss(batch_of(trained[1])).loss.backward()
    for name, weight in method.named_parameters():
        assert (weight.grad is None) == name.startswith(("teacher", "key_network")), name
    method.zero_grad()


@pytest.mark.parametrize("trained", LABEL_FREE, indirect=True)
@torch.no_grad()
def test_scoring_changes_nothing_and_follows_the_images(trained):
    method, size = trained[1].method, trained[1].method.encoder.image_size
    before = state_of(method)
    a, b = map(method.encode, torch.rand(2, 6, 3, size, size, generator=torch.Generator().manual_seed(0)))

    def scores(rows):
        return method.score_pair(*({name: value[rows].double() for name, value in view.items()} for view in (a, b)))

    method.double()
    try:
        close(scores([3, 0, 5, 1, 2, 4]), scores(slice(None))[[3, 0, 5, 1, 2, 4]])
        assert torch.allclose(scores([0, 1]), scores(slice(None))[:2], rtol=1e-9) != method.scores_against_batch
    finally:
        method.float()
    same(method.state_dict(), before)


@pytest.mark.parametrize("name", METHODS)
def test_two_images_train_in_mixed_precision(name):
    trained = train(Retrain(method=name, epochs=2, precision="bfloat16"), network_for(name), data_for(name, 2), CPU)
    assert np.isfinite(trained.history["loss"]).all()
    assert all(weight.isfinite().all() for weight in trained.method.parameters())


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    save_encoder(build_encoder(RESNET), str(folder))
    return {
        "a ResNet": EncoderSettings(model=f"local-dir:{folder}", image_size=16),
        "a vision transformer": saved_vit(tmp_path_factory.mktemp("vit")),
    }


@pytest.mark.parametrize(
    ("name", "family"),
    [
        (name, family)
        for name, entry in METHODS.items()
        for family in ("a ResNet", "a vision transformer")
        if all(family in need for need in entry.needs if need != "labels")
        and not entry.has_teacher
        and not (entry.classifies and family == "a ResNet")
    ],
)
def test_continuing_moves_the_last_blocks_and_no_statistics(name, family, pretrained):
    settings = Retrain(method=name, epochs=2, guard=0, weight_decay=0, precision="float32")
    start = build_encoder(pretrained[family]).state_dict()
    after = train(settings, pretrained[family], data_for(name, 6), CPU).method.encoder.state_dict()
    moved = [key for key, value in after.items() if not torch.equal(value, start[key])]
    assert any("layer4" in key or "blocks.2" in key for key in moved)
    assert not any(part in key for key in moved for part in ("running_", "layer1", "blocks.0", "patch_embed"))


@pytest.mark.parametrize(("settings", "expected"), [({}, "adamw"), ({"learning_rate": 1}, "lars")])
def test_a_short_run_leaves_the_published_optimizer_unless_it_is_given_a_rate(settings, expected):
    assert trainer("vicreg", **settings).plan.optimizer == expected
    assert trainer("vicreg", epochs=5000, **settings).plan.optimizer == "lars"
