import numpy as np
import pytest
import timm
import torch

from curate.models.encoder import build_encoder, load_encoder, save_encoder
from curate.models.inference import pixels
from curate.settings.encoder import EncoderSettings
from curate.settings.training import Retrain
from curate.training.blend import Guard, neighbour_agreement
from curate.training.loop import Trainer
from curate.training.regimes import prepare, train
from tests.training.helpers import CPU, RESNET, pictures, saved_vit, training_set


def test_continuing_moves_only_the_last_blocks_and_half_way(tmp_path):
    settings, data = saved_vit(tmp_path), training_set(48)
    start = build_encoder(settings).state_dict()
    half, whole = (train(Retrain(epochs=2, blend=blend, guard=0), settings, data, CPU) for blend in (0.5, 1))
    assert (half.blend.weight, whole.blend.weight) == (0.5, 1)
    for name, value in half.method.encoder.state_dict().items():
        assert torch.equal(value, start[name]) != name.startswith(("backbone.blocks.2", "backbone.fc_norm")), name
        torch.testing.assert_close(value, (start[name] + whole.method.encoder.state_dict()[name]) / 2)


def test_the_guard_undoes_a_ruinous_learning_rate(tmp_path):
    settings, data = saved_vit(tmp_path), training_set(96)
    images = pixels([image.resize((16, 16)) for image in pictures(list(range(24)) * 4, rng_seed=5)]) / 255

    def accuracy(encoder):
        with torch.no_grad():
            unit = torch.nn.functional.normalize(encoder(images), dim=1)
        return np.mean((unit @ unit.T).fill_diagonal_(-2).argmax(1).numpy() % 24 == np.arange(96) % 24)

    start, ruinous = accuracy(build_encoder(settings)), {"epochs": 2, "learning_rate": 3.0, "trained_share": 1}
    assert accuracy(train(Retrain(guard=0, **ruinous), settings, data, CPU).method.encoder) < start - 0.2
    guarded = train(Retrain(**ruinous), settings, data, CPU)
    assert guarded.blend.weight == 0 and accuracy(guarded.method.encoder) == start


def test_the_guard_refuses_noise_that_keeps_most_neighbours(tmp_path):
    data = training_set(200)
    method, plan = prepare(Retrain(precision="float32"), saved_vit(tmp_path), data, CPU)
    guard = Guard(method.encoder)
    for weight in guard.start:
        weight.data += 0.2 * torch.randn_like(weight) * (weight.ndim > 1)
    blend = guard.blend(Trainer(method, data, plan, CPU), 0.5, 0.6)
    assert 0.6 < blend.agreement[0.5] < 0.9 and blend.weight < 0.5


def test_neighbour_agreement_is_one_under_rotation_and_zero_by_chance():
    x, y = torch.randn(2, 300, 8, generator=torch.Generator().manual_seed(0))
    assert neighbour_agreement(x, 3 * x @ torch.linalg.qr(y[:8]).Q) == pytest.approx(1)
    assert neighbour_agreement(x, y) < 0.02 and neighbour_agreement(x[:12], y[:12]) < 0.3


@pytest.mark.parametrize(
    "settings",
    [
        RESNET,
        RESNET.model_copy(update={"small_stem": True}),
        EncoderSettings(model="test_vit", pretrained=False, image_size=32),
    ],
)
def test_timm_alone_gives_the_same_features_from_a_saved_model(tmp_path, settings):
    encoder = train(Retrain(epochs=1), settings, training_set(6), CPU).method.encoder
    save_encoder(encoder, str(tmp_path))
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [image.resize((settings.image_size,) * 2) for image in pictures(range(4))]
    expected = encoder(pixels(images) / 255)
    actual = model(torch.stack([transform(image) for image in images]))
    assert (actual - expected).norm() < 0.05 * (expected - expected.mean(0)).norm()
    torch.testing.assert_close(load_encoder(str(tmp_path), settings)(pixels(images) / 255), expected)
