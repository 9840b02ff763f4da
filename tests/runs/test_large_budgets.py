"""A large fit and a large budget are cut into jobs."""

import heapq
from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp

import curate
from curate.scoring.fitted import Cover
from curate.scoring.neighbours import kmeans
from curate.scoring.neighbours.search import quantise, unit
from curate.selection import fill, partitioned
from curate.selection.greedy import Candidates, greedy
from curate.stages.common import job_cache
from tests.pictures import column


@pytest.mark.parametrize("budget", [1, 40, 199, 500])
def test_partitions_give_the_picks_of_merged_endless_streams(budget):
    rng = np.random.default_rng(budget)
    worth = rng.uniform(size=200) * np.repeat([50, 1, 1, 1], 50)  # the first partition deserves far more than its share
    cover = Cover(sp.csr_array(np.eye(8)), np.ones(8), np.ones(8), 1.5)
    z = quantise(unit(rng.normal(size=(200, 16))))
    candidates = Candidates(z, worth, np.zeros(200), rng.integers(8, size=200), (cover,), 1)
    rows = np.split(np.arange(200), [50, 60, 130])
    streams = [[(gain, partition[row]) for gain, row, _ in greedy(candidates.of(partition))] for partition in rows]
    expected = [row for _, row in islice(heapq.merge(*streams, key=lambda pick: -pick[0]), budget)]
    assert partitioned.best_of_partitions(candidates, rows, budget, map)[:, 1].tolist() == expected


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the picks of a run that is small, but takes the routes of a large one."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(8, 32))
    for name, count in [("seed", 80), ("pool", 800)]:
        np.save(tmp_path / f"{name}.npy", centres[np.arange(count) % 8] + 0.5 * rng.normal(size=(count, 32)))
    monkeypatch.setattr(fill, "PARTITION_SIZE", 200)
    monkeypatch.setattr(kmeans, "EXACT_BASE", 100)
    monkeypatch.setattr(kmeans, "EXACT_PAIRS", 0)

    def picks(out, **options):
        curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 100, tmp_path / out, **options)
        return column(tmp_path / out, "id"), column(tmp_path / out, "gain")

    return picks


def test_searches_on_the_workers_change_no_pick(run, tmp_path, monkeypatch):
    expected = run("whole")
    monkeypatch.setattr(job_cache, "QUERIES", 300)
    assert run("cut", workers=2) == expected
    assert [path.name for path in (tmp_path / "cut/work/score").rglob("*.*")] == ["fitted.safetensors"]
    assert not (tmp_path / "cut/work/picking").exists()


@pytest.mark.parametrize("step", ["fitting", "picking"])
def test_a_stopped_stage_keeps_its_finished_jobs(run, monkeypatch, step):
    expected, written, write = run("unbroken"), [], job_cache.write_arrays

    def stop_at_the_sixth(location, arrays):
        if step in location.split("/"):
            written.append(location)
            if len(written) == 6:
                raise KeyboardInterrupt
        write(location, arrays)

    monkeypatch.setattr(job_cache, "QUERIES", 300)
    monkeypatch.setattr(job_cache, "write_arrays", stop_at_the_sixth)
    with pytest.raises(KeyboardInterrupt):
        run("stopped")
    assert run("stopped") == expected
    assert [location for location in set(written) if written.count(location) > 1] == [written[5]]
