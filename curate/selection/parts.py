"""Picking a large budget in independent parts, which may run anywhere, and merging their picks by gain."""

import math
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from .greedy import Field, greedy

Job = tuple[Field, int]
Map = Callable[[Callable[[Job], np.ndarray], Iterable[Job]], Iterable[np.ndarray]]
"""Like the built-in `map`."""

MARGIN = 1.5
"""A part first makes this many times its even share of the picks."""


def partition(concept: np.ndarray, parts: int) -> np.ndarray:
    """A part (C,) below `parts` for each candidate. Concepts (C,) stay whole, and parts get similar sizes."""
    sizes, filled = np.bincount(concept), np.zeros(parts, np.int64)
    part = np.zeros(len(sizes), np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        part[index] = filled.argmin()
        filled[part[index]] += sizes[index]
    return part[concept]


def first_picks(job: Job) -> np.ndarray:
    """Rows (count, 3) of gain, candidate and distance."""
    field, count = job
    return np.array(list(islice(greedy(field), count))).reshape(-1, 3)


def best_of_parts(field: Field, parts: list[np.ndarray], budget: int, each: Map) -> np.ndarray:
    """The `budget` picks of highest gain, as `first_picks` gives them, among parts given by their candidates' rows."""
    total, found = sum(map(len, parts)), [np.empty((0, 3))] * len(parts)
    asked = {number: min(budget, math.ceil(MARGIN * budget * len(rows) / total)) for number, rows in enumerate(parts)}
    merged = np.empty((0, 3))
    while asked:
        jobs = ((field.of(parts[number]), count) for number, count in asked.items())
        for number, picks in zip(asked, (each if len(parts) > 1 else map)(first_picks, jobs), strict=True):
            found[number] = np.column_stack([picks[:, 0], parts[number][picks[:, 1].astype(int)], picks[:, 2]])
        merged = np.concatenate(found)
        order = np.argsort(-merged[:, 0], kind="stable")[:budget]
        merged, ends = merged[order], np.cumsum(list(map(len, found)))
        # Gains never rise within a part, so only one whose last pick was taken can have more to give.
        asked = {
            int(number): min(budget, 2 * len(found[number]))
            for number in np.flatnonzero(np.isin(ends - 1, order))
            if len(found[number]) < min(budget, len(parts[number]))
        }
    return merged
