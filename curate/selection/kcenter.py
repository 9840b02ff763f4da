"""Greedy K-center: again and again, the candidate farthest from everything chosen."""

import numpy as np

from ..scoring.neighbours.search import nearest, quantise
from .pool import Columns

CONTENDERS = 1024


def k_center(candidates: np.ndarray, chosen: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `budget` rows of `candidates` (C, D) in the order picked, and each one's cosine distance at its turn.

    `chosen` (S, D) is what is there from the start; both have unit rows. Ties go to the lower row.

    The picks are a plain loop's, made in rounds. Distances only fall, so a round picks among the farthest few until an
    outsider could win, and then brings everyone up to date with one matrix product.
    """
    budget = min(budget, len(candidates))
    closest = np.full(len(candidates), -1, np.float32)
    if len(chosen):
        closest = nearest(candidates, chosen, 1)[0][:, 0]
    rows = np.empty(budget, np.int64)
    distances = np.empty(budget, np.float32)
    done = 0
    while done < budget:
        order = np.argsort(closest, kind="stable")
        near = np.sort(order[:CONTENDERS])
        rival = (closest[order[CONTENDERS]], order[CONTENDERS]) if len(order) > CONTENDERS else (np.inf, -1)
        local = closest[near]
        between = candidates[near] @ candidates[near].T
        start = done
        while done < budget and (local[best := local.argmin()], near[best]) < rival:
            rows[done] = near[best]
            distances[done] = max(0, 1 - local[best])
            np.maximum(local, between[best], out=local)
            local[best] = np.inf
            done += 1
        np.maximum(closest, nearest(candidates, candidates[rows[start:done]], 1)[0][:, 0], out=closest)
        closest[rows[start:done]] = np.inf
    return rows, distances


def distance_to_nearest(chosen: np.ndarray, sign: int, embeddings: np.ndarray) -> Columns:
    """The column "gap": `sign` times each embedding's cosine distance to the nearest chosen row."""
    return {"gap": sign * (1 - nearest(quantise(embeddings), quantise(chosen), 1)[0][:, 0])}
