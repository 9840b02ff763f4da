"""Greedy K-center: again and again, the candidate farthest from everything chosen."""

import numpy as np

from ..scoring.neighbours.search import nearest, quantise
from .pool import Columns

ROUND_SIZE = 512
"""One round of the loop picks among this many of the farthest candidates."""
CENTRES_AT_ONCE = 256
"""A candidate is compared with this many centres, before it is asked again whether it can still win."""


def k_center(
    candidates: np.ndarray, chosen: np.ndarray, budget: int, to_chosen: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `budget` rows of `candidates` (C, D) in the order picked, and each one's cosine distance at its turn.

    `chosen` (S, D) is what is there from the start; both have unit rows. `to_chosen` (C,) are the distances to the
    nearest of those, if they are known. Ties go to the lower row.

    The picks are exactly those of a loop that recomputes every distance after every pick. Distances only fall, so an
    old one is a bound, and only the candidates that seem farthest need theirs brought up to date. A round then picks
    among the farthest few, until a candidate outside them could win.
    """
    budget = min(budget, len(candidates))
    closest = np.full(len(candidates), -1, np.float32)  # the largest cosine with the first `seen` centres
    if to_chosen is not None:
        closest = 1 - to_chosen
    elif len(chosen):
        closest = nearest(candidates, chosen, 1)[0][:, 0]
    seen = np.zeros(len(candidates), np.int64)
    centres = np.empty((budget, candidates.shape[1]), candidates.dtype)
    rows = np.empty(budget, np.int64)
    distances = np.empty(budget, np.float32)
    done = 0
    while done < budget:
        order = _lowest(closest, ROUND_SIZE + 1)
        near = np.sort(order[:ROUND_SIZE])
        near = near[np.isfinite(closest[near])]
        if (seen[near] < done).any():
            _catch_up(candidates, centres[:done], closest, seen)
            continue
        # The farthest candidate outside the round, as (cosine, row), so that comparing tuples also settles ties.
        rival = (closest[order[ROUND_SIZE]], order[ROUND_SIZE]) if len(order) > ROUND_SIZE else (np.inf, -1)
        local = closest[near]
        vectors = candidates[near]
        between = vectors @ vectors.T
        while done < budget:
            best = local.argmin()
            if not (local[best], near[best]) < rival:
                break
            rows[done] = near[best]
            centres[done] = vectors[best]
            distances[done] = max(0, 1 - local[best])
            np.maximum(local, between[best], out=local)
            local[best] = np.inf
            done += 1
        closest[near] = local
        seen[near] = done
    return rows, distances


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` lowest values, in rising order. Ties go to the lower row."""
    count = min(count, len(values))
    rows = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return rows[np.argsort(values[rows], kind="stable")[:count]]


def _catch_up(candidates: np.ndarray, centres: np.ndarray, closest: np.ndarray, seen: np.ndarray) -> None:
    """Compare the candidates that seem farthest with the centres that they have not seen, while they still do."""
    rows = _lowest(closest, 4 * ROUND_SIZE)
    rows = rows[np.isfinite(closest[rows])]
    line = closest[rows[-1]]
    for start in range(seen[rows].min(), len(centres), CENTRES_AT_ONCE):
        end = min(start + CENTRES_AT_ONCE, len(centres))
        behind = rows[(seen[rows] < end) & (closest[rows] <= line)]
        if len(behind):
            unseen = centres[max(start, seen[behind].min()) : end]
            closest[behind] = np.maximum(closest[behind], (unseen @ candidates[behind].T).max(axis=0))
            seen[behind] = end


def distance_to_nearest(chosen: np.ndarray, sign: int, embeddings: np.ndarray) -> Columns:
    """The column "gap": `sign` times each embedding's cosine distance to the nearest chosen row."""
    return {"gap": sign * (1 - nearest(quantise(embeddings), quantise(chosen), 1)[0][:, 0])}
