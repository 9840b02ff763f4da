"""Checkpoints load whole or not at all, and a run never mixes two sets of weights."""

import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from curate.errors import InputError
from curate.models.checkpoint import state_hash
from curate.models.encoder import Encoder, build_encoder, save_encoder
from curate.models.inference import Embedder
from curate.runfolder.record import Run
from curate.settings import EncoderSettings
from curate.stages.common import encoder as common
from curate.workers import Workers


def state(model="test_resnet", seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model(model, **options).state_dict()


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.fixture
def build(tmp_path):
    def build(weights, model="test_resnet"):
        save_file(weights, tmp_path / "w.safetensors")
        return build_encoder(EncoderSettings(model=model, weights=str(tmp_path / "w.safetensors"), image_size=32))

    return build


@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
@pytest.mark.parametrize(
    ("used", "other"),
    [
        ("module.", None),
        ("backbone.", None),
        ("_orig_mod.model.visual.trunk.", None),
        ("module.encoder_q.", "module.encoder_k."),
        ("base_encoder.", "momentum_encoder."),
        ("teacher.backbone.", "student.backbone."),
    ],
)
def test_a_prefixed_checkpoint_loads_like_a_plain_one(build, model, used, other):
    plain = build(state(model), model)
    weights = under(used, state(model)) | {"projector.0.weight": torch.ones(2)}
    loaded = build(weights | (under(other, state(model, 1)) if other else {}), model)
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert loaded.weights_hash() == plain.weights_hash() != build(state(model, 1), model).weights_hash()
    assert "state_dict" not in loaded.backbone.pretrained_cfg


@pytest.mark.parametrize("prefix", ["", "encoder."])
def test_a_checkpoint_that_does_not_fit_is_refused(build, prefix):
    whole = state()
    for weights, model, message in [
        ({key: value for key, value in whole.items() if key != "bn1.bias"}, "test_resnet", "lacks 1 .* bn1.bias"),
        ({key.replace("layer", "stage"): value for key, value in whole.items()}, "test_resnet", "lacks"),
        (state("test_vit"), "test_resnet", "lacks"),
        (state("test_vit", depth=8), "test_vit", "layers that this model lacks"),
        (state("test_vit", embed_dim=32), "test_vit", "size mismatch"),
        (under("a.", whole) | under("b.", state(seed=1)), "test_resnet", "several networks"),
        ({}, "test_resnet", "no weights"),
    ]:
        with pytest.raises(InputError, match=message):
            build(under(prefix, weights), model)


@pytest.mark.parametrize("source", ["local-dir", "hf-hub"])
def test_a_file_counts_beside_a_saved_or_hub_model(build, tmp_path, monkeypatch, source):
    folder = tmp_path / "saved"
    save_encoder(build(state(seed=1)), str(folder))
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, filename, **__: str(folder / filename))
    monkeypatch.setattr("timm.models._hub.download_from_hf", lambda _, filename, **__: str(folder / filename))
    model = f"local-dir:{folder}" if source == "local-dir" else "hf-hub:some/model"
    assert build(state(), model).weights_hash() == build(state()).weights_hash()
    partial = {key: value for key, value in state(num_classes=0).items() if key != "bn1.bias"}
    with pytest.raises(InputError, match="lacks 1"):
        build(partial, model)
    save_file(partial, folder / "model.safetensors")
    with pytest.raises(InputError, match="lacks 1"):
        build_encoder(EncoderSettings(model=model, image_size=32))


def test_the_hash_ignores_how_a_processor_rounds_resampled_positions():
    network = timm.create_model("test_vit")
    before = state_hash(network)
    network.pos_embed.data += 1e-7
    assert state_hash(network) == before
    network.norm.bias.data[0] += 1e-7
    assert state_hash(network) != before


@pytest.fixture
def unpinned(build, tmp_path):
    """Settings whose key, like that of a hub model, does not follow the weights; and a function that changes those."""
    folder = tmp_path / "saved"
    save_encoder(build(state()), str(folder))
    (folder / "model.safetensors").unlink()

    def change(seed):
        torch.save(state(seed=seed, num_classes=0), folder / "pytorch_model.bin")

    change(0)
    return {"encoder.model": f"local-dir:{folder}", "encoder.weights": None, "score.ecle": False}, change


def forget_hashes(root):
    """Makes a run's record as 0.2.0 wrote it."""
    run = Run.read(str(root))
    run.resolved = {"embed.precision": run.resolved["embed.precision"]}
    run.save()


def test_changed_weights_never_meet_the_old_embeddings(unpinned, curate_run, cli, task, tmp_path):
    settings, change = unpinned
    run = tmp_path / "run"
    curate_run(settings, pool=task / "pool/0.tar", until="export")
    change(1)
    for more in ({}, {"out": tmp_path / "next", "reuse": run}, {"out": tmp_path / "next", "after": run}):
        with pytest.raises(InputError, match="weights are not those"):
            curate_run(settings, **more)
    for command in (["retrain", run], ["select", run, "--set", "score.ecle=true"]):
        assert "weights are not those" in cli(*command).stderr
    change(0)
    assert curate_run(settings, out=tmp_path / "next", reuse=run)["complete"]


def test_a_run_without_a_hash_stays_current_and_gets_one_at_first_use(unpinned, curate_run, task, tmp_path):
    settings, change = unpinned
    first = curate_run(settings, pool=task / "pool/0.tar")
    forget_hashes(tmp_path / "run")
    assert curate_run(settings, pool=task / "pool/0.tar") == first
    curate_run(settings, pool=[task / "pool/0.tar", task / "pool/1.tar"], until="embed")
    change(1)
    with pytest.raises(InputError, match="weights are not those"):
        curate_run(settings)


def test_embeddings_of_weights_that_were_not_loaded_are_not_added_to(curate_run, task, tmp_path):
    save_file(under("encoder_q.", state()), tmp_path / "moco.safetensors")
    settings = {"encoder.model": "test_resnet", "encoder.weights": str(tmp_path / "moco.safetensors")}
    curate_run(settings, pool=task / "pool/0.tar", until="embed")
    forget_hashes(tmp_path / "run")
    with pytest.raises(InputError, match="older curate"):
        curate_run(settings, until="embed")


def test_parts_and_late_workers_are_held_to_the_same_weights(unpinned, curate_run, tmp_path):
    settings, change = unpinned
    curate_run(settings, until="embed", part="1/2")
    encoding = common.encoding_of(Run.read(str(tmp_path / "run")), Workers())
    change(1)
    with pytest.raises(InputError, match="weights are not those"):
        curate_run(settings, until="embed", part="2/2")
    forget_hashes(tmp_path / "run")  # as if both had started at once
    with pytest.raises(InputError, match="the hash of the weights"):
        curate_run(settings, until="embed", part="2/2")
    with pytest.raises(InputError, match="the rest of the run"):
        common.load_embedder(encoding)


def test_workers_with_different_weights_are_refused(unpinned, curate_run, tmp_path):
    settings, change = unpinned
    curate_run(settings, until="embed")
    forget_hashes(tmp_path / "run")
    run = Run.read(str(tmp_path / "run"))

    class TwoMachines(Workers):
        def on_each(self, function, item):
            return [change(seed) or common._load.cache_clear() or function(item) for seed in (0, 1)]

    with pytest.raises(InputError, match="the rest of the run"):
        common.loaded_on(run, TwoMachines(), common.encoding_of(run, Workers()), "embed")
    assert "weights." not in json.dumps(run.resolved)


@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
def test_an_unpooled_model_gives_the_mean_of_its_map_or_tokens(model):
    backbone = timm.create_model(model, num_classes=0, global_pool="", **{"img_size": 64} if "vit" in model else {})
    backbone.register_parameter("five_axes", torch.nn.Parameter(torch.zeros(2, 1, 3, 3, 3)))
    encoder, images = Encoder(backbone, 64), torch.rand(3, 3, 64, 64)
    with torch.no_grad():
        expected = backbone(encoder.normalise(images)).mean(dim=1 if "vit" in model else (2, 3))
    assert expected.shape == (3, encoder.width) == (3, backbone.num_features)
    features = Embedder(encoder, torch.device("cpu"), "float32")(images)
    torch.testing.assert_close(torch.from_numpy(features), expected, atol=1e-4, rtol=1e-4)
