"""Rounds of labelling, on stored embeddings: what carries over, what is learnt, and the table over the rounds."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import curate
from curate.training.probes import Features, linear_probe
from tests.pictures import column

NAMES = ["coat", "dress", "sandal", "bag", "not mine", "not mine"]
"""By kind. The last two lie close to the two rarest classes."""
SEED = np.repeat(range(4), [60, 20, 6, 5])
POOL = np.arange(720) % 6
TEST = np.arange(200) % 4


@pytest.fixture(autouse=True)
def embeddings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("curate.report.charts.flat_map", lambda vectors: np.zeros((len(vectors), 2)))
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(6, 48))
    centres[4:] = 0.75 * centres[2:4] + 0.65 * centres[4:]
    rows = {}
    for name, kinds, noise in (("seed", SEED, 0.8), ("pool", POOL, 0.8), ("test", TEST, 3)):
        rows[name] = centres[kinds] + noise * rng.normal(size=(len(kinds), 48))
        np.save(f"{name}.npy", rows[name])
        about = {"site": [f"s{row % 7}" for row in range(len(kinds))], "number": list(range(len(kinds)))}
        pq.write_table(
            pa.table(about | ({} if name == "pool" else {"label": [NAMES[k] for k in kinds]})), f"{name}.parquet"
        )
    return rows


def first_round(budget=30, **more):
    return curate.run("seed.npy", "pool.npy", budget, "r1", **{"seed_labels": "seed.npy"} | more)


def kinds(run):
    return POOL[np.array(column(run, "member"), int)]


def answer(run, names=NAMES):
    run.label(dict(zip(column(run, "id"), (names[kind] for kind in kinds(run)), strict=True)))
    return run


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def test_a_round_needs_only_after_and_what_is_given_replaces_or_adds(cli):
    first_round(settings={"select.where": "number >= 300", "select.max_per": {"site": 2}}, random_seed=3)
    assert cli("run", "--after", "r1", "--budget", 20, "--out", "r2").returncode == 0
    rows = np.array(column("r2", "member"), int)
    assert rows.min() >= 300 and set(Counter(rows % 7).values()) == {2}
    assert record("r2")["inputs"] == record("r1")["inputs"] | {"after": [str(Path("r1").resolve())]}
    more = ["--where", "number < 300", "--max-per", "suggested_label=9"]
    assert cli("run", "--after", "r2", "--out", "r3", *more).returncode == 0
    settings = record("r3")["settings"]
    assert settings["select"]["max_per"] == {"site": 2, "suggested_label": 9}
    assert (settings["select"]["budget"], settings["run"]["random_seed"]) == (20, 3)
    assert max(map(int, column("r3", "member"))) < 300
    assert cli("run", "--after", "r3", "--out", "r4", "--seed-labels=", "--set", "select.max_per={}").returncode == 0
    assert record("r4")["inputs"]["seed_labels"] is None


def test_the_same_command_means_the_same_after_either_round_was_amended(cli):
    first_round(settings={"select.where": "number >= 300"})
    second = curate.run(after="r1", out="r2")
    assert cli("select", "r2", "--where", "number >= 400").returncode == 0
    picks = column(second, "id")
    assert cli("select", "r1", "--set", "select.hardness=0.5").returncode == 0
    curate.run(after="r1", out="r2")
    assert column(second, "id") == picks and record(second)["settings"]["select"]["hardness"] is None

    # An older release carried nothing over, and its rounds stay as they are.
    old = curate.run("seed.npy", after="r1", out="old", seed_labels="", budget=9, settings={"select.where": ""})
    Path("old/run.json").write_text(json.dumps(record(old) | {"carried": None}))
    picks = column(old, "id")
    curate.run("seed.npy", after="r1", out="old", budget=9)
    assert column(old, "id") == picks and record(old)["inputs"]["seed_labels"] is None


def proximity(run, kind):
    """The mean over the pool's images of one kind."""
    members = dict(
        zip(*pq.read_table(Path(run, "embeddings/pool"), columns=["id", "member"]).to_pydict().values(), strict=True)
    )
    scores = pq.read_table(Path(run, "scores")).to_pylist()
    return np.mean([row["proximity"] for row in scores if POOL[int(members[row["id"]])] == kind])


@pytest.mark.parametrize("seed_labels", ["seed.npy", None])
def test_the_next_round_learns_from_the_answers(seed_labels):
    first = first_round(seed_labels=seed_labels)
    (unwanted, _), (named, _) = Counter(kinds(first)).most_common(2)
    blind = curate.run(after=first, out="blind")
    names = dict.fromkeys(range(6), "") | {unwanted: None, named: NAMES[named]}
    taught = curate.run(after=answer(first, names), out="taught", want=NAMES[named])
    assert proximity(taught, unwanted) < proximity(blind, unwanted) / 2
    assert not set(column(first, "id")) & set(column(taught, "id"))
    suggested = np.array(column(taught, "suggested_label"))[kinds(taught) == named]
    assert len(suggested) >= 10 and set(suggested) == {NAMES[named]}


def test_a_vetoed_kind_is_held_back_among_the_replacements_and_in_the_next_round(cli):
    first = first_round()
    before = column(first, "id")
    blind = curate.run(after=first, out="blind")
    unwanted = np.bincount(kinds(first)).argmax()
    vetoed = np.array(before)[kinds(first) == unwanted][:6].tolist()
    Path("no.txt").write_text("\n".join(vetoed))
    assert cli("select", "r1", "--reject", "no.txt").returncode == 0
    assert column(first, "id")[:-6] == [image for image in before if image not in vetoed]
    assert len(kinds(first)) == 30 and unwanted not in kinds(first)[-6:]
    assert proximity(curate.run(after=first, out="r2"), unwanted) < proximity(blind, unwanted) / 2


def test_a_corrected_answer_reaches_later_rounds_and_leaves_settled_picks():
    first = answer(first_round())
    steering = {"select.where": "suggested_label in (bag, sandal)", "select.max_per": {"suggested_label": 15}}
    second = answer(curate.run(after=first, out="r2", settings=steering))
    picks = column(second, "id")
    answer(first, [*NAMES[:2], "boot", "purse", *NAMES[4:]])
    again = curate.run(after=first, out="r2", settings=steering)
    assert column(again, "id") == picks
    assert "boot" in column(again, "suggested_label")
    shutil.rmtree("r1")
    third = curate.run(after=second, out="r3", settings={"select.where": ""})
    assert "boot" in third["stages"]["score"]["counts"]["classes"]
    assert [row["labels"] for row in third["rounds"]["rows"]] == [len(SEED), 30, len(picks), 0]


def test_an_answer_for_an_image_that_was_not_picked_counts_too():
    first = first_round()
    other = next(row for row in range(4, 720, 6) if str(row) not in column(first, "member"))
    first.label({f"pool.npy/{other}": "boot"})
    second = curate.run(after=first, out="r2", budget=720, settings={"select.stop_early": False})
    assert "boot" in column(second, "suggested_label")
    assert len(kinds(second)) == 720 - 31


def test_want_and_the_suggested_class_steer_the_picks(cli):
    assert (kinds(first_round()) == 1).sum() < 8
    assert cli("select", "r1", "--want", "Dress").returncode == 0
    assert (kinds("r1") == 1).sum() >= 15 and len(kinds("r1")) == 30
    done = cli("select", "r1", "--want", "dres")
    assert (done.returncode, "Did you mean 'dress'" in done.stderr) == (2, True)
    steering = ["--where", "suggested_label != bag and confidence > 0.3", "--max-per", "suggested_label=4"]
    assert cli("select", "r1", *steering).returncode == 0
    assert Counter(column("r1", "suggested_label")) == {"coat": 4, "dress": 4, "sandal": 4}
    with pytest.raises(curate.InputError, match="--want needs classes"):
        curate.run("seed.npy", "pool.npy", 5, "bare", want="coat")


def test_a_renamed_class_is_renamed_in_the_picks():
    Path("labels.csv").write_text("row,label\n" + "".join(f"{row},{NAMES[k]}\n" for row, k in enumerate(SEED)))
    answer(first_round(seed_labels="labels.csv"))
    picks = column("r1", "id")
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("sandal", "shoe"))
    assert "shoe" in column(first_round(seed_labels="labels.csv"), "suggested_label")
    assert column("r1", "id") == picks


def test_the_table_gives_the_probes_accuracy_on_the_test_set(cli, embeddings):
    first = answer(first_round(eval_test="test.npy"))
    second = answer(curate.run(after=first, out="r2"))
    table = json.loads(cli("status", "r2", "--json").stdout)["rounds"]
    assert table["measured_by"] == "test set"
    x, labels = embeddings["seed"], SEED
    for row, run in zip(table["rows"], (None, first, second), strict=True):
        if run:
            usable = np.array(column(run, "member"), int)[kinds(run) < 4]
            x, labels = np.concatenate([x, embeddings["pool"][usable]]), np.concatenate([labels, POOL[usable]])
            assert (row["labels"], row["usable"]) == (30, pytest.approx(len(usable) / 30, abs=1e-3))
        hits = linear_probe(Features(x, labels), embeddings["test"]) == TEST
        assert row["accuracy"] == pytest.approx(100 * hits.mean(), abs=0.6)
        assert row["classes"]["bag"] == pytest.approx(100 * hits[TEST == 3].mean(), abs=2.1)
    assert table["groups"] == first["rounds"]["groups"]
    assert (table["groups"]["coat"], table["groups"]["bag"]) == ("many", "few")


def test_without_a_test_set_the_table_says_so_and_tells_when_to_stop(cli):
    assert first_round()["rounds"] is None
    answer(curate.RunFolder("r1"))
    for text in (cli("status", "r1").stdout, Path("r1/report.html").read_text()):
        assert "cross-validation" in text and "Another round is unlikely to pay" in text


def test_old_picks_get_the_concepts_of_a_fit_that_is_made_again(cli):
    with tarfile.open(Path(__file__).with_name("stored") / "format-1.tar.gz") as tar:
        tar.extractall(filter="data")
    picks = column("run", "id")
    assert cli("report", "run").returncode == 0
    shutil.rmtree("run/work/score")
    done = cli("score", "run", "--json")
    assert {stage["state"] for stage in json.loads(done.stdout)["stages"].values()} == {"done"}
    scores = {row["id"]: row for row in pq.read_table("run/scores").to_pylist()}
    assert column("run", "id") == picks
    for name in ("concept", "claimed_by", "proximity"):
        assert column("run", name) == [scores[image][name] for image in picks]
