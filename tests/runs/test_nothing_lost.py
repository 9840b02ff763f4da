"""What people made or paid for outlasts every command, and what curate made is made again when it is lost."""

import csv
import io
import json
import random
import shutil

import pytest

from curate import InputError
from curate.runfolder import publish
from curate.runfolder.labelling.picks_table import read_picks_table
from tests.pictures import column, pictures, shard_bytes, write_folder

LOOSE = {"score.ecle": False, "export.format": "folder", "export.shard_size": 3}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def pool(tmp_path):
    files = pictures([8, 8, 8], start=500)
    return write_folder(tmp_path / "pool", files | {name.replace(".png", ".txt"): b"a caption" for name in files})


@pytest.fixture
def again(curate_run, pool):
    """The command that makes the run."""
    return lambda **changes: curate_run(LOOSE, **{"pool": pool, "budget": 6, "until": "export"} | changes)


def rows_of(run):
    """The rows of `picks.csv` by image id."""
    with open(run / "picks/picks.csv", encoding="utf-8-sig", newline="") as file:
        return {row["id"].lstrip("'"): row for row in csv.DictReader(file)}


def type_labels(run, labels):
    rows = [row | {"label": labels.get(image, row["label"])} for image, row in rows_of(run).items()]
    with open(run / "picks/picks.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != ".curate-lock")


def contents(run, *names):
    return {path: path.read_bytes() for name in names for path in files_in(run / name)}


def labelled_sets(tmp_path):
    for name, start in (("train", 800), ("test", 900)):
        write_folder(tmp_path / name, {f"{file[0]}/{file}": data for file, data in pictures([3, 3], start).items()})
    return {"eval_train": tmp_path / "train", "eval_test": tmp_path / "test"}


@pytest.mark.parametrize("trial", range(3))
def test_random_commands_edits_and_deletions_lose_nothing(trial, again, cli, run, tmp_path):
    rng = random.Random(trial)
    again()
    made, labels, names = set(), {}, {}
    picks = column(run, "id")

    def command(*arguments):
        done = cli(arguments[0], run, *arguments[1:])
        assert done.returncode == 0, done.stderr

    def own_files():
        """curate's files, less those that hold the only record of what the user said."""
        said = ("picks.csv", "answers.parquet", "rejected.parquet")
        found = (path for path in files_in(run) if path.name not in said and "edited-" not in path.name)
        found = (path for path in found if path.parent.name != "spare")
        return [path for path in found if not any(data in path.read_bytes() for data in made)]

    for step in range(9):
        mark = f"<made by hand {step}>".encode()
        for harm in rng.sample(["add", "edit", "cut", "delete", "no work", "label"], 2):
            if harm == "add":
                folder = run / rng.choice(["shards", "shards/unpacked", "picks", "scores", "embeddings/pool", "model"])
                name = rng.choice([f"mine{step}.parquet", f"{step + 2:06d}.tar"])
                if not (folder / name).exists():
                    write_folder(folder, {name: mark + b"+"})
                    made.add(mark + b"+")
            elif harm == "edit":
                file = rng.choice([path for path in own_files() if not path.is_relative_to(run / "work")])
                if file.name != "manifest.json":
                    file.write_bytes(file.read_bytes() + mark)
                    made.add(mark)
            elif harm in ("cut", "delete"):
                file = rng.choice(own_files())
                file.write_bytes(file.read_bytes()[:20]) if harm == "cut" else file.unlink()
            elif harm == "no work":
                shutil.rmtree(run / "work", ignore_errors=True)
            elif harm == "label":
                typed = {rng.choice(list(rows_of(run))): rng.choice(["heron", "héron, gris", "=1", "007", ""])}
                type_labels(run, typed)
                labels |= typed
        action = rng.choice(["again", "veto", "budget", "shards"])
        if action == "again":
            again(budget=len(picks))
        elif action == "veto":
            (tmp_path / "no.txt").write_text(vetoed := rng.choice(picks))
            command("select", "--reject", tmp_path / "no.txt")
            picks = [*(image for image in picks if image != vetoed), column(run, "id")[-1]]
        elif action == "budget":
            command("select", "--budget", rng.randint(3, 9))
            picks = column(run, "id")
        command("export", *(["--shard-size", rng.randint(2, 5)] if action == "shards" else []))

        assert column(run, "id") == picks == list(rows_of(run))
        everything = b"".join(path.read_bytes() for path in files_in(run))
        assert not [data for data in made if data not in everything]
        for image, row in rows_of(run).items():
            assert row["label"].lstrip("'") == labels.get(image, "")
            assert row["file"] == names.setdefault(image, row["file"])
            assert (run / "picks" / row["file"]).read_bytes() == (tmp_path / "pool" / row["member"]).read_bytes()
        assert json.loads(cli("status", run, "--json").stdout)["complete"]


def test_every_kind_of_damaged_file_is_made_again(curate_run, pool, run, tmp_path):
    sets = labelled_sets(tmp_path)

    def whole_run():
        assert curate_run({"export.format": "folder"}, pool=pool, budget=4, until="evaluate", **sets)["complete"]
        return column(run, "id"), shard_bytes(run), contents(run, "model"), (run / "evaluation.json").read_text()

    expected = whole_run()
    visible = [path for path in files_in(run) if not path.name.startswith(".") and path.name != "manifest.json"]
    victims = list(
        {(path.parent, path.suffix, path.name if path.parent == run else ""): path for path in visible}.values()
    )
    victims = [path for path in victims if path.suffix != ".txt" and path.parent.name != "spare"]
    for start in range(4):
        for path in victims[start::4]:
            data = path.read_bytes()
            middle = len(data) // 2
            flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
            path.write_bytes(data[:middle] if start % 2 or path.name in ("run.json", "picks.csv") else flipped)
        assert whole_run() == expected
        assert list(rows_of(run)) == expected[0]
    assert len(files_in(run / "set-aside")) + len(list(run.glob("picks/edited-*"))) == len(victims)


def test_commands_that_only_read_name_the_damage(again, cli, run):
    again()
    next(run.glob("scores/*")).write_bytes(b"")
    assert "damaged" in cli("status", run).stdout
    for arguments in (["explain", run, "0_500.png"], ["report", run]):
        done = cli(*arguments)
        assert (done.returncode, "damaged" in done.stderr) == (2, True)


def test_picks_and_vetoes_outlast_their_files(again, cli, run, tmp_path, monkeypatch):
    again()
    (tmp_path / "no.txt").write_text(vetoed := column(run, "id")[0])
    cli("select", run, "--reject", tmp_path / "no.txt")
    picks = (run / "selection.parquet").read_bytes()
    monkeypatch.setattr("curate.stages.select.words.with_more_of", None)
    shutil.rmtree(run / "work")
    shutil.rmtree(run / "scores")
    again()
    (run / "selection.parquet").unlink()
    (run / "rejected.parquet").write_bytes(b"PAR1")
    again()
    assert (run / "selection.parquet").read_bytes() == picks
    assert column(run, "id", "rejected.parquet") == [vetoed]


def test_a_failed_export_or_training_leaves_the_old_results(again, cli, pool, run, monkeypatch):
    again(until="retrain")
    before = contents(run, "shards", "picks", "model")
    away = pool.rename(pool.with_name("unplugged"))
    assert cli("export", run, "--shard-size", 2).returncode == 1
    away.rename(pool)
    assert contents(run, "shards", "picks", "model") == before

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("curate.stages.trained_output._thinned", full_disk)  # which comes after the weights are written
    assert cli("retrain", run, "--set", "retrain.epochs=2", "--set", "export.shard_size=3").returncode == 1
    assert contents(run, "shards", "picks", "model") == before


def test_results_that_were_half_moved_are_no_users_files(again, cli, run, monkeypatch):
    again()
    move, left = publish.move, iter(range(3))

    def as_if_killed(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publish, "move", as_if_killed)
        again(budget=9)
    again(budget=4)
    assert len(list(run.glob("picks/*.png"))) == 4
    assert not list(run.rglob("edited-*"))


def test_an_edited_caption_stays_beside_its_image(again, run):
    again()
    caption = (run / "picks" / next(iter(rows_of(run).values()))["file"]).with_suffix(".txt")
    caption.write_text("a heron")
    again(budget=7)
    assert caption.read_text() == "a heron"


@pytest.mark.parametrize("given", ["picks", "shards/*.tar", "../list.txt", "../links"])
def test_an_input_among_the_results_is_never_replaced(given, again, run, tmp_path):
    again()
    image = next(run.glob("picks/*.png"))
    (tmp_path / "list.txt").write_text(str(image))
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.png").symlink_to(image)
    before = contents(run, "shards", "picks")
    with pytest.raises(InputError, match="Give a new --out"):
        again(avoid=run / given)
    assert contents(run, "shards", "picks") == before


def test_measuring_changes_neither_the_settings_nor_the_picks(again, cli, run, tmp_path):
    again()
    before = json.loads((run / "run.json").read_text())
    sets = [f"--{name.replace('_', '-')}={folder}" for name, folder in labelled_sets(tmp_path).items()]
    tried = ["select.budget=3", "run.random_seed=5", "compare.repeats=2", "compare.strategies=nearest"]
    assert cli("compare", run, *sets, *(f"--set={text}" for text in tried)).returncode == 0
    assert json.loads((run / "comparison.json").read_text())["budget"] == 3
    assert cli("evaluate", run, "--set", "score.ecle=true").returncode == 0
    assert "cannot change filter" in cli("evaluate", run, "--set", "filter.junk=false").stderr
    assert cli("export", run).returncode == 0
    after = json.loads((run / "run.json").read_text())
    assert after["settings"] | {"compare": None} == before["settings"] | {"compare": None}
    assert all(after["stages"][name] == before["stages"][name] for name in ("score", "select", "export"))


@pytest.mark.parametrize("settled_by", ["export", "a later round"])
def test_settled_picks_stay_until_others_are_asked_for(settled_by, again, cli, pool, run, tmp_path):
    until = "export" if settled_by == "export" else "select"
    again(until=until, strategy="random")
    if until == "select":
        again(after=run, out=tmp_path / "next", until=until)
    picks = column(run, "member")
    write_folder(pool, pictures([20, 20], start=700))
    (note,) = again(until=until, strategy="random")["stages"]["select"]["notes"]
    assert (column(run, "member"), "The picks stay." in note) == (picks, True)

    test = write_folder(tmp_path / "test", {"leak.png": (pool / picks[0]).read_bytes()})
    again(until=until, strategy="random", exclude=test)
    assert column(run, "member")[:5] == picks[1:]
    assert cli("select", run).returncode == 0
    again(until=until, strategy="random", exclude=test, out=tmp_path / "fresh")
    assert column(run, "id") == column(tmp_path / "fresh", "id")


def test_commands_that_ask_for_no_other_picks_leave_them(again, cli, run):
    again()
    assert cli("select", run, "--strategy", "random").returncode == 0
    picks = column(run, "id")
    again()
    again(until="embed", budget=None)
    assert cli("select", run, "--random-seed", 2, "--where", "widht > 3").returncode == 2
    assert cli("export", run).returncode == 0
    assert cli("retrain", run, "--set", "run.random_seed=1").returncode == 0
    assert column(run, "id") == picks


def test_labels_that_cannot_be_read_stop_a_new_export(again, cli, run):
    again()
    type_labels(run, {column(run, "id")[0]: "héron"})
    table = run / "picks/picks.csv"
    table.write_bytes(typed := table.read_text().encode("cp1252"))
    done = cli("export", run, "--shard-size", 2)
    assert (done.returncode, "line 2: the label is not UTF-8" in done.stderr) == (2, True)
    assert table.read_bytes() == typed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_the_table_is_read_as_spreadsheets_save_it(encoding, separator, ending, tmp_path):
    names = {"1234567890123e45": "000000_café.jpg", "00000000000000ab": "000007_b.png", "f" * 16: "000008_c.png"}
    rows = [
        ["Notes", "Label ", "File", "id", "worth"],
        ["sorted; by hand", " grey\N{NO-BREAK SPACE}heron ", "000007_b.png", "00000000000000ab", "0,5"],
        ["", "'007", "000000_café.jpg", "1.23E+57", "0,25"],
        ["", "", "000008_c.png", "f" * 16, "1"],
        [""] * 5,
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    (tmp_path / "picks.csv").write_bytes(text.getvalue().encode(encoding))
    table = read_picks_table(str(tmp_path / "picks.csv"), names)
    if encoding == "cp1252":  # in which the no-break space could be any letter
        assert "line 2: the label is not UTF-8" in table.problem
        return
    assert table.labels == dict(zip(names, ["007", "grey heron", ""], strict=True))
