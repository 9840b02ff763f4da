import copy
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch

from curate.errors import CurateError
from curate.models import device as devices
from curate.models.device import resolve_precision
from curate.models.encoder import Encoder
from curate.models.gpu_errors import explaining_gpu_errors
from curate.models.inference import Embedder, on_every_core
from curate.models.patches import PatchMeans
from curate.scoring.neighbours.search import unit
from curate.training.single_pixels import pad_single_pixels

CPU = torch.device("cpu")


def encoder(name, **options):
    torch.manual_seed(0)
    backbone = timm.create_model(name, num_classes=0, **options)
    with torch.no_grad():  # new biases are zero and new scales all alike, which would hide a mistake with either
        for weight in backbone.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return Encoder(backbone, 32)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {"img_size": 32, "patch_size": 8, "init_values": 0.5, "reg_tokens": 2}),
        ("test_vit", {"img_size": 32, "patch_size": 8, "global_pool": "avg"}),
        ("test_vit", {"img_size": 32, "patch_size": 8, "init_values": 0.5, "qkv_bias": False, "proj_bias": False}),
        ("test_vit", {"img_size": 32, "patch_size": 8, "qk_norm": True}),
        ("test_vit", {"img_size": 32, "patch_size": 8, "scale_attn_norm": True}),
        ("test_resnet", {}),
    ],
)
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999999), ("bfloat16", 0.99)])
def test_the_fast_path_gives_the_plain_models_features(name, options, precision, least):
    plain = encoder(name, **options)
    images = torch.randint(256, (70, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    embed = Embedder(copy.deepcopy(plain), CPU, precision)
    features = embed(images)
    with torch.no_grad():
        assert (unit(features) * unit(plain(images / 255).numpy())).sum(axis=1).min() > least
    np.testing.assert_array_equal(embed(images[5:6]), features[5:6])  # whatever is embedded beside it


def test_bfloat16_is_chosen_only_with_its_instructions(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    for present, expected in [(True, "bfloat16"), (False, "float32")]:
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda present=present: present)
        assert resolve_precision("auto", CPU) == expected


def test_on_every_core_keeps_order_and_restores_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert list(on_every_core(lambda n: (n, torch.get_num_threads()), range(20))) == [(n, 1) for n in range(20)]
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_threads_take_turns_on_mps(monkeypatch):
    embed, inside = Embedder(encoder("test_resnet"), CPU, "float32"), []

    def batch(images, size):
        inside.append(None)
        time.sleep(0.01)
        company = len(inside)
        inside.pop()
        return np.array([company]), np.zeros(1)

    monkeypatch.setattr(embed, "device", torch.device("mps"))
    monkeypatch.setattr(embed, "_batch", batch)
    with ThreadPoolExecutor(4) as threads:
        assert np.concatenate(list(threads.map(embed, torch.zeros(4, 1, 3, 32, 32)))).tolist() == [1] * 4


def test_out_of_gpu_memory_halves_the_batch_and_at_last_is_one_line(caplog):
    embedder = Embedder(Encoder(timm.create_model("test_vit", num_classes=0, img_size=32), 32), CPU, "float32")
    images = torch.rand(40, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    expected = embedder(images)
    fits = 20

    def limit(_, inputs):
        if len(inputs[0]) > fits:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    embedder.encoder.backbone.register_forward_pre_hook(limit)
    np.testing.assert_allclose(embedder(images), expected, atol=1e-4)
    assert embedder.batch_size == 16
    assert "16 images at a time" in caplog.text
    fits = 0
    with pytest.raises(CurateError, match="The GPU ran out of memory"), explaining_gpu_errors():
        embedder(images)


def test_cores_keep_to_a_quota_and_are_shared_out_under_torchrun(monkeypatch):
    monkeypatch.setattr(devices, "_allowed_cores", lambda: 12)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert devices.core_count() == 12
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    assert devices.core_count() == 1
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert devices.core_count() == 3


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform == "darwin", reason="OpenVINO serves x86 alone")
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.99999), ("bfloat16", 0.99)])
def test_mobilenet_through_openvino_is_torchs_and_ignores_its_batch_mates(precision, least):
    torch.manual_seed(0)
    images = torch.randint(256, (70, 3, 32, 32), dtype=torch.uint8)
    encoder = Encoder(timm.create_model("mobilenetv4_conv_small_035", num_classes=0), 32)
    with torch.no_grad():
        encoder.train()(images / 255)  # so that the batch norms have statistics
        patches = PatchMeans(encoder.eval().backbone)
        expected = encoder(images / 255).numpy(), patches.take(70).numpy()
    pad_single_pixels(encoder)  # as training leaves it
    embedder = Embedder(encoder, CPU, precision)
    assert embedder._openvino
    assert sys.modules["openvino_telemetry"] is None
    found = embedder.with_patches(images)
    for ours, torchs in [*zip(found, expected, strict=True), (embedder(images / 255), expected[0])]:
        assert (unit(ours) * unit(torchs)).sum(axis=1).min() > least
    with ThreadPoolExecutor(2) as threads:
        assert np.array_equal(np.concatenate(list(threads.map(embedder, images.split(27)))), found[0])


def test_a_mobilenet_with_other_layers_stays_in_torch():
    assert not Embedder(
        Encoder(timm.create_model("mobilenetv3_small_050", num_classes=0), 32), CPU, "float32"
    )._openvino
