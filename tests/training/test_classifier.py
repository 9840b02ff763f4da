"""The classifier as users reach it: retrain, predict, evaluate and export."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import curate
from curate.errors import InputError
from curate.models.classifier import load_saved, save_classifier, with_head, without_head
from curate.models.encoder import build_encoder, save_encoder
from curate.runfolder.record import Run
from curate.settings import EncoderSettings
from curate.stages.classifier.examples import Examples
from curate.workers import Workers
from tests.pictures import column, encoded, picture, pictures, write_folder, write_tar
from tests.training.test_distributed import in_two_processes

NAMES = ["=sum", "007", "7", "not mine", "not mine"]
"""By kind of picture."""
OUTPUTS = ["007", "7", "=sum", "not mine"]
CLASSIFIER = ["--method", "classifier"]


def in_class_folders(folder, counts, start=0):
    return write_folder(
        folder, {f"{NAMES[int(name[0])]}/{name}": data for name, data in pictures(counts, start).items()}
    )


def answer_all(run, names=NAMES):
    answers = {
        image: names[int(member[0])] for image, member in zip(column(run, "id"), column(run, "member"), strict=True)
    }
    curate.RunFolder(run).label(answers)
    return answers


def taught(run):
    """The label of each image that the classifier is to learn from, by its name."""
    lessons = Examples(Run.read(str(run)), Workers()).curriculum()
    names = [*lessons.classes, "not mine"]
    best = lessons.targets.argmax(axis=1)
    return {Path(ref.member).name: names[label] for (ref, _), label in zip(lessons.crops, best, strict=True)}


def rows_of(table):
    with open(table, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    in_class_folders(root / "seed", [20, 6, 3])
    in_class_folders(root / "test", [6] * 4, 2000)
    return root


@pytest.fixture(scope="module")
def trained(sets, task, tiny_settings):
    """A run with answers and a classifier, which tests copy before they change it."""
    settings = tiny_settings | {"retrain.method": "classifier", "retrain.epochs": 3, "retrain.precision": "float32"}
    given = {"seed_labels": sets / "seed", "settings": settings}
    curate.run(sets / "seed", task / "pool", 12, sets / "run", until="select", **given)
    answer_all(sets / "run")
    from curate_cli.main import app

    app(["retrain", str(sets / "run")], standalone_mode=False)
    return sets / "run"


@pytest.fixture
def run(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "copy"))


def test_it_needs_no_export_and_timm_gives_the_answers_of_predict(trained, sets):
    assert not (trained / "shards").exists()
    record = json.loads((trained / "training.json").read_text())
    assert (record["classes"], record["labelled"]) == (3, 29 + 12) and record["images"] > 60
    model = timm.create_model(f"local-dir:{trained}/model", pretrained=True).eval()
    assert model.pretrained_cfg["label_names"] == OUTPUTS
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    rows = curate.RunFolder(trained).predict(sets / "test").to_pylist()
    chances = model(torch.stack([transform(Image.open(row["path"])) for row in rows])).softmax(dim=1).detach()
    assert [row["label"] for row in rows] == [OUTPUTS[best] for best in chances.argmax(dim=1)]
    np.testing.assert_allclose([row["confidence"] for row in rows], chances.amax(dim=1), atol=0.01)
    right = [row["label"] == Path(row["path"]).parent.name for row in rows]
    assert len(right) == 24 and np.mean(right) >= 0.8


def test_predict_accounts_for_every_image_and_keeps_cells_as_text(run, cli, tmp_path):
    folder = write_folder(tmp_path / "new", pictures([1, 1, 1], 3000) | {"broken.jpg": b"\xff\xd8\xff no image"})
    tar = write_tar(tmp_path / "more.tar", pictures([2], 4000))
    done = cli("predict", run, "--images", folder, "--images", tar, "--out", tmp_path / "out.csv")
    assert (
        done.returncode == 0 and "broken.jpg" in done.stderr and "5 images classified and 1 unreadable" in done.stdout
    )
    rows = rows_of(tmp_path / "out.csv")
    assert list(rows[0]) == ["path", "label", "confidence"]
    assert {Path(row["path"]).name: row["label"] for row in rows} == {
        **dict.fromkeys(["0_3000.png", "0_4000.png", "0_4001.png"], "'=sum"),
        **{"1_3000.png": "'007", "2_3000.png": "7", "broken.jpg": ""},
    }


def test_predict_replaces_only_its_own_unchanged_table(run, sets, cli, tmp_path):
    out = tmp_path / "out.csv"
    for _ in range(2):
        assert cli("predict", run, "--images", sets / "test", "--out", out).returncode == 0
    (tmp_path / "link.csv").symlink_to(out)
    before = out.read_bytes()
    assert "is an input" in cli("predict", run, "--images", tmp_path / "link.csv", "--out", out).stderr
    out.write_bytes(before + b"mine\n")
    for place in (out, run / "run.json", run / "picks/picks.csv"):
        assert cli("predict", run, "--images", sets / "test", "--out", place).returncode == 2
    assert out.read_bytes() == before + b"mine\n"


def test_a_run_without_a_classifier_says_how_to_get_one(curate_run, task, cli, tmp_path):
    curate_run()
    done = cli("predict", tmp_path / "run", "--images", task / "seed", "--out", tmp_path / "out.csv")
    assert done.returncode == 2 and "--method classifier" in done.stderr and not (tmp_path / "out.csv").exists()
    done = cli("retrain", tmp_path / "run", *CLASSIFIER)
    assert done.returncode == 2 and "curate label" in done.stderr


def test_evaluate_gives_the_accuracy_of_its_answers(run, sets, cli):
    assert cli("export", run, "--format", "folder").returncode == 0  # which leaves the classifier current
    done = cli("evaluate", run, "--eval-test", sets / "test")
    assert done.returncode == 0 and "Classifier" in done.stdout
    record = json.loads((run / "evaluation.json").read_text())
    rows = curate.RunFolder(run).predict(sets / "test").to_pylist()
    right = {name: [row["label"] == name for row in rows if Path(row["path"]).parent.name == name] for name in OUTPUTS}
    assert record["classifier"]["strangers_turned_down"] == pytest.approx(
        100 * np.mean(right.pop("not mine")), abs=0.01
    )
    assert record["measures"]["classifier"]["retrained"]["all"] == pytest.approx(
        100 * np.mean([*right.values()]), abs=0.01
    )
    assert cli("evaluate", run, "--eval-train", sets / "seed").returncode == 0
    assert "retrained" in json.loads((run / "evaluation.json").read_text())["measures"]["linear"]
    assert "learns from answers" in cli("compare", run).stderr


def test_test_images_are_never_learnt_and_ones_that_were_are_not_measured(run, cli, tmp_path):
    before = taught(run)
    picks = column(run, "member")
    pool = [name for name in before if name not in picks and int(name[2:-4]) >= 100 and name[0] in "012"]
    leaked = ["0_0.png", next(name for name in picks if name[0] in "012"), pool[0]]
    copies = {
        f"{NAMES[int(n[0])]}/copy{n}.jpg": encoded(picture(int(n[0]), int(n[2:-4])), "JPEG", quality=95) for n in leaked
    }
    test = write_folder(in_class_folders(tmp_path / "test", [3] * 3, 2000), copies)
    assert "3 test images were left out" in cli("evaluate", run, "--eval-test", test).stderr
    assert not taught(run).keys() & set(leaked)
    assert "2 labelled images are excluded or test images" in cli("retrain", run).stderr
    assert cli("evaluate", run).returncode == 0
    assert json.loads((run / "evaluation.json").read_text())["test"] == 12


def test_answers_of_all_rounds_make_the_classes_without_seed_labels(curate_run, cli, tmp_path):
    first, second = tmp_path / "run", tmp_path / "second"
    curate_run({"select.strategy": "random", "retrain.method": "classifier"})
    answer_all(first)
    assert cli("run", "--after", first, "--budget", 12, "--out", second).returncode == 0
    answer_all(second, [*NAMES[:3], "new", "not mine"])
    given = {name: NAMES[int(name[0])] for name in column(first, "member")}
    given |= {name: [*NAMES[:3], "new", "not mine"][int(name[0])] for name in column(second, "member")}
    assert len(given) == 24 and given.items() <= taught(second).items()
    assert cli("retrain", second, *CLASSIFIER, "--set", "retrain.options={pseudo_labels=false}").returncode == 0
    assert taught(second) == given
    assert load_saved(str(second / "model")).names == [*sorted(set(given.values()) - {"not mine"}), "not mine"]


def test_a_changed_answer_is_noticed_and_retrains(run, sets, cli, tmp_path):
    weights = (run / "model/model.safetensors").stat().st_mtime_ns
    assert cli("retrain", run).returncode == 0 and (run / "model/model.safetensors").stat().st_mtime_ns == weights
    assert "Answers have changed" not in cli("status", run).stdout
    curate.RunFolder(run).label({column(run, "id")[0]: "zebra"})
    assert "Answers have changed" in cli("status", run).stdout and curate.RunFolder(run)["classifier_out_of_date"]
    assert "Answers have changed" in cli("predict", run, "--images", sets / "test", "--out", tmp_path / "a.csv").stderr
    assert cli("retrain", run).returncode == 0 and "zebra" in load_saved(str(run / "model")).names
    assert not curate.RunFolder(run)["classifier_out_of_date"]


def test_vetoed_images_and_those_that_fail_a_condition_get_no_pseudo_label(run, cli, tmp_path):
    first, second = [name for name in taught(run) if name not in column(run, "member") and int(name[2:-4]) >= 100][:2]
    (tmp_path / "vetoes.txt").write_text(first)
    (tmp_path / "terms.csv").write_text(
        "file,licence\n" + "".join(f"{name},{name != second}\n" for name in taught(run))
    )
    where = ["--metadata", tmp_path / "terms.csv", "--where", "licence == True"]
    done = cli("select", run, "--reject", tmp_path / "vetoes.txt", *where)
    assert done.returncode == 0, done.stderr
    assert len(taught(run)) > 50 and not taught(run).keys() & {first, second}


def test_without_strangers_it_still_turns_down_noise_and_keeps_its_own(curate_run, sets, tmp_path):
    settings = {"retrain.method": "classifier", "retrain.options": {"pseudo_labels": False}}
    curate_run(settings, seed_set=sets / "seed", seed_labels=sets / "seed", until="retrain")
    noise = Image.fromarray(np.random.default_rng(5).integers(0, 256, (20, 20, 3), np.uint8))
    folder = write_folder(tmp_path / "new", pictures([1], 3000) | {"noise.png": encoded(noise)})
    assert curate.RunFolder(tmp_path / "run").predict(folder)["label"].to_pylist() == ["=sum", "not mine"]


def test_a_student_trains_alike_in_two_processes_and_runs_in_onnxruntime(run, sets, cli, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    save_encoder(
        build_encoder(EncoderSettings(model="test_resnet", pretrained=False, image_size=32)), str(tmp_path / "s")
    )
    flags = [*CLASSIFIER, "--student", f"local-dir:{tmp_path}/s", "--set", "retrain.epochs=1"]
    two = shutil.copytree(run, tmp_path / "two")
    assert cli("retrain", run, *flags).returncode == 0
    in_two_processes("-m", "curate_cli", "retrain", str(two), *flags)
    one, other = (json.loads((folder / "training.json").read_text())["log"]["loss"] for folder in (run, two))
    assert one == pytest.approx(other, abs=1e-2)

    done = cli("export", run, "--format", "onnx")
    assert done.returncode == 0 and "32 x 32" in done.stdout, done.stderr
    file = run / "model/model.onnx"
    assert str(Path(timm.__file__).parent).encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file.read_bytes())
    assert json.loads(session.get_modelmeta().custom_metadata_map["label_names"]) == OUTPUTS
    rows = curate.RunFolder(run).predict(sets / "test").to_pylist()
    images = np.stack([Image.open(row["path"]).resize((32, 32), Image.Resampling.BICUBIC) for row in rows])
    chances = session.run(["probabilities"], {"images": images.transpose(0, 3, 1, 2).astype(np.float32) / 255})[0]
    np.testing.assert_allclose(chances.max(axis=1), [row["confidence"] for row in rows], atol=1e-3)
    assert cli("retrain", run, "--set", "retrain.epochs=2").returncode == 0 and not file.exists()


def test_the_estimate_counts_the_pseudo_labelled_images(sets, task, tiny_flags, cli, monkeypatch):
    monkeypatch.setattr("curate.estimate.training_cost.MOST_STEPS", 1)
    inputs = ["--seed-set", sets / "seed", "--seed-labels", sets / "seed", "--pool", task / "pool", "--budget", 2]
    done = cli("estimate", *inputs, "--recipe", "classifier", *tiny_flags, "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["steps"] >= 3  # the seed set and the picks make one


@pytest.mark.parametrize("model", ["test_vit", "test_convnext", "test_efficientnet", "mobilenetv3_small_050"])
def test_a_saved_head_gives_the_trained_logits(model, tmp_path):
    torch.manual_seed(0)
    encoder = build_encoder(EncoderSettings(model=model, pretrained=False, image_size=32))
    weight, bias, images = torch.randn(3, encoder.width), torch.randn(3), torch.rand(2, 3, 32, 32)
    save_classifier(with_head(encoder, weight, bias), ["a", "b", "c"], str(tmp_path), 1.0)
    saved = load_saved(str(tmp_path))
    torch.testing.assert_close(saved.network(images), encoder(images) @ weight.T + bias, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(without_head(saved.network)(images), encoder(images))
    again = build_encoder(EncoderSettings(model=f"local-dir:{tmp_path}", image_size=32))
    torch.testing.assert_close(again(images), encoder(images))


def test_stored_embeddings_cannot_be_classified(trained, tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((3, 8), np.float32))
    with pytest.raises(InputError, match="needs images"):
        curate.RunFolder(trained).predict(tmp_path / "rows.npy")
