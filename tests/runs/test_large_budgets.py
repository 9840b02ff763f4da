"""A large budget is picked in parts."""

import heapq
from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp

import curate
from curate.scoring.search import snap, unit
from curate.selection import fill, parts
from curate.selection.greedy import Field, greedy
from curate.stages import stored_pool
from tests.pictures import column


@pytest.mark.parametrize("budget", [1, 40, 199, 500])
def test_parts_give_the_picks_of_merged_endless_streams(budget):
    rng = np.random.default_rng(budget)
    worth = rng.uniform(size=200) * np.repeat([50, 1, 1, 1], 50)  # the first part deserves far more than its share
    shares = sp.csr_array(np.eye(8)[rng.integers(8, size=200)])
    field = Field(snap(unit(rng.normal(size=(200, 16)))), worth, np.zeros(200), shares, np.ones(8), np.zeros(8), 1, 1.5)
    rows = np.split(np.arange(200), [50, 60, 130])
    streams = [[(gain, part[row]) for gain, row, _ in greedy(field.of(part))] for part in rows]
    expected = [row for _, row in islice(heapq.merge(*streams, key=lambda pick: -pick[0]), budget)]
    assert parts.best_of_parts(field, rows, budget, map)[:, 1].tolist() == expected


def test_a_stopped_selection_keeps_its_finished_parts(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(8, 32))
    for name, count in [("seed", 80), ("pool", 800)]:
        np.save(tmp_path / f"{name}.npy", centres[np.arange(count) % 8] + 0.5 * rng.normal(size=(count, 32)))
    monkeypatch.setattr(fill, "PART_SIZE", 200)
    written, write = [], stored_pool.write_arrays

    def stop_at_the_third(location, arrays):
        written.append(location)
        if len(written) == 3:
            raise KeyboardInterrupt
        write(location, arrays)

    def run(out):
        curate.run(tmp_path / "seed.npy", tmp_path / "pool.npy", 100, tmp_path / out)
        return column(tmp_path / out, "id")

    expected = run("unbroken")
    monkeypatch.setattr(stored_pool, "write_arrays", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        run("stopped")
    assert run("stopped") == expected
    assert written.count(written[0]) == written.count(written[1]) == 1
    assert written.count(written[2]) == 2
