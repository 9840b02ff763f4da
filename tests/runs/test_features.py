"""The features that a run stores beside its embeddings."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch

import curate
from curate.models.encoder import Encoder, save_encoder
from curate.models.inference import Embedder
from curate.runfolder.embeddings import features_of
from curate.runfolder.record import Inputs, Run
from curate.settings import Settings
from curate.settings.load import changed
from curate.stages.common.features import SECOND_ENCODER, feature_names
from tests.pictures import column


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({}, ("patches", "edges", SECOND_ENCODER)),
        ({"encoder.model": SECOND_ENCODER}, ("patches", "edges")),
        ({"encoder.weights": "/offline.safetensors"}, ("patches", "edges")),
        ({"encoder.pretrained": False}, ()),
        ({"embed.features": "none"}, ()),
        ({"embed.features": "edges, resnet18"}, ("edges", "resnet18")),
    ],
)
def test_which_features_a_run_has(settings, expected):
    assert feature_names(Run("/run", Inputs(), changed(Settings(), settings))) == expected


def test_a_second_encoder_is_stored_serves_ecle_and_is_carried_over(curate_run, tmp_path, caplog):
    caplog.set_level("INFO", "curate")
    torch.manual_seed(0)
    save_encoder(Encoder(timm.create_model("test_resnet", num_classes=0), 32), str(tmp_path / "small"))
    names = ["patches", "edges", f"local-dir:{tmp_path / 'small'}"]
    summary = curate_run({"embed.features": names})
    assert caplog.text.count("Device for embed") == 1
    assert features_of(pq.read_table(tmp_path / "run/embeddings/pool")).shape == (120, 64 + 384 + 128 + 320)
    assert None not in column(tmp_path / "run", "ecle")
    assert summary["encoder_passes_per_pool_image"] == 1
    later = curate_run(out=tmp_path / "later", after=tmp_path / "run")
    assert later["stages"]["embed"]["counts"]["features"] == names
    assert later["encoder_passes_per_pool_image"] == 0


def test_a_second_encoder_that_cannot_be_had_names_the_way_out(curate_run):
    with pytest.raises(curate.InputError, match=r"embed\.features.*patches,edges"):
        curate_run({"embed.features": "edgs"})


def test_a_run_of_format_1_goes_on_without_features(curate_run, tmp_path):
    curate_run({"embed.features": "none"})
    record = json.loads((path := tmp_path / "run/run.json").read_text())
    del record["given_settings"]["embed"]
    path.write_text(json.dumps(record | {"curate_format": 1}))
    curate_run()
    assert json.loads(path.read_text())["stages"]["embed"]["key"] == record["stages"]["embed"]["key"]


@pytest.mark.parametrize("model", ["test_vit", "test_resnet"])
def test_patch_means_are_those_of_a_late_layer(model):
    backbone = timm.create_model(model, num_classes=0, **({"img_size": 32} if model == "test_vit" else {})).eval()
    encoder, images = Encoder(backbone, 32), torch.rand(3, 3, 32, 32)
    index = int(0.75 * len(backbone.feature_info)) - 1
    with torch.no_grad():
        (layer,) = backbone.forward_intermediates(
            encoder.normalise(images), [index], norm=True, intermediates_only=True
        )
    patches = Embedder(encoder, torch.device("cpu"), "float32").with_patches(images)[1]
    np.testing.assert_allclose(patches, layer.mean(dim=(2, 3)), atol=1e-4)


def test_embeddings_one_wide_run_to_the_report(tmp_path):
    for name in ("seed", "pool"):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(len(name)).normal(size=(40, 1)))
    settings = {"filter.duplicates": False, "select.stop_early": False}
    summary = curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 5, tmp_path / "run", settings=settings)
    assert "report.html" in summary["results"]
