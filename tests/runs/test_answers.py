"""Labels come back into a run, from tables, class folders and Python."""

import csv
import json
import shutil

import pytest

import curate
from curate.runfolder.labelling.spelling import NOT_MINE, checked
from curate.runfolder.record import Run
from curate.stages.common.images import exported_picks
from tests.pictures import column, encoded, picture, pictures, write_folder

NAMES = ["heron", "egret", "stork"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory, task, tiny_settings):
    root = tmp_path_factory.mktemp("answers")
    seed = write_folder(root / "mine", {f"{NAMES[int(n[0])]}/{n}": data for n, data in pictures([12, 5, 3]).items()})
    settings = tiny_settings | {"score.ecle": False, "export.format": "folder"}
    curate.run(seed, task / "pool", 6, root / "run", seed_labels=seed, until="export", settings=settings)
    return root / "run"


@pytest.fixture
def run(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "run")


def rows_of(run):
    with open(run / "picks/picks.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def type_in(run, labels):
    rows = rows_of(run)
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    with open(run / "picks/picks.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def labels(run):
    return curate.RunFolder(run).picks["label"].to_pylist()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((words, NOT_MINE) for words in ("Not Mine", "not_mine", "NOT-MINE", "notmine", "Not one of mine.", "reject")),
        *((words, "") for words in ("?", "N/A", "don\u2019t know", " ")),
        *(("HERON ", "heron"), ("grey_heron", "Grey heron"), ("3.0", "3"), ("none", "none")),
        *((name, name) for name in ("car", "class 2", "type b", "4", "A", "night heron")),
    ],
)
def test_a_label_has_one_spelling(typed, meant):
    known = ["heron", "Grey heron", "3", "none", "cat", "class 1", "type a", "a"]
    assert checked({"x": typed}, known) == {"x": meant}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("herno", "heron"), ("Herons", "heron"), ("cta", "cat"), ("cats", "cat"), ("not mien", NOT_MINE), ("ibs", "ibis")],
)
def test_a_likely_typo_is_refused_unless_it_is_named_as_new(typed, meant):
    answers = {"x": typed, "y": "ibis", "z": "ibis"}
    with pytest.raises(curate.InputError, match=f"typo of '{meant}'"):
        checked(answers, ["heron", "cat"])
    assert checked(answers, ["heron", "cat"], [typed]) == answers


@pytest.mark.parametrize("name", ["id", "file", "member", "copy"])
def test_any_table_names_the_picks(name, cli, run, tmp_path):
    given = ["heron", "Not mine", "", "ibis"]
    type_in(run, given)
    text = (run / "picks/picks.csv").read_text()
    rows = rows_of(run)
    type_in(run, [""] * 4)
    if name != "copy":
        text = f"{'id' if name == 'id' else 'Image'};Label\n" + "".join(f"{r[name]};{r['label']}\n" for r in rows)
    (tmp_path / "answers.csv").write_text(text)
    done = cli("label", run, tmp_path / "answers.csv")
    assert "New classes: ibis" in done.stdout, done.stderr
    assert labels(run) == ["heron", NOT_MINE, None, "ibis", None, None]
    assert list(rows[0])[:4] == ["file", "label", "suggested_label", "confidence"]
    assert {row["suggested_label"] for row in rows} <= set(NAMES)


def test_class_folders_are_matched_by_bytes_or_by_name(cli, run, tmp_path):
    files = [run / "picks" / row["file"] for row in rows_of(run)]
    sorted_files = {
        f"heron/{files[0].name}": files[0].read_bytes(),
        "egret/renamed.png": files[1].read_bytes(),
        f"not_mine/{files[2].name}": encoded(picture(4, 999)),
        "egret/stranger.png": encoded(picture(4, 998)),
    }
    done = cli("label", run, write_folder(tmp_path / "sorted", sorted_files))
    assert "stranger.png" in done.stderr
    assert labels(run)[:4] == ["heron", "egret", NOT_MINE, None]


def test_an_answer_can_be_changed_or_taken_back_and_an_empty_cell_erases_none(cli, run, tmp_path):
    ids = column(run, "id")
    type_in(run, ["heron", "heron", "heron"])
    (tmp_path / "more.csv").write_text(f"id,label\n{ids[0]},egret\n{ids[1]},\n{ids[2]},?\n")
    assert cli("label", run, tmp_path / "more.csv").returncode == 0
    assert cli("export", run).returncode == 0
    assert [row["label"] for row in rows_of(run)][:3] == ["egret", "heron", ""]
    (run / "answers.parquet").write_bytes(b"PAR1")
    shutil.rmtree(run / "picks")
    assert cli("export", run).returncode == 0
    assert labels(run)[:3] == ["egret", "heron", None]


def test_a_typo_in_picks_csv_stops_the_next_round_and_loses_nothing(cli, run, tmp_path):
    type_in(run, ["heron", "egert"])
    for words in (["label", run, run / "picks/picks.csv"], ["run", "--after", run, "--out", tmp_path / "next"]):
        done = cli(*words)
        assert (done.returncode, "typo of 'egret'" in done.stderr) == (2, True)
    assert not (tmp_path / "next").exists()
    assert cli("label", run, run / "picks/picks.csv", "--new-class", "egert").returncode == 0
    assert labels(run)[:2] == ["heron", "egert"]


def test_not_mine_stays_out_of_the_export_and_of_training(cli, run):
    ids = column(run, "id")
    type_in(run, ["not mine", "heron"])
    done = cli("retrain", run, "--json")
    assert json.loads(done.stdout)["stages"]["retrain"]["counts"]["images"] == 20 + 5
    assert {record["id"] for record, _ in exported_picks(Run.read(str(run)))} == set(ids[1:])
    assert len(list(run.glob("picks/*.png"))) == len(rows_of(run)) == 5
    assert column(run, "id") == ids
    assert labels(run)[:2] == [NOT_MINE, "heron"]


def test_a_run_in_python(run):
    opened = curate.RunFolder(run)
    first, second, *_ = opened.picks.to_pylist()
    counts = opened.label({first["path"]: "<b>ibis</b>", second["id"]: None})
    assert (counts["labelled"], counts["not_mine"], counts["open"]) == (1, 1, 4)
    assert opened.explain(first["path"])["rank"] == 0
    assert json.loads(json.dumps(opened))["rounds"]["rows"][1]["usable"] == 0.5
    page = opened._repr_html_()
    assert page.count("data:image/webp") == 6
    for text in (page, (run / "report.html").read_text()):
        assert "&lt;b&gt;ibis" in text and "<b>ibis" not in text
    opened.label({second["id"]: ""})
    assert labels(run)[:2] == ["<b>ibis</b>", None]


def test_seed_labels_from_two_tables_add_up_unless_they_conflict(cli, run, tmp_path):
    tables = {"a": "0_0.png,heron\n0_1.png,heron\n", "b": "0_0.png,Heron\n1_0.png,egret\n", "c": "0_1.png,egret\n"}
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text(f"file,label\n{text}")
    done = cli("select", run, "--json", *(f"--seed-labels={tmp_path}/{name}.csv" for name in "ab"))
    assert json.loads(done.stdout)["stages"]["score"]["counts"]["seed_sizes"] == {"heron": 2, "egret": 1}
    done = cli("select", run, *(f"--seed-labels={tmp_path}/{name}.csv" for name in "ac"))
    assert (done.returncode, "0_1.png the label 'egret'" in done.stderr) == (2, True)
