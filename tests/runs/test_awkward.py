"""Ordinary but awkward files, through embedding, export and training."""

import json

import numpy as np
import pillow_heif
import pyarrow.parquet as pq
import pytest
import webdataset

from curate.data import decode
from curate.data.annotations.labels import read_labelled
from curate.errors import InputError
from curate.runfolder.embeddings import vectors_of
from curate.runfolder.record import Run
from curate.stages.common.images import exported_picks, picture
from curate.stages.embed import plan
from curate.stages.embed.stage import Embed
from tests.data import awkward
from tests.pictures import column, encoded, pictures, write_folder, write_tar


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


def test_unread_files_are_listed_and_put_nothing_out_of_date(curate_run, tmp_path):
    pool = write_folder(tmp_path / "pool", pictures([8] * 3, start=100) | {"bad.png": b"?"})
    curate_run(pool=pool)
    picked = (tmp_path / "run/selection.parquet").stat().st_mtime_ns
    write_folder(pool, {"clip.mp4": b"?", "README.md": b"?"})
    counts = curate_run(pool=pool)["stages"]["embed"]["counts"]
    assert (counts["skipped"], counts["ignored"]) == (2, {".md": 1})
    assert column(tmp_path / "run", "member", "skipped.parquet") == ["bad.png", "clip.mp4"]
    assert Embed.describe(Run.read(str(tmp_path / "run"))).endswith("not pictures: 1 .md")
    assert (tmp_path / "run/selection.parquet").stat().st_mtime_ns == picked


@pytest.mark.parametrize("name", ["more.mp4", "more.7z", "more.zip", "more.tar", "z.png"])
def test_anything_unread_in_an_excluded_or_test_set_stops_the_run(curate_run, tmp_path, name):
    test = write_folder(tmp_path / "test/cat", pictures([2], start=900) | {name: b"?"}).parent
    with pytest.raises(InputError, match=f"(?s)excluded set.*{name}"):
        curate_run(exclude=test)
    assert not list(tmp_path.glob("run/embeddings/pool/*"))
    with pytest.raises(InputError, match=f"(?s)test set.*{name}"):
        read_labelled(str(test), is_test=True)


def test_installing_the_heic_extra_redoes_only_units_with_heic(curate_run, tmp_path, monkeypatch):
    pillow_heif.register_heif_opener()
    pool = write_tar(tmp_path / "pool/0.tar", pictures([8] * 3, start=100)).parent
    write_folder(pool, {"a.heic": encoded(awkward.reference(), "HEIF")})
    with monkeypatch.context() as without:
        without.setattr(plan, "find_spec", lambda name: None)
        without.setattr(decode, "_heic_is_ready", lambda: False)
        assert curate_run(pool=pool, until="embed")["stages"]["embed"]["counts"]["pool"] == 24
    before = set(tmp_path.glob("run/embeddings/*/*"))
    assert curate_run(pool=pool, until="embed")["stages"]["embed"]["counts"]["pool"] == 25
    assert len(set(tmp_path.glob("run/embeddings/*/*")) - before) == 1
