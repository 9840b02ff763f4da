"""Ordinary but awkward files, through embedding, export and training."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image

from curate.runfolder.embeddings import vectors_of
from curate.runfolder.record import Run
from curate.stages.common.images import exported_picks, picture
from tests.pictures import column

AWKWARD = Path(__file__).parents[3] / "shared/awkward"


@pytest.mark.skipif(not AWKWARD.exists(), reason="needs ../shared/awkward")
def test_every_file_behaves_as_expected_in_every_stage(curate_run, tmp_path):
    expected = {row["file"]: row["expect"] for row in json.loads((AWKWARD / "expected.json").read_text())}
    readable = {name for name, kind in expected.items() if kind in ("same", "gray", "readable")}
    run, unfiltered = tmp_path / "run", {"filter.duplicates": False, "filter.junk": False}
    summary = curate_run(unfiltered, pool=AWKWARD / "images", budget=99, until="retrain")

    assert set(column(run, "member")) == readable
    assert {expected[name] for name in column(run, "member", "skipped.parquet")} == {"unreadable"}
    assert summary["stages"]["embed"]["counts"]["skipped"] == 3
    assert summary["stages"]["retrain"]["counts"]["images"] == 28 + len(readable)

    table = pq.read_table(run / "embeddings/pool")
    same = vectors_of(table)[[expected[name] == "same" for name in table["member"].to_pylist()]]
    assert (same @ same.T).min() > 0.99

    for sample in webdataset.WebDataset(str(run / "shards/000000.tar"), shardshuffle=False):
        assert (AWKWARD / "images" / json.loads(sample["json"])["curate"]["member"]).read_bytes() in sample.values()

    reference = Image.open(AWKWARD / "reference.png").convert("RGB")
    wanted = {"same": reference, "gray": reference.convert("L").convert("RGB")}
    for record, (data, box) in exported_picks(Run.read(str(run))):
        if target := wanted.get(expected[record["member"]]):
            assert np.abs(np.asarray(picture(data, box, 112), float) - np.asarray(target)).mean() < 6, record["member"]
