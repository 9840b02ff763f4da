"""Picking a large budget in independent parts, which may run anywhere, and merging their picks by gain."""

import math
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from .greedy import Field, greedy

PickJob = tuple[Field, int]
Arrays = tuple[np.ndarray, ...]
Map = Callable[[Callable[[PickJob], Arrays], Iterable[PickJob]], Iterable[Arrays]]
"""Like the built-in `map`."""

MARGIN = 1.5
"""A part first makes this many times its even share of the picks."""


def partition(concept: np.ndarray, parts: int) -> np.ndarray:
    """A part (C,) below `parts` for each candidate. Concepts (C,) stay whole, and parts get similar sizes."""
    sizes = np.bincount(concept)
    filled = np.zeros(parts, np.int64)
    part = np.zeros(len(sizes), np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        part[index] = filled.argmin()
        filled[part[index]] += sizes[index]
    return part[concept]


def first_picks(job: PickJob) -> Arrays:
    """Their gains, rows and distances, each (count,)."""
    field, count = job
    return tuple(np.array(list(islice(greedy(field), count))).reshape(-1, 3).T)


def best_of_parts(field: Field, parts: list[np.ndarray], budget: int, each: Map) -> np.ndarray:
    """Gain, row and distance (budget, 3) of the best picks among parts, which are given by their candidates' rows."""
    total = sum(map(len, parts))
    found = [np.empty((0, 3))] * len(parts)
    asked = {number: min(budget, math.ceil(MARGIN * budget * len(rows) / total)) for number, rows in enumerate(parts)}
    merged = np.empty((0, 3))
    while asked:
        jobs = ((field.of(parts[number]), count) for number, count in asked.items())
        results = (each if len(parts) > 1 else map)(first_picks, jobs)
        for number, (gain, rows, distance) in zip(asked, results, strict=True):
            found[number] = np.column_stack([gain, parts[number][rows.astype(int)], distance])
        merged = np.concatenate(found)
        order = np.argsort(-merged[:, 0], kind="stable")[:budget]
        merged = merged[order]
        ends = np.cumsum(list(map(len, found)))
        # Gains never rise within a part, so only one whose last pick was taken can have more to give.
        asked = {
            int(number): min(budget, 2 * len(found[number]))
            for number in np.flatnonzero(np.isin(ends - 1, order))
            if len(found[number]) < min(budget, len(parts[number]))
        }
    return merged
