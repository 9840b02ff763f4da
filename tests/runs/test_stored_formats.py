"""Run folders that a release wrote still open. Never make those in `stored/` again: add one for each new format.

`format-1` is version 0.1.0's run until export, in both export formats, on 12 seed and 32 pool files of
`tests.pictures`. `format-2` is the same from version 0.3.0, and `format-3` from 0.4.0. That also holds a run for each
of `KINDS`, without its report. Their inputs and their encoders are not kept.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import webdataset

from curate.runfolder.record import FORMAT, Run
from curate.stages.common.images import exported_picks
from tests.pictures import column

KINDS = ("screened", "objects", "frames", "texts", "clips")


def unpacked(version, folder):
    with tarfile.open(Path(__file__).with_name("stored") / f"format-{version}.tar.gz") as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path) / "run"


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_run_of_each_kind_is_current_and_goes_on(cli, kind, tmp_path):
    run = unpacked(3, tmp_path) / kind
    results = {path: path.stat().st_mtime_ns for path in run.rglob("*") if path.suffix in (".parquet", ".tar")}
    done = cli("export", run)
    assert done.returncode == 0, done.stderr
    assert results == {path: path.stat().st_mtime_ns for path in results}
    first = column(run, "id")
    samples = webdataset.WebDataset([str(run / "shards/000000.tar")], shardshuffle=False)
    assert sorted(json.loads(sample["json"])["curate"]["id"] for sample in samples) == sorted(first)
    assert "Picked" in cli("explain", run, first[0]).stdout
    done = cli("select", run, "--budget", 4)
    assert done.returncode == 0, done.stderr
    assert (picks := column(run, "id"))[:3] == first and len(picks) == 4


def test_a_stored_run_is_current_and_whole(cli, stored):
    results = {path: path.stat().st_mtime_ns for path in stored.rglob("*") if path.suffix in (".parquet", ".tar")}
    done = cli("export", stored, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["stages"]["score"]["counts"]["filtered"] == {"copy": 1}
    assert results == {path: path.stat().st_mtime_ns for path in results}
    ids = column(stored, "id")
    assert sorted(record["id"] for record, _ in exported_picks(Run.read(str(stored)))) == sorted(ids)
    assert "Picked" in cli("explain", stored, ids[0]).stdout
    assert (stored / "report.html").exists()


def test_a_stored_run_keeps_its_labels_and_its_picks_without_its_scores(cli, stored, monkeypatch):
    picks = column(stored, "id")
    table = stored / "picks/picks.csv"
    table.write_text(table.read_text().replace('.png","",', '.png","heron",'))
    for lost in ("scores", "work/score"):
        shutil.rmtree(stored / lost)
    (stored / "work/settled.parquet").write_bytes(b"PAR1")
    monkeypatch.setattr("curate.stages.select.words.with_more_of", None)
    done = cli("export", stored)
    assert done.returncode == 0, done.stderr
    assert column(stored, "id") == picks
    assert column(stored, "label", "answers.parquet") == ["heron"] * 4


def test_a_stored_run_goes_on(cli, stored):
    first = column(stored, "id")
    (stored / "picks/picks.csv").write_text("file,label\n0.png,heron\n")
    assert cli("select", stored, "--budget", 9).returncode == 0
    assert (picks := column(stored, "id"))[:4] == first and len(picks) == 9
    assert "heron" in (stored / "picks/picks.csv").read_text()
    assert cli("select", stored, "--random-seed", 1).returncode == 0
    assert len(set(column(stored, "id"))) == 9
