"""The main job, as the command line does it."""

import json
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch
import webdataset

from tests.pictures import column, encoded, picture, pictures, write_folder


def read_shards(run):
    return list(webdataset.WebDataset([str(p) for p in sorted(run.glob("shards/*.tar"))], shardshuffle=False))


def test_one_command_leaves_shards_and_a_model(cli, task, tiny_flags, tmp_path):
    run = tmp_path / "run"
    done = cli(
        "run",
        "--seed-set",
        task / "seed",
        "--pool",
        task / "pool",
        "--budget",
        12,
        "--out",
        run,
        *tiny_flags,
        "--set",
        "export.shard_size=5",
    )
    assert done.returncode == 0, done.stderr
    assert "12 picks of a budget of 12 by fill" in done.stdout

    selection = pq.read_table(run / "selection.parquet").to_pylist()
    assert [row["rank"] for row in selection] == list(range(12))
    assert all(row[name] is not None for row in selection for name in ("ecle", "rarity", "proximity", "diversity"))
    assert all((task / "seed" / row["nearest_seed_member"]).exists() for row in selection)
    assert pq.read_table(run / "scores").num_rows == pq.read_table(run / "embeddings/pool").num_rows == 120

    samples = read_shards(run)
    records = [json.loads(sample["json"])["curate"] for sample in samples]
    assert sorted(record["rank"] for record in records) == list(range(12)) != [record["rank"] for record in records]
    for sample, record in zip(samples, records, strict=True):
        with tarfile.open(record["source"]) as tar:
            assert sample["png"] == tar.extractfile(record["member"]).read()
    assert [shard["count"] for shard in json.loads((run / "shards/index.json").read_text())["shards"]] == [5, 5, 2]

    model = timm.create_model(f"local-dir:{run}/model", pretrained=True).eval()
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 64)

    assert cli("export", run, "--with-seed").returncode == 0
    assert len(read_shards(run)) == 12 + 28


def test_stage_by_stage_equals_one_command(cli, curate_run, task, tiny_flags, tmp_path):
    curate_run()
    run = tmp_path / "steps"
    assert cli("embed", "--seed-set", task / "seed", "--pool", task / "pool", "--out", run, *tiny_flags).returncode == 0
    assert cli("score", run).returncode == 0
    assert "no budget" in cli("select", run).stderr
    assert cli("select", run, "--budget", 12).returncode == 0
    assert column(run, "id") == column(tmp_path / "run", "id")
    for strategy in ("mak", "colt", "k-center", "nearest", "random"):
        summary = json.loads(cli("select", run, "--strategy", strategy, "--json").stdout)
        assert summary["stages"]["select"]["counts"]["strategy"] == strategy
        assert len(set(column(run, "id"))) == 12


def test_mak_costs_eleven_passes_and_fill_far_fewer(curate_run, tmp_path):
    unfiltered = {"filter.duplicates": False, "filter.junk": False}
    assert curate_run(unfiltered, strategy="mak", out=tmp_path / "mak")["encoder_passes_per_pool_image"] == 11
    assert curate_run(unfiltered, budget=2)["encoder_passes_per_pool_image"] <= 1.2


def test_the_paper_recipe_trains_from_scratch_twice(cli, task, tmp_path):
    small = ["encoder.model=test_resnet", "scorer.epochs=2", "retrain.epochs=1", "score.views=3"]
    done = cli(
        "run",
        "--seed-set",
        task / "seed",
        "--pool",
        task / "pool",
        "--budget",
        8,
        "--out",
        tmp_path / "run",
        "--recipe",
        "paper",
        "--image-size",
        32,
        *(word for text in small for word in ("--set", text)),
    )
    assert done.returncode == 0, done.stderr
    assert "8 picks of a budget of 8 by mak" in done.stdout
    assert np.isfinite(column(tmp_path / "run", "ecle")).all()
    assert (tmp_path / "run/model/model.safetensors").exists()


def test_a_budget_above_the_pool_gives_what_there_is(curate_run, tmp_path):
    pool = write_folder(tmp_path / "few", pictures([3, 2], start=900) | {"broken.jpg": b"<html>"})
    notes = curate_run(pool=pool, budget=50)["stages"]["select"]["notes"]
    assert len(column(tmp_path / "run", "id")) == 5
    assert "Picked 5 of a budget of 50" in notes[0]
    assert column(tmp_path / "run", "member", "skipped.parquet") == ["broken.jpg"]


def test_stored_embeddings_are_picked_without_ecle(cli, tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3, 32))
    np.save(tmp_path / "seed.npy", centres[[0] * 40 + [1] * 3] + 0.5 * rng.normal(size=(43, 32)))
    np.save(tmp_path / "pool.npy", centres[np.arange(300) % 3] + 0.5 * rng.normal(size=(300, 32)))
    done = cli(
        "run",
        "--seed-set",
        tmp_path / "seed.npy",
        "--pool",
        tmp_path / "pool.npy",
        "--budget",
        10,
        "--out",
        tmp_path / "run",
    )
    assert done.returncode == 0, done.stderr
    assert "without ECLE" in done.stdout
    assert sum(int(member) % 3 == 1 for member in column(tmp_path / "run", "member")) >= 8
    assert cli("export", tmp_path / "run").returncode == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pool", "nowhere"], "no file or folder"),
        (["--seed-set", "empty"], "Found no images"),
        (["--pool", "broken"], "holds no readable image"),
        (["--budget", "0"], "select.budget"),
        (["--out", "theirs"], "not curate's"),
        (["--out", "theirs/notes.txt"], "is a file"),
        (["--set", "select.stratgy=mak"], "select.strategy"),
        (["--set", "retrain.method=simclear"], "simclr"),
        (["--set", "encoder.model=test_vitt"], "test_vit"),
        (["--set", "encoder.weights=none.safetensors"], "local .safetensors"),
        (["--until", "selct"], "'select'"),
        (["--where", "width >"], "condition"),
        (["--where", "width > 1", "--where", "height > 1"], "--where is given 2 times"),
        (["--eval-test", "a", "--eval-test", "b"], "--eval-test is given 2 times"),
        (["--set", "score.views=3", "--set", "Score.Views=4"], "score.views two values"),
        (["--max-per", "site=1", "--max-per", "site=2"], "twice"),
        (["--max-per", "site=1", "--max-per", "Site=2"], "twice"),
        (["--eval-train", "empty"], "--eval-test"),
        (["--pool", "pipe:touch ran"], "pipe:"),
        (["--pool", "s3://key:secret@bucket/x"], "password"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(arguments, message, cli, task, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path, {"theirs/notes.txt": b"mine", "empty/readme.txt": b"", "broken/a.jpg": b"<html>"})
    before = sorted(tmp_path.rglob("*"))
    replaced = arguments[1].partition("=")[0] + "="
    flags = [word for text in tiny_flags[1::2] if not text.startswith(replaced) for word in ("--set", text)]
    usual = {"--seed-set": task / "seed", "--pool": task / "pool", "--budget": 5, "--out": "new/run"}
    done = cli("run", *(w for pair in usual.items() if pair[0] != arguments[0] for w in pair), *flags, *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert message in done.stderr
    assert "secret" not in done.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_model_that_cannot_be_downloaded_says_how_to_use_a_file(cli, task, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    done = cli("embed", "--pool", task / "pool", "--out", tmp_path / "run", "--set", "encoder.model=test_vit")
    assert done.returncode == 2
    assert "encoder.weights=FILE" in done.stderr
    assert not (tmp_path / "run").exists()


def test_help_and_status_import_nothing_heavy(curate_run, tmp_path):
    curate_run()
    script = """
import sys
from curate_cli.main import app
for arguments in (["--help"], ["run", "--help"], ["status", sys.argv[1]], ["methods"]):
    app(arguments, standalone_mode=False)
sys.exit(" ".join({"torch", "faiss", "dask", "sklearn"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "12 picks" in done.stdout


def test_a_test_set_given_later_is_not_tested_on_what_was_picked(cli, curate_run, tmp_path):
    run = tmp_path / "run"
    curate_run(until="retrain")
    train, test = (
        write_folder(
            tmp_path / str(start), {f"{name[0]}/{name}": data for name, data in pictures([5] * 5, start).items()}
        )
        for start in (600, 700)
    )
    kind, number = map(int, column(run, "member")[0].removesuffix(".png").split("_"))
    write_folder(test, {f"{kind}/leak.jpg": encoded(picture(kind, number), "JPEG", quality=95)})
    done = cli("evaluate", run, "--eval-train", train, "--eval-test", test)
    assert "1 test images were left out: the model was trained on them" in done.stdout
    assert json.loads((run / "evaluation.json").read_text())["test"] == 25
