"""The methods as users reach them: by name or recipe, to retrain and to score."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from curate.errors import InputError
from curate.settings import Retrain, Settings
from curate.training import catalogue, methods
from curate.training.regimes import train
from tests.methods.helpers import LABEL_FREE, data_for
from tests.pictures import column
from tests.training.helpers import CPU, RESNET

ROOT = Path(__file__).parents[2]
SCRATCH = {"encoder.model": "test_resnet", "encoder.weights": None, "encoder.pretrained": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One folder for many tests, so that the images are embedded once."""
    return tmp_path_factory.mktemp("methods") / "run"


@pytest.mark.parametrize("name", LABEL_FREE)
def test_every_label_free_method_scores_a_pool(name, curate_run, run, tmp_path):
    settings = {"scorer.method": name, "scorer.epochs": 1, "score.views": 2, "select.strategy": "mak"}
    out = tmp_path / "run" if name == "loco" else run
    curate_run(settings | (SCRATCH if name == "loco" else {}), out=out)
    ecle = column(out, "ecle")
    assert len(ecle) == 12 and np.isfinite(ecle).all() and len(set(ecle)) > 1


@pytest.mark.parametrize("name", ["contrastive-clustering", "spcl"])
def test_clusters_are_written_to_a_table(name, curate_run, run, cli):
    curate_run({"scorer.method": "moco", "scorer.epochs": 1}, out=run, until="export")
    assert cli("retrain", run, "--method", name).returncode == 0
    clusters, sets = (column(run, each, "clusters.parquet") for each in ("cluster", "set"))
    assert sets == ["seed"] * 28 + ["pool"] * 12 and min(clusters) >= -1 and 0 <= max(clusters) < 10


@pytest.mark.parametrize(("name", "images"), [("simclr-v2-finetune", 20), ("simclr-v2-distil", 40), ("triplet", 40)])
def test_seed_labels_reach_the_method(name, images, curate_run, task, run, tmp_path, monkeypatch):
    table, seen, kind = tmp_path / "labels.csv", set(), catalogue.load_method(Retrain(method=name))[0]
    files = sorted(path.name for path in (task / "seed").iterdir())[8:]
    table.write_text("\n".join(["file,label", *(f"{file},{file[0]}" for file in files)]))
    monkeypatch.setattr(kind, "after_step", lambda self, context, batch: seen.update(batch.labels.tolist()))
    curate_run({"retrain.method": name}, out=run, until="retrain", seed_labels=table)
    assert json.loads((run / "training.json").read_text())["images"] == images and seen >= {0, 1, 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"retrain.method": "ibot", **SCRATCH}, "ibot needs a vision transformer"),
        ({"retrain.method": "loco"}, "loco needs a ResNet"),
        ({"retrain.method": "infomin", **SCRATCH, "encoder.model": "test_convnext"}, "a ResNet or a vision"),
        ({"retrain.method": "supcon"}, "supcon needs labels"),
        ({"scorer.method": "supcon"}, "cannot score a pool"),
        ({"retrain.method": "triplet", "retrain.options": {"mining": "soft"}}, "'easy', 'semi-hard', 'hard' or 'all'"),
    ],
)
def test_a_mismatch_is_refused_before_any_work(settings, message, curate_run, tmp_path):
    with pytest.raises(InputError, match=message):
        curate_run(settings, until="retrain")
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize("name", catalogue.METHODS)
def test_every_method_is_listed_and_has_a_recipe(name, cli):
    assert re.search(f"^{name} ", cli("methods").stdout, re.MULTILINE)
    assert f"`{name}`" in (ROOT / "docs/methods.md").read_text()
    settings = Settings.model_validate(tomllib.loads((ROOT / f"pipelines/{name}.toml").read_text()))
    assert settings.retrain.method == name
    for table in (settings.retrain, settings.scorer):
        catalogue.check_method(table, settings.encoder, has_labels=True)


def test_the_manuals_new_method_trains_and_scores(tmp_path, monkeypatch):
    module, line = re.findall(r"```python\n(.*?)```", (ROOT / "docs/methods.md").read_text(), re.DOTALL)
    (tmp_path / "uniform.py").write_text(module)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setattr(catalogue, "METHODS", eval(f"{{{line}}}", vars(catalogue)))
    trained = train(Retrain(method="uniform", epochs=2), RESNET, data_for("simclr", 8), CPU)
    a, b = map(trained.method.encode, torch.rand(2, 5, 3, 16, 16))
    assert np.isfinite(trained.history["loss"]).all() and trained.method.score_pair(a, b).shape == (5,)
