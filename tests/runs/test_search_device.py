"""The search keeps to the run's device."""

from curate.scoring.neighbours import search


def test_device_cpu_keeps_the_search_off_the_gpu(curate_run, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(search, "GPU_PAIRS", 1)
    monkeypatch.setattr(search, "_gpu", lambda: asked.append(True))
    curate_run(device="cpu", until="score")
    assert not asked
    curate_run(out=tmp_path / "auto", until="score")
    assert asked
