"""Rounds, reuse, and what users tell the selection."""

import json
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

from curate import InputError
from tests.pictures import column, encoded, picture, pictures, write_folder

NO_ECLE = {"score.ecle": False}
MEMBERS = [name for start in (100, 200, 300) for name in pictures([8] * 5, start)]


def passes(run):
    return json.loads((run / "run.json").read_text())["encoder_passes"]


def test_rounds_never_repeat_a_pick_or_a_veto_and_embed_once(cli, curate_run, tmp_path):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    curate_run(NO_ECLE, out=first)
    vetoed = column(first, "member")[:2]
    (tmp_path / "no.txt").write_text("\n".join(vetoed))
    assert cli("select", first, "--reject", tmp_path / "no.txt").returncode == 0
    curate_run(NO_ECLE, out=second, after=first, pool=())
    summary = curate_run(NO_ECLE, out=third, after=second, budget=200, until="export")
    picks = [member for run in (first, second, third) for member in column(run, "member")]
    assert sorted(picks + vetoed) == sorted(MEMBERS)
    assert summary["stages"]["export"]["counts"]["images"] == 120 - 26
    assert sum(passes(second).values()) == sum(passes(third).values()) == 0


def test_a_copy_of_an_earlier_pick_is_not_picked_from_a_new_pool(curate_run, tmp_path):
    files = pictures([5], start=600)
    curate_run(pool=write_folder(tmp_path / "may", files), out=tmp_path / "first", budget=5)
    june = write_folder(tmp_path / "june", {"again.png": files["0_600.png"], "0_600.png": encoded(picture(0, 700))})
    curate_run(pool=june, after=tmp_path / "first")
    assert column(tmp_path / "run", "member") == ["0_600.png"]


@pytest.mark.parametrize("strategy", ["fill", "mak", "random"])
def test_vetoed_picks_are_replaced_and_the_others_stay(strategy, cli, curate_run, tmp_path):
    run, vetoed = tmp_path / "run", set()
    curate_run(strategy=strategy)
    for rows in ([0, 5], [11]):
        before = column(run, "id")
        vetoed |= {before[row] for row in rows}
        (tmp_path / "no.txt").write_text("\n".join(before[row] for row in rows))
        assert cli("select", run, "--reject", tmp_path / "no.txt").returncode == 0
        after = column(run, "id")
        assert after[: -len(rows)] == [image for image in before if image not in vetoed]
        assert len(set(after) - vetoed) == 12
    curate_run(strategy=strategy, budget=20)
    assert not vetoed & set(column(run, "id"))


def test_a_pool_is_embedded_once_for_many_seed_sets(curate_run, tmp_path):
    curate_run(seed_set=(), until="embed", out=tmp_path / "pool")
    curate_run(pool=(), reuse=tmp_path / "pool", until="export")
    curate_run(out=tmp_path / "fresh")
    assert column(tmp_path / "run", "ecle") == column(tmp_path / "fresh", "ecle")
    assert passes(tmp_path / "run")["pool"] == passes(tmp_path / "fresh")["pool"] - 120
    with pytest.raises(InputError, match="another encoder, image size"):
        curate_run(reuse=tmp_path / "pool", image_size=48, out=tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("strategy", ["fill", "mak", "colt", "k-center", "nearest", "random"])
def test_conditions_and_caps_hold_for_every_strategy(strategy, curate_run, tmp_path):
    sites = {name: (f"s{row % 5}", "cc0" if row % 3 else "closed") for row, name in enumerate(MEMBERS)}
    rows = [
        "File;Site;Licence",
        *(f"{name};{site};{licence}" for name, (site, licence) in sites.items()),
        "x.png;s;cc0",
    ]
    (tmp_path / "sites.csv").write_text("\n".join(rows))
    settings = {"select.where": "licence = cc0 and width >= 48", "select.max_per": {"Site": 2}, "score.views": 2}
    summary = curate_run(settings, metadata=tmp_path / "sites.csv", strategy=strategy)
    picked = Counter(sites[member] for member in column(tmp_path / "run", "member"))
    assert picked == {(f"s{site}", "cc0"): 2 for site in range(5)}
    counts = summary["stages"]["select"]["counts"]
    assert (counts["metadata_rows_unmatched"], counts["failed_condition"]) == (1, 40)


@pytest.mark.parametrize("option", ["after", "reuse"])
def test_exclusions_and_the_test_set_carry_over(option, curate_run, tmp_path):
    files = pictures([6], start=600)
    names = list(files)
    pool = write_folder(tmp_path / "pool", files)
    barred, test, more = (write_folder(tmp_path / name, {name: files[name]}) for name in names[:3])
    curate_run(NO_ECLE, pool=pool, exclude=barred, eval_test=test, budget=1, out=tmp_path / "first")
    curate_run(NO_ECLE, pool=(), exclude=more, **{option: tmp_path / "first"})
    picks = column(tmp_path / "run", "member")
    assert picks and set(picks) <= set(names[3:])
    assert json.loads((tmp_path / "run/run.json").read_text())["inputs"]["eval_test"] == str(test)

    moved = barred.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="is gone"):
        curate_run(NO_ECLE, pool=(), out=tmp_path / "next", **{option: tmp_path / "first"})
    curate_run(NO_ECLE, pool=(), exclude=moved, out=tmp_path / "next", **{option: tmp_path / "first"})
    assert not set(column(tmp_path / "next", "member")) & set(names[:2])


def test_options_given_twice_add_up_or_are_refused(cli, curate_run, task, tiny_flags, tmp_path):
    run = tmp_path / "run"
    sets = ["--seed-set", task / "seed", "--seed-set", write_folder(tmp_path / "more", pictures([3], start=900))]
    done = cli("run", *sets, "--pool", task / "pool", "--budget", 4, "--until", "select", "--out", run, *tiny_flags)
    assert "31 seed" in done.stdout
    vetoed = column(run, "id")[:2]
    for image in vetoed:
        (tmp_path / f"{image}.txt").write_text(image)
    assert cli("select", run, *(f"--reject={tmp_path}/{image}.txt" for image in vetoed)).returncode == 0
    assert column(run, "id", "rejected.parquet") == sorted(vetoed)
    with pytest.raises(InputError, match="metadata takes one"):
        curate_run(metadata=["a.csv", "b.csv"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--max-per", "site=2"], "over the cap --max-per site=2"),
        (["--where", "number < 9"], "ruled out by --where 'number < 9'"),
        (["--reject", "no.txt"], "vetoed"),
    ],
)
@pytest.mark.parametrize("strategy", ["fill", "random"])
def test_a_stop_names_its_true_cause(strategy, arguments, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3, 32))
    for name, count in (("seed", 60), ("pool", 90)):
        np.save(f"{name}.npy", centres[np.arange(count) % 3] + 0.5 * rng.normal(size=(count, 32)))
    pq.write_table(pa.table({"site": list("abc") * 30, "number": list(range(90))}), "pool.parquet")
    (tmp_path / "no.txt").write_text("row\n" + "\n".join(map(str, range(80))))
    start = ["--seed-set", "seed.npy", "--pool", "pool.npy", "--budget", 20, "--strategy", strategy]
    assert cli("run", *start, "--out", "run").returncode == 0
    (note,) = [line for line in cli("select", "run", *arguments).stdout.splitlines() if "Picked" in line]
    assert cause in note
    assert "no other pool image" not in note and "no more" not in note


def test_a_misspelt_column_is_refused_and_leaves_the_picks(cli, curate_run, tmp_path):
    curate_run()
    done = cli("select", tmp_path / "run", "--where", "widht > 3")
    assert done.returncode == 2
    assert "Did you mean 'width'" in done.stderr
    assert cli("export", tmp_path / "run").returncode == 0


def test_a_box_is_embedded_and_the_whole_image_exported(curate_run, tmp_path):
    scene = picture(4, 0, 96)
    scene.paste(picture(1, 0, 32), (64, 0))
    pool = write_folder(tmp_path / "scenes", {"scene.png": encoded(scene), "crop.png": encoded(picture(1, 0, 32))})
    (tmp_path / "boxes.csv").write_text("file,x,y,w,h\nscene.png,64,0,32,32\n")
    curate_run({"filter.duplicates": False}, pool=pool, boxes=tmp_path / "boxes.csv", until="export")
    crop, boxed = np.stack(pq.read_table(tmp_path / "run/embeddings/pool")["embedding"].to_numpy()).astype(float)
    assert crop @ boxed > 0.999
    samples = webdataset.WebDataset(str(tmp_path / "run/shards/000000.tar"), shardshuffle=False)
    (sample,) = [sample for sample in samples if sample["png"] == encoded(scene)]
    assert json.loads(sample["json"])["curate"]["box"] == pytest.approx([2 / 3, 0, 1, 1 / 3])


def test_seed_labels_shape_the_scores_only_when_given_to_selection(cli, curate_run, task, tmp_path):
    (tmp_path / "labels.csv").write_text(
        "file,label\n" + "".join(f"{p.name},{p.name[0]}\n" for p in (task / "seed").iterdir())
    )
    run = tmp_path / "run"
    curate_run()
    before = pq.read_table(run / "scores")
    assert cli("retrain", run, "--seed-labels", tmp_path / "labels.csv").returncode == 0
    assert pq.read_table(run / "scores").equals(before)
    assert cli("select", run, "--seed-labels", tmp_path / "labels.csv").returncode == 0
    assert set(pq.read_table(run / "scores")["concept"].to_pylist()) == {0, 1, 2}
    assert not pq.read_table(run / "scores").equals(before)


def test_only_the_command_line_names_code(cli, curate_run, tmp_path, monkeypatch):
    run = tmp_path / "run"
    curate_run()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "own_rules.py").write_text(
        "def last(seed, pool, budget):\n    return range(len(pool) - budget, len(pool))\n"
        "def twice(seed, pool, budget):\n    return [0, 0]\n"
    )
    assert cli("select", run, "--strategy", "own_rules:last").returncode == 0
    assert column(run, "id") == sorted(pq.read_table(run / "scores")["id"].to_pylist())[-12:]
    assert cli("export", run).returncode == 0
    again = cli("select", run, "--budget", 3)
    assert again.returncode == 2
    assert "--strategy own_rules:last" in again.stderr
    assert "different pool rows" in cli("select", run, "--strategy", "own_rules:twice").stderr
    assert cli("select", run, "--strategy", "fill").returncode == 0
