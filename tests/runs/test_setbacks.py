"""A command that is refused, stopped or left with nothing to pick leaves a run that tells the truth."""

import json
import shutil

import pytest

from curate import storage
from tests.pictures import column, pictures, write_folder, write_tar

NO_ECLE = {"score.ecle": False}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def test_a_later_stage_tries_unreadable_inputs_again(cli, curate_run, task, run, tmp_path):
    pool = shutil.copytree(task / "pool", tmp_path / "pool")
    (pool / "3.tar").symlink_to(tmp_path / "unmounted.tar")
    curate_run(pool=pool, until="embed")
    assert cli("score", run).returncode == 1
    write_tar(tmp_path / "unmounted.tar", pictures([7], start=700))
    done = cli("score", run, "--json")
    assert (done.returncode, json.loads(done.stdout)["stages"]["embed"]["counts"]["pool"]) == (0, 127)


def test_a_refused_condition_does_not_change_why_images_were_passed_over(cli, curate_run, run):
    curate_run(NO_ECLE | {"select.where": "width >= 1"})
    image = min(set(column(run, "id", "scores")) - set(column(run, "id")))
    before = cli("explain", run, image).stdout
    assert "Not picked" in before
    assert cli("select", run, "--where", "widht >= 1").returncode == 2
    assert cli("explain", run, image).stdout == before


def test_a_refused_comparison_leaves_the_run_complete(cli, curate_run, run, tmp_path):
    curate_run(NO_ECLE)
    for name, start in (("train", 800), ("test", 900)):
        write_folder(tmp_path / name, {f"{file[0]}/{file}": data for file, data in pictures([3, 3], start).items()})
    sets = ["--eval-train", tmp_path / "train", "--eval-test", tmp_path / "test"]
    refused = cli("compare", run, *sets, "--picks", tmp_path / "missing.txt")
    assert (refused.returncode, "missing.txt" in refused.stderr) == (2, True)
    assert json.loads(cli("status", run, "--json").stdout)["complete"]


def test_unfinished_embedding_names_a_way_out_that_works(cli, curate_run, run):
    curate_run(until="embed")
    record = json.loads((run / "run.json").read_text())
    record["stages"]["embed"]["state"] = "started"
    (run / "run.json").write_text(json.dumps(record))
    assert "the command that started it" in cli("explain", run, "0_100.png").stderr


def test_loose_picks_follow_the_run(cli, curate_run, run, monkeypatch):
    write = storage.write_bytes

    def as_if_killed(location, data):
        if len(list(run.rglob("picks/*.png"))) == 8:
            raise KeyboardInterrupt
        write(location, data)

    loose = NO_ECLE | {"export.format": "folder"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write_bytes", as_if_killed)
        curate_run(loose, until="export")
    curate_run(loose, until="export", budget=3)
    assert len(list(run.glob("picks/*.png"))) == 3

    shutil.rmtree(run / "picks")
    assert cli("export", run).returncode == 0
    assert len(list(run.glob("picks/*.png"))) == 3

    assert "picks" not in json.loads(cli("export", run, "--format", "webdataset", "--json").stdout)["results"]


def test_new_weights_in_the_same_file_train_the_seed_model_again(curate_run, tiny_settings, run, tmp_path):
    import safetensors.torch

    file = shutil.copy(tiny_settings["encoder.weights"], tmp_path)
    settings = {"encoder.weights": str(file), "scorer.method": "simclr", "scorer.epochs": 1}
    curate_run(settings, budget=2)
    before = (run / "work/scorer/current.json").read_text()
    safetensors.torch.save_file({name: 2 * value for name, value in safetensors.torch.load_file(file).items()}, file)
    curate_run(settings, budget=2)
    assert (run / "work/scorer/current.json").read_text() != before


@pytest.mark.parametrize("strategy", ["fill", "mak", "colt", "k-center", "nearest", "random"])
def test_a_pool_of_nothing_but_seed_copies_gives_no_picks(strategy, cli, curate_run, run, tmp_path):
    pool = write_folder(tmp_path / "copies", {f"again-{name}": data for name, data in pictures([3, 1]).items()})
    last = "retrain" if strategy == "fill" else "export"
    summary = curate_run({"export.format": "folder"}, pool=pool, strategy=strategy, until=last)
    assert summary["complete"]
    assert summary["stages"]["export"]["counts"] == {"images": 0, "shards": 0}
    assert "Picked 0 of a budget of 12" in summary["stages"]["select"]["notes"][0]
    assert "A copy of a seed image" in cli("explain", run, "again-0_0.png").stdout


def test_no_picks_under_a_condition_or_after_vetoes_stop_no_later_round(cli, curate_run, run, tmp_path):
    pool = write_folder(tmp_path / "few", pictures([3], start=900))
    curate_run(NO_ECLE | {"select.where": "width > 999"}, pool=pool, until="export")
    assert column(run, "id") == []
    curate_run(NO_ECLE, pool=pool, after=run, out=(second := tmp_path / "second"))
    (tmp_path / "no.txt").write_text("\n".join(column(second, "id")))
    assert cli("select", second, "--reject", tmp_path / "no.txt").returncode == 0
    assert column(second, "id") == []
    assert curate_run(NO_ECLE, pool=pool, after=second, out=tmp_path / "third", until="export")["complete"]
