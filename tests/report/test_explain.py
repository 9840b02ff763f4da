import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import curate
from curate.report.explain import explain, explanation_lines
from curate.runfolder.record import Run
from curate.storage.lock import locked
from tests.pictures import column
from tests.report.helpers import cards, contents


def ask(root, image):
    return explain(Run.read(str(root)), str(image))


def test_it_gives_the_reasons_of_the_page(mixed):
    found = contents(mixed)
    for pick in cards(mixed):
        about = ask(mixed, pick["id"])
        assert (about["outcome"], about["rank"], about["reason"]) == ("picked", pick["rank"], pick["reason"])
        assert about["scores"]["gain"] == pytest.approx(pick["scores"]["gain"], rel=1e-3, abs=1e-4)
        assert found["images"][pick["near"][0]]["name"].endswith(about["nearest_seed"]["member"])
    others = cards(mixed, [key for keys in found["passed_over"].values() for key in keys])
    assert len(others) > 12
    for image in others:
        about = ask(mixed, image["name"])
        assert (about["outcome"], about["reason"]) == ("not picked", image["reason"])


def test_its_details_go_by_the_names_and_values_of_the_columns(mixed):
    row = pq.read_table(mixed / "selection.parquet").to_pylist()[0]
    _, outcome, *lines = explanation_lines(ask(mixed, row["id"]))
    details = dict(line.split()[:2] for line in lines)
    assert outcome.startswith("Picked as number 1. Looks most like ")
    assert details.pop("nearest_seed").endswith(row["nearest_seed_member"]) and details.pop("id") == row["id"]
    assert details.pop("suggested_label") == row["suggested_label"].split()[0]
    assert {"rank", "concept", "seed_similarity", "gain"} <= details.keys()
    for name, value in details.items():
        assert float(value) == pytest.approx(row[name], abs=1e-3)


@pytest.mark.parametrize(
    ("image", "outcome", "words"),
    [
        ("own.png", "filtered", "copy of a seed image"),
        ("leak.png", "filtered", "copy of an excluded or test image, perhaps cropped"),
        ("flat.png", "filtered", "Junk"),
        ("broken.png", "skipped", "could not be read"),
        ("narrow.png", "not picked", "width >= 48"),
        ("2_0.png", "not a candidate", "seed image"),
        ("test.tar/0_901.png", "not a candidate", "excluded image"),
    ],
)
def test_each_fate(mixed, image, outcome, words):
    about = ask(mixed, image)
    assert about["outcome"] == outcome and words in about["reason"]


def test_any_name_finds_the_image(mixed, tmp_path, monkeypatch):
    path = mixed.parent / "pool" / "b" / "1_101.png"
    wanted = ask(mixed, path)
    assert wanted["member"] == "b/1_101.png"
    monkeypatch.chdir(path.parent.parent / "a")
    for name in ("../b/1_101.png", "b\\1_101.png", " 1_101 ", wanted["id"].upper(), shutil.copy(path, tmp_path / "x")):
        assert ask(mixed, name) == wanted
    assert ask(mixed, "twin.png")["member"] == "a/twin.png"  # the one in the working folder


def test_the_command_needs_no_lock_and_guesses_nothing(mixed, cli):
    with locked(str(mixed)):
        assert "seed/0_1.png" in cli("explain", mixed, "own.png").stdout
        assert json.loads(cli("explain", mixed, "2_0.png", "--json").stdout)["concept"]["name"].startswith("wren")
    twins, unknown = cli("explain", mixed, "twin.png"), cli("explain", mixed, "nothing.png")
    assert twins.returncode == 2 and "a/twin.png" in twins.stderr and "b/twin.png" in twins.stderr
    assert unknown.returncode == 2 and "has no image 'nothing.png'" in unknown.stderr


def test_vetoes_caps_and_earlier_rounds(copied, cli, tmp_path):
    first, second, *_ = column(copied, "id")
    (tmp_path / "vetoes.txt").write_text(first)
    assert cli("select", copied, "--reject", tmp_path / "vetoes.txt").returncode == 0
    assert ask(copied, first)["reason"] == "You vetoed it."
    seed = Run.read(str(copied)).inputs.seed_set
    curate.run(seed, budget=3, out=tmp_path / "next", after=copied, strategy="random", until="select")
    assert all("earlier round" in ask(tmp_path / "next", image)["reason"] for image in (first, second))
    assert contents(tmp_path / "next")["filtered_counts"]["From earlier rounds"] >= 13
    assert contents(tmp_path / "next")["filtered_counts"]["Junk"] == 1
    assert cli("select", copied, "--max-per", "width=1").returncode == 0
    found = contents(copied)
    assert found["fates"]["picked"] == 1 and found["fates"]["common"] + found["fates"]["outranked"] == 0
    assert "cap allows (width=1)" in ask(copied, cards(copied, found["passed_over"]["capped"])[0]["name"])["reason"]


def test_picks_that_are_out_of_date_are_not_explained(copied, cli):
    pick = column(copied, "id")[0]
    assert cli("score", copied, "--random-seed", 1).returncode == 0
    assert ask(copied, pick)["outcome"] == "undecided"


def test_stored_embeddings_go_by_their_path_column(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("seed", "pool"):
        table = {"path": [f"{name}/café {row}.jpg" for row in range(30)], "embedding": list(rng.normal(size=(30, 16)))}
        pq.write_table(pa.table(table), tmp_path / f"{name}.parquet")
    curate.run(tmp_path / "seed.parquet", tmp_path / "pool.parquet", 30, tmp_path / "run", strategy="random")
    about = ask(tmp_path / "run", "pool/café 17.jpg")
    assert (about["outcome"], about["member"]) == ("picked", "17")
    assert ask(tmp_path / "run", tmp_path / "pool.parquet" / "17") == about


def test_control_characters_do_not_reach_the_terminal():
    about = {"id": None, "source": "/pool", "member": "a\x1b[2J\n.png", "outcome": "skipped", "reason": "Empty."}
    assert explanation_lines(about) == [r"/pool/a\x1b[2J\n.png", "Skipped. Empty."]
