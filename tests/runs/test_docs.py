"""The manual's commands and code run as written, on tiny folders and with a tiny encoder."""

import csv
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import curate
from tests.pictures import column, encoded, picture, pictures, write_folder

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = ["pick", "tutorial", "pretrain", "scale-out", "rounds", "python"]
CLASSES = ["coat", "dress", "sandal", "not mine"]


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)


def fill_in(table):
    """Label the picks as their owner would."""
    with open(table, encoding="utf-8-sig") as file:
        rows = [row | {"label": CLASSES[int(row["member"][:4]) % 4]} for row in csv.DictReader(file)]
    assert rows
    with open(table, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_folder("mine", {f"{CLASSES[int(name[0])]}/{name}": data for name, data in pictures([12, 5, 2]).items()})
    for folder, start, end in [("web", 30, 90), ("frames/may", 100, 120), ("frames/june", 200, 220)]:
        write_folder(folder, {f"{n:04d}.jpg": encoded(picture(n % 4, n), "JPEG") for n in range(start, end)})
    for folder, start in [("labelled/train", 300), ("labelled/test", 400)]:
        write_folder(
            folder, {f"{CLASSES[int(name[0])]}/{name}": data for name, data in pictures([6] * 3, start).items()}
        )
    frames = [(month, n) for month, start in [("may", 100), ("june", 200)] for n in range(start, start + 20)]
    Path("boxes.csv").write_text("file,x,y,w,h\n" + "".join(f"{m}/{n:04d}.jpg,12,8,30,28\n" for m, n in frames))
    Path("frames.csv").write_text("file,site,burst\n" + "".join(f"{m}/{n:04d}.jpg,ridge,{n // 2}\n" for m, n in frames))


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNABLE)])
def test_the_examples_run(page, folders, cli, tiny_flags, tiny_settings, monkeypatch):
    run = curate.run

    def tiny_run(*arguments, settings=None, **options):
        tiny = {} if options.get("after") else tiny_settings  # a later round inherits them
        return run(*arguments, settings=tiny | (settings or {}), **options)

    monkeypatch.setattr(curate, "run", tiny_run, raising=False)
    ran = 0
    for language, text in blocks(ROOT / page):
        if language == "python":
            Path("my_rule.py").write_text(text)
            runpy.run_path("my_rule.py")
            ran += 1
            continue
        for line in text.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "make":
                subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
                continue
            assert Path(program).name == "curate"
            if "--reject" in words:
                Path("rejected.txt").write_text(column(words[1], "id")[0])
            if words[0] == "label":
                fill_in(words[2])
            if "--budget" in words:  # so that the tiny pool lasts for several rounds
                place = words.index("--budget") + 1
                words[place] = str(int(words[place]) // 10 or 1)
            done = cli(*words, *(tiny_flags if words[0] == "estimate" else ()))
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            ran += 1
    assert ran


def test_the_demo_runs_every_stage_and_sets_its_picks_beside_random(cli, tiny_flags, tmp_path):
    few = ["--set", "select.budget=20", "--set", "score.ecle=false", "--set", "filter.duplicates=false"]
    few += ["--set", "retrain.student=", "--set", "compare.repeats=2"]
    done = cli("demo", "--out", tmp_path / "demo", *tiny_flags, *few)
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.split("never saw:\n")[1].splitlines()[1:]]
    assert [sum(int(row[place]) for row in rows) for place in (1, 2, 3, 4)] == [308, 2910, 20, 20]
    assert "With the picks labelled, fill" in done.stdout
    assert all((tmp_path / "demo" / name).exists() for name in ("model", "evaluation.json", "report.html"))
    assert (ROOT / "curate/demo/fashion.npz").stat().st_size < 2e6


def test_the_reference_pages_match_the_code():
    for file, page in runpy.run_path(str(ROOT / "docs/reference.py"))["PAGES"].items():
        assert (ROOT / "docs" / file).read_text() == page(), "Run: python docs/reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
