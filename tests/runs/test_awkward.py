"""Ordinary but awkward files, through embedding, export and training."""

import json

import numpy as np
import pyarrow.parquet as pq
import webdataset

from curate.runfolder.embeddings import vectors_of
from curate.runfolder.record import Run
from curate.stages.common.images import exported_picks, picture
from tests.data import awkward
from tests.pictures import column


def test_every_file_behaves_as_expected_in_every_stage(curate_run, tmp_path):
    images = tmp_path / "images"
    expected = awkward.write_awkward_files(images)
    readable = {name for name, kind in expected.items() if kind in ("same", "gray", "readable")}
    run = tmp_path / "run"
    unfiltered = {"filter.duplicates": False, "filter.junk": False}
    summary = curate_run(unfiltered, pool=images, budget=99, until="retrain")

    assert set(column(run, "member")) == readable
    assert {expected[name] for name in column(run, "member", "skipped.parquet")} == {"unreadable"}
    assert summary["stages"]["embed"]["counts"]["skipped"] == 3
    assert summary["stages"]["retrain"]["counts"]["images"] == 28 + len(readable)

    table = pq.read_table(run / "embeddings/pool")
    same = vectors_of(table)[[expected[name] == "same" for name in table["member"].to_pylist()]]
    assert (same @ same.T).min() > 0.99

    exported = list(webdataset.WebDataset(str(run / "shards/000000.tar"), shardshuffle=False))
    assert len(exported) == len(readable)
    for sample in exported:
        assert (images / json.loads(sample["json"])["curate"]["member"]).read_bytes() in sample.values()

    reference = awkward.reference()
    wanted = {"same": reference, "gray": reference.convert("L").convert("RGB")}
    picks = list(exported_picks(Run.read(str(run))))
    assert len(picks) == len(readable)
    for record, (data, box) in picks:
        if target := wanted.get(expected[record["member"]]):
            difference = np.abs(np.asarray(picture(data, box, 112), float) - np.asarray(target)).mean()
            assert difference < awkward.TOLERANCE, record["member"]
