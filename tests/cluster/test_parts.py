"""`curate embed --part I/N`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from curate import storage
from curate.errors import InputError
from curate.runfolder.record import Run
from curate.stages.common import encoder
from curate.stages.embed.array_state import ArrayPart, as_ranges
from tests.cluster.conftest import outcome
from tests.cluster.servers import wait_until


def no_more_embedding(monkeypatch):
    monkeypatch.setattr(
        "curate.stages.embed.image_steps.DecodeImage.__call__", lambda *_: pytest.fail("embedded again")
    )


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_parts_at_the_same_time_on_a_new_folder(job, gate, tmp_path, monkeypatch, request, place):
    out = tmp_path / "run" if place == "disk" else request.getfixturevalue("s3") and "s3://bucket/parts"
    with ThreadPoolExecutor(3) as threads:
        parts = [threads.submit(job.run, out, until="embed", part=f"{number}/3") for number in range(3)]
        try:
            wait_until(lambda: len(gate.arrivals()) == 3 or any(part.done() for part in parts))
            with pytest.raises(InputError, match="Another curate command"):
                job.run(out)
        finally:
            gate.open()
        assert not any(part.result()["complete"] for part in parts)
    no_more_embedding(monkeypatch)
    job.run(out)
    assert outcome(out) == job.expected
    assert Run.read(str(out)).encoder_passes == Run.read(f"{job.root}/reference").encoder_passes


def test_status_names_the_missing_parts_and_the_next_command_does_them(job, cli, tmp_path):
    out = tmp_path / "run"
    assert cli("embed", *job.flags(out), "--part", "2/5").returncode == 0
    (in_progress := out / "embeddings" / f".{'a' * 32}{storage.PARTIAL}").touch()
    assert cli("embed", *job.flags(out), "--part", "2/5").returncode == 0
    assert in_progress.exists()
    assert len(list(out.glob("embeddings/*/*.parquet"))) == 2
    assert "1 of 5 parts done; missing parts: 1,3-5" in cli("status", out).stdout
    assert json.loads(cli("status", out, "--json").stdout)["missing_parts"] == [1, 3, 4, 5]

    assert cli("export", out).returncode == 0
    assert outcome(out) == job.expected
    assert "parts" not in cli("status", out).stdout.replace(str(out), "")
    before = (out / "run.json").read_bytes()
    assert cli("embed", *job.flags(out), "--part", "1/5").returncode == 0
    assert (out / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"part": "2/3"}, "the number of parts = 2"),
        ({"image_size": 48}, "encoder.image_size = 32"),
        ({"settings": {"embed.precision": "float32"}}, "embed.precision = auto"),
    ],
)
def test_parts_must_agree(job, tmp_path, change, named):
    job.run(tmp_path, until="embed", part="1/2")
    before = Path(tmp_path, "run.json").read_bytes()
    with pytest.raises(InputError, match=named):
        job.run(tmp_path, **{"until": "embed", "part": "2/2"} | change)
    assert Path(tmp_path, "run.json").read_bytes() == before


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_part_on_other_hardware_takes_the_first_ones_precision(job, tmp_path, monkeypatch, overtaken):
    def first():
        monkeypatch.setattr(encoder, "_fastest_precision", lambda device: "float32")
        job.run(tmp_path, until="embed", part="1/2")

    def slower_part(device):
        if overtaken:
            first()
        return "bfloat16"

    if not overtaken:
        first()
    monkeypatch.setattr(encoder, "_fastest_precision", slower_part)
    assert job.run(tmp_path, until="embed", part="2/2")["missing_parts"] == []
    no_more_embedding(monkeypatch)
    assert job.run(tmp_path, until="embed")["complete"]
    assert Run.read(str(tmp_path)).resolved["embed.precision"] == "float32"


@pytest.mark.parametrize(
    "change",
    [
        *({"part": text} for text in ("3/2", "0/0", "-1/2", "1", "/4", "a/b")),
        {"until": "select"},
        {"pool": "/no/such/pool"},
        {"settings": {"encoder.pretrained": False}},
    ],
)
def test_a_refused_part_leaves_no_folder(job, tmp_path, change):
    with pytest.raises(InputError):
        job.run(tmp_path / "new" / "run", **{"until": "embed", "part": "1/2"} | change)
    assert list(tmp_path.iterdir()) == []


def test_numbers():
    assert ArrayPart.parse("0/4") == ArrayPart.parse(" 4 / 4") == ArrayPart(4, 4)
    assert as_ranges([1, 2, 3, 5, 7, 8]) == "1-3,5,7-8"
