"""Excluded and test images stay out of training and export, wherever they lie and whenever they are named."""

import json
import shutil
import tarfile

import pytest
from PIL import ImageOps

from curate.errors import InputError
from curate.runfolder import paths
from curate.runfolder.record import Run
from curate.stages import export, retrain
from curate.stages.common import seed_model
from curate.training import regimes
from tests.pictures import column, encoded, picture, pictures, write_folder

QUICK = {"score.ecle": False}
SEED_IMAGES, BUDGET = 28, 12


@pytest.fixture
def trained_on(monkeypatch):
    """How many images each training got."""
    sizes, train = [], regimes.train

    def counted(settings, encoder, data, *arguments, **keywords):
        sizes.append(len(data))
        return train(settings, encoder, data, *arguments, **keywords)

    monkeypatch.setattr(regimes, "train", counted)
    return sizes


@pytest.fixture
def sets(tmp_path):
    """Labelled sets. Of the 15 test images, three are in the seed set: as it is, compressed and mirrored."""
    test = pictures([4] * 3, 2000) | {
        "0_0.png": encoded(picture(0, 0)),
        "0_1.jpg": encoded(picture(0, 1), "JPEG", quality=85),
        "1_0.png": encoded(ImageOps.mirror(picture(1, 0))),
    }
    for name, files in (("train", pictures([4] * 3, 1000)), ("test", test)):
        write_folder(tmp_path / name, {f"kind{file[0]}/{file}": data for file, data in files.items()})
    return {"eval_train": tmp_path / "train", "eval_test": tmp_path / "test"}


def flags(sets):
    return ["--eval-train", sets["eval_train"], "--eval-test", sets["eval_test"]]


def exported(run):
    members = set()
    for shard in (run / "shards").glob("*.tar"):
        with tarfile.open(shard) as tar:
            records = (json.load(tar.extractfile(file)) for file in tar if file.name.endswith(".json"))
            members |= {record["curate"]["member"] for record in records}
    return members


def copy_a_pick(run, folder):
    """Put a mirror image of the first pick that is of a test class into `folder`. Returns the pick's name."""
    name = next(name for name in column(run, "member") if name[0] in "012")
    kind, number = map(int, name.removesuffix(".png").split("_"))
    write_folder(folder / f"kind{kind}", {"late.png": encoded(ImageOps.mirror(picture(kind, number)))})
    return name


def state(run, stage):
    return Run.read(str(run)).stages[stage]


def test_test_images_in_the_seed_set_are_neither_exported_nor_trained_on(curate_run, sets, trained_on, task, tmp_path):
    table = tmp_path / "seed.csv"
    table.write_text("path,label\n" + "".join(f"{name},kind{name[0]}\n" for name in pictures([20, 6, 2])))
    settings = QUICK | {"export.with_seed": True, "retrain.method": "supcon"}
    curate_run(settings, until="evaluate", seed_labels=table, **sets)
    run = tmp_path / "run"
    assert set(pictures([20, 6, 2])) - exported(run) == {"0_0.png", "0_1.png", "1_0.png"}
    assert trained_on == [SEED_IMAGES - 3 + BUDGET]
    assert state(run, "retrain").notes[0].startswith("3 seed images")
    assert state(run, "evaluate").counts["test"] == 15


def test_a_test_set_that_is_named_late(curate_run, cli, sets, trained_on, tmp_path):
    curate_run(QUICK, until="retrain")
    run = tmp_path / "run"
    picks = column(run, "id")
    leaked = copy_a_pick(run, sets["eval_test"])
    assert cli("evaluate", run, *flags(sets)).returncode == 0
    assert state(run, "evaluate").counts["test"] == 12  # the model has seen the other four
    assert cli("retrain", run).returncode == cli("evaluate", run).returncode == 0
    assert trained_on == [SEED_IMAGES + BUDGET, SEED_IMAGES + BUDGET - 4]
    assert state(run, "evaluate").counts["test"] == 16
    assert leaked not in exported(run) and column(run, "id") == picks


def test_compare_trains_on_no_test_image(curate_run, cli, sets, trained_on, tmp_path):
    curate_run(QUICK)
    run = tmp_path / "run"
    copy_a_pick(run, sets["eval_test"])
    done = cli("compare", run, *flags(sets), "--set", "compare.repeats=2", "--set", 'compare.strategies=["fill"]')
    assert done.returncode == 0, done.stderr
    assert trained_on[0] == SEED_IMAGES - 3
    assert json.loads((run / "comparison.json").read_text())["picks"]["fill"][0] == BUDGET - 1


@pytest.mark.parametrize("recorded", [True, False])
def test_stage_commands_see_what_was_added_to_an_excluded_set(curate_run, cli, sets, tmp_path, recorded):
    (sets["eval_test"] / "README.md").write_bytes(b"broken")
    curate_run(QUICK, exclude=sets["eval_test"])
    run = tmp_path / "run"
    before = state(run, "embed")
    for changed in (False, True):
        if not recorded:
            (run / paths.EXCLUDED_UNITS).unlink()
        leaked = changed and copy_a_pick(run, sets["eval_test"])
        assert cli("select", run).returncode == 0
        assert (state(run, "embed") != before) == changed
    assert leaked not in column(run, "member")


def test_an_excluded_set_that_is_gone_stays_excluded(curate_run, cli, sets, tmp_path):
    curate_run(QUICK, exclude=sets["eval_test"])
    shutil.rmtree(sets["eval_test"])
    assert cli("export", tmp_path / "run", "--with-seed").returncode == 0
    assert len(exported(tmp_path / "run")) == SEED_IMAGES - 3 + BUDGET


def test_the_seed_trained_model_is_kept_from_excluded_images(curate_run, sets, trained_on, tmp_path):
    settings = {"encoder.pretrained": False, "encoder.weights": None, "scorer.epochs": 1, "scorer.method": "simclr"}
    curate_run(settings, until="embed")
    for _ in range(2):
        curate_run(settings, until="embed", exclude=sets["eval_test"])
    seed_model.train_seed_model(Run.read(str(tmp_path / "run")))
    assert trained_on == [SEED_IMAGES, SEED_IMAGES - 3]


def test_a_run_of_a_release_that_held_nothing_out_stays_current(curate_run, cli, sets, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        for stage in (export, retrain):
            patch.setattr(stage, "key_without", lambda run, name, key, **_: key)
            patch.setattr(stage, "leave_out", lambda *_, **__: set())
        patch.setattr(retrain, "record_left_out", lambda *_: None)
        curate_run(QUICK | {"export.with_seed": True}, until="retrain", **sets)
    run = tmp_path / "run"
    before = Run.read(str(run)).stages
    assert cli("retrain", run).returncode == 0
    assert Run.read(str(run)).stages == before
    assert cli("evaluate", run).returncode == 0
    assert state(run, "evaluate").counts["test"] == 12


def test_a_seed_set_that_is_all_excluded_is_not_trained_on(curate_run, task):
    with pytest.raises(InputError, match="Every seed image"):
        curate_run(QUICK, until="retrain", exclude=task / "seed")
