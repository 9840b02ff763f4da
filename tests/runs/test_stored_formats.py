"""Run folders that a release wrote still open. Never make those in `stored/` again: add one for each new format.

`format-1` is version 0.1.0's run until export, in both export formats, on 12 seed and 32 pool files of
`tests.pictures`. `format-2` is the same from version 0.3.0. Their images and their encoder are not kept.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from curate.runfolder.record import FORMAT, Run
from curate.stages.common.images import exported_picks
from tests.pictures import column


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name("stored") / f"format-{request.param}.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    return tmp_path / "run"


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
