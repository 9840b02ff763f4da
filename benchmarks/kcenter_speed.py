"""`curate.select`'s exact K-center against lightly-mundig's: python benchmarks/kcenter_speed.py

Both pick 10,000 of 60,000 x 384 clustered unit rows, of which 2,000 are chosen beforehand.
"""

import time
from collections.abc import Callable

import numpy as np
from lightly_mundig import Selection

import curate
from curate.scoring.neighbours.search import unit

ROWS = 60_000
WIDTH = 384
CHOSEN = 2_000
BUDGET = 10_000


def ours(x: np.ndarray) -> np.ndarray:
    return curate.select(x[:CHOSEN], x[CHOSEN:], BUDGET, "k-center").indices + CHOSEN


def mundig(x: np.ndarray) -> np.ndarray:
    selection = Selection()
    selection.add_diversifying_strategy(x, 1.0)
    rows = np.array(selection.run_selection(list(range(CHOSEN)), ROWS, CHOSEN + BUDGET))
    return rows[rows >= CHOSEN]


def timed(rule: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    start = np.array([time.perf_counter(), time.process_time()])
    rows = rule(x)
    seconds = np.array([time.perf_counter(), time.process_time()]) - start
    print(f"{rule.__name__}: {seconds[0]:.1f} s, {seconds[1]:.1f} CPU s", flush=True)
    return rows, seconds


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = unit(rng.normal(size=(200, WIDTH))[rng.integers(200, size=ROWS)] + rng.normal(size=(ROWS, WIDTH)))
    rows, seconds = timed(ours, x)
    peer_rows, peer_seconds = timed(mundig, x)
    wall, cpu = peer_seconds / seconds
    print(f"{wall:.1f} times as fast, {cpu:.1f} in CPU time; {np.isin(rows, peer_rows).mean():.1%} of the picks agree")
