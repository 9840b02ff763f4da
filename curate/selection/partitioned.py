"""Picking a large budget in independent partitions, which may run anywhere, and merging their picks by gain."""

import math
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from .greedy import Candidates, greedy

PickJob = tuple[Candidates, int]
"""One partition's candidates, and how many picks to make among them."""
Arrays = tuple[np.ndarray, ...]
Map = Callable[[Callable[[PickJob], Arrays], Iterable[PickJob]], Iterable[Arrays]]
"""Like the built-in `map`."""

MARGIN = 1.5
"""A partition first makes this many times its even share of the picks."""


def assign_partitions(concept: np.ndarray, count: int) -> np.ndarray:
    """Each candidate's partition (C,), one of `count`. Concepts (C,) stay whole, and partitions get similar sizes."""
    sizes = np.bincount(concept)
    filled = np.zeros(count, np.int64)
    partition = np.zeros(len(sizes), np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        partition[index] = filled.argmin()
        filled[partition[index]] += sizes[index]
    return partition[concept]


def first_picks(job: PickJob) -> Arrays:
    """The gains, rows and distances of a partition's first picks, each (count,)."""
    candidates, count = job
    picks = list(islice(greedy(candidates), count))
    return tuple(np.array(picks).reshape(-1, 3).T)


def best_of_partitions(candidates: Candidates, partitions: list[np.ndarray], budget: int, each: Map) -> np.ndarray:
    """Gain, row and distance (budget, 3) of the best picks over all `partitions`, each an array of candidate rows.

    `each` runs the partitions' jobs. A partition that may have more good picks is asked again, for twice as many.
    """
    total = sum(map(len, partitions))
    found = [np.empty((0, 3))] * len(partitions)
    asked = {
        number: min(budget, math.ceil(MARGIN * budget * len(rows) / total)) for number, rows in enumerate(partitions)
    }
    merged = np.empty((0, 3))
    while asked:
        jobs = ((candidates.of(partitions[number]), count) for number, count in asked.items())
        run_jobs: Map = each if len(partitions) > 1 else map
        results = run_jobs(first_picks, jobs)
        for number, (gain, rows, distance) in zip(asked, results, strict=True):
            found[number] = np.column_stack([gain, partitions[number][rows.astype(int)], distance])
        merged = np.concatenate(found)
        order = np.argsort(-merged[:, 0], kind="stable")[:budget]
        merged = merged[order]
        ends = np.cumsum(list(map(len, found)))
        # Gains never rise within a partition, so only one whose last pick was taken can have more to give.
        asked = {
            int(number): min(budget, 2 * len(found[number]))
            for number in np.flatnonzero(np.isin(ends - 1, order))
            if len(found[number]) < min(budget, len(partitions[number]))
        }
    return merged
