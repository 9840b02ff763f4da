"""Greedy K-center: again and again, the candidate farthest from everything chosen."""

import numpy as np

from ..scoring.neighbours.search import nearest, quantise
from .pool import Columns

ROUND_SIZE = 1024
"""One round of the loop picks among this many of the farthest candidates."""


def k_center(candidates: np.ndarray, chosen: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `budget` rows of `candidates` (C, D) in the order picked, and each one's cosine distance at its turn.

    `chosen` (S, D) is what is there from the start; both have unit rows. Ties go to the lower row.

    The picks are exactly those of a loop that recomputes every distance after every pick. Distances only fall, so a
    round picks among the farthest few until a candidate outside them could win. It then updates all candidates with
    one matrix product.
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
        near = np.sort(order[:ROUND_SIZE])
        # The farthest candidate outside the round, as (cosine, row), so that comparing tuples also settles ties.
        rival = (closest[order[ROUND_SIZE]], order[ROUND_SIZE]) if len(order) > ROUND_SIZE else (np.inf, -1)
        local = closest[near]
        between = candidates[near] @ candidates[near].T
        start = done
        while done < budget:
            best = local.argmin()
            if not (local[best], near[best]) < rival:
                break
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
