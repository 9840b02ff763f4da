"""A run made again does what is missing or out of date, and nothing stale survives."""

import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

from curate import InputError
from curate.runfolder.session import opened
from tests.pictures import column, encoded, picture, pictures, shard_bytes, write_folder, write_tar

NO_ECLE = {"score.ecle": False}


def passes(run):
    return json.loads((run / "run.json").read_text())["encoder_passes"]["pool"]


def stamps(run):
    return {
        path: path.stat().st_mtime_ns
        for path in run.rglob("*")
        if path.is_file() and path.name != "run.json" and path.name[0] != "."
    }


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def loose(tmp_path):
    return write_folder(tmp_path / "loose", pictures([10, 10, 10], start=500))


def test_the_same_command_again_does_nothing(curate_run, run):
    curate_run(until="retrain")
    before = stamps(run)
    curate_run(until="retrain")
    assert stamps(run) == before


def test_a_new_budget_reuses_all_it_can_and_equals_a_fresh_run(curate_run, run, tmp_path):
    settings = {"export.shard_size": 4}
    curate_run(settings, until="retrain")
    spent = passes(run)
    summary = curate_run(settings, budget=5, until="select")
    assert passes(run) == spent
    assert summary["stages"]["export"]["state"] == "outdated"
    assert "shards" not in summary["results"]
    assert summary["stages"]["retrain"]["state"] == "outdated"
    assert "model" not in summary["results"]
    curate_run(settings, budget=5, until="export")
    curate_run(settings, budget=5, until="export", out=tmp_path / "fresh")
    assert list(shard_bytes(run)) == ["000000.tar", "000001.tar", "index.json"]
    assert shard_bytes(run) == shard_bytes(tmp_path / "fresh")


def test_only_new_and_changed_images_are_embedded(curate_run, run, loose, task, tmp_path):
    curate_run(NO_ECLE, pool=loose)
    write_folder(loose, {"0_new.png": encoded(picture(0, 999)), "1_500.png": encoded(picture(1, 998))})
    (loose / "2_500.png").unlink()
    curate_run(NO_ECLE, pool=loose)
    assert passes(run) == 30 + 2
    curate_run(NO_ECLE, pool=[task / "pool", loose])
    assert passes(run) == 32 + 120
    curate_run(NO_ECLE, pool=[task / "pool", loose], out=tmp_path / "fresh")
    for name in ("embeddings/pool", "selection.parquet"):
        assert pq.read_table(run / name).equals(pq.read_table(tmp_path / "fresh" / name))


def test_another_encoder_or_size_embeds_again(curate_run, run, tiny_settings, tmp_path):
    import safetensors.torch

    mine = {"encoder.weights": str(shutil.copy(tiny_settings["encoder.weights"], tmp_path))} | NO_ECLE
    curate_run(NO_ECLE)
    curate_run(mine)
    assert passes(run) == 120
    weights = safetensors.torch.load_file(mine["encoder.weights"])
    safetensors.torch.save_file({name: 2 * value for name, value in weights.items()}, mine["encoder.weights"])
    curate_run(mine)
    assert passes(run) == 240
    curate_run(mine, image_size=48)
    assert passes(run) == 360
    assert pq.read_table(run / "embeddings/pool").num_rows == 120


def test_a_run_and_its_pool_can_move(cli, curate_run, run, task, tmp_path):
    shutil.copytree(task / "pool", tmp_path / "here")
    curate_run(pool=tmp_path / "here")
    picks, spent = column(run, "id"), passes(run)
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "here")
    moved = run.rename(tmp_path / "moved")
    assert cli("select", moved).returncode == 0
    curate_run(pool=tmp_path / "there", out=moved, until="export")
    assert (column(moved, "id"), passes(moved)) == (picks, spent)
    assert all(source.startswith(str(tmp_path / "there")) for source in column(moved, "source"))


def test_an_image_that_changed_before_export_is_caught(cli, curate_run, run, loose):
    curate_run(pool=loose)
    member = column(run, "member")[0]
    (loose / member).write_bytes(encoded(picture(4, 1)))
    done = cli("export", run)
    assert done.returncode == 1
    assert member in done.stderr
    assert not list(run.glob("shards/*"))


def test_an_unreadable_file_makes_the_run_incomplete_until_it_is_read(cli, task, tiny_flags, run, tmp_path):
    pool = shutil.copytree(task / "pool", tmp_path / "pool")
    (pool / "3.tar").symlink_to(tmp_path / "unmounted.tar")
    command = ["run", "--seed-set", task / "seed", "--pool", pool, "--budget", 5, "--until", "select", "--out", run]
    first = cli(*command, *tiny_flags, "--json")
    assert (first.returncode, json.loads(first.stdout)["complete"]) == (1, False)
    assert len(column(run, "id")) == 5
    write_tar(tmp_path / "unmounted.tar", pictures([7], start=700))
    assert cli(*command, *tiny_flags).returncode == 0
    assert pq.read_table(run / "embeddings/pool").num_rows == 127
    assert column(run, "member", "skipped.parquet") == []


def test_a_run_inside_its_pool_never_reads_its_own_output(curate_run, loose):
    seed = write_folder(loose / "mine", pictures([5, 2]))
    for _ in range(2):
        summary = curate_run(
            {"export.format": "folder"},
            seed_set=seed,
            pool=[loose, loose],
            out=loose / "run",
            until="export",
            budget=99,
        )
        assert summary["stages"]["embed"]["counts"]["pool"] == 30
    assert not any("mine" in member for member in column(loose / "run", "member"))


def test_ten_images_present_twice_and_a_seed_of_one(curate_run, run, tmp_path):
    files = pictures([10], start=300)
    pool = write_folder(tmp_path / "twice", {f"{side}/{name}": data for side in "ab" for name, data in files.items()})
    curate_run(seed_set=write_folder(tmp_path / "one", pictures([1])), pool=pool, budget=20, until="retrain")
    assert sorted(member[2:] for member in column(run, "member")) == sorted(files)


def test_a_broken_file_does_not_shift_which_pair_is_named(curate_run, run, loose):
    write_folder(loose, {"0000.png": b"\x89PNG\r\n\x1a\n", "z.png": (loose / "1_505.png").read_bytes()})
    curate_run(pool=loose)
    (row,) = pq.read_table(run / "filtered.parquet").to_pylist()
    assert {row["member"], row["copy_of_member"]} == {"1_505.png", "z.png"}


def test_an_excluded_set_only_removes_its_copies(curate_run, run, loose, tmp_path):
    curate_run(pool=loose)
    before = pq.read_table(run / "selection.parquet")
    test = write_folder(tmp_path / "test", pictures([6, 6, 6], start=800))
    curate_run(pool=loose, exclude=test, out=tmp_path / "other")
    assert pq.read_table(tmp_path / "other/selection.parquet").equals(before)
    best = before["member"][0].as_py()
    shutil.copy(loose / best, test / "leak.png")
    curate_run(pool=loose, eval_test=test)
    assert best not in column(run, "member")


def test_deleted_results_are_made_again(curate_run, run):
    curate_run(until="export")
    before = shard_bytes(run)
    for pattern in ("embeddings/pool/*", "scores/*", "filtered.parquet", "selection.parquet", "shards/*.tar"):
        (lost := next(run.glob(pattern))).unlink()
        curate_run(until="export")
        assert lost.exists()
        assert shard_bytes(run) == before


def test_labels_typed_into_a_folder_export_are_not_lost(cli, curate_run, run):
    curate_run()
    assert cli("export", run, "--format", "folder").returncode == 0
    assert len(list(run.glob("picks/*.png"))) == 12
    (run / "picks/picks.csv").write_text("file,label\n0.png,heron\n")
    (run / "picks/notes.txt").write_text("mine")
    assert cli("export", run, "--set", "select.budget=3").returncode == 0
    assert len(list(run.glob("picks/*.png"))) == 3
    assert "heron" in next(run.glob("picks/edited-*.csv")).read_text()
    assert (run / "picks/notes.txt").exists()


def test_a_second_command_is_refused_but_status_is_not(cli, curate_run, run):
    curate_run()
    with opened(str(run)):
        refused = cli("select", run, "--budget", 3)
        assert refused.returncode == 2
        assert "Another curate command" in refused.stderr
        assert cli("status", run).returncode == 0
    assert cli("select", run, "--budget", 3).returncode == 0


def test_a_newer_format_is_refused(curate_run, run):
    curate_run(until="embed")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"curate_format": 99}))
    with pytest.raises(InputError, match="Upgrade curate"):
        curate_run()


def test_inputs_are_never_written_to(curate_run, task):
    before = {path: os.stat(path).st_ctime_ns for path in [task, *task.rglob("*")]}
    curate_run(until="retrain")
    assert {path: os.stat(path).st_ctime_ns for path in [task, *task.rglob("*")]} == before


def test_weights_edited_in_place_never_meet_the_old_embeddings(cli, curate_run, tiny_settings, run, tmp_path):
    weights = shutil.copy(tiny_settings["encoder.weights"], tmp_path / "mine.safetensors")
    curate_run({"encoder.weights": str(weights)})
    save_file({name: 0.5 * values for name, values in load_file(weights).items()}, weights)
    refused = cli("select", run, "--budget", 20)
    assert refused.returncode == 2
    assert "weights are not those" in refused.stderr
    assert curate_run({"encoder.weights": str(weights)}, budget=20)["stages"]["select"]["counts"]["picks"] == 20


def test_a_run_does_not_retrain_over_the_model_it_starts_from(curate_run, run, tmp_path):
    curate_run(NO_ECLE, until="retrain")
    before, again = stamps(run), NO_ECLE | {"encoder.model": f"local-dir:{run}/model", "encoder.weights": None}
    with pytest.raises(InputError, match="Give a new --out"):
        curate_run(again, until="retrain")
    assert stamps(run) == before
    assert curate_run(again, until="retrain", out=tmp_path / "next")["stages"]["retrain"]["state"] == "done"
