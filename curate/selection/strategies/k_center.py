"""Always the pool image farthest from the seed set and from the picks so far."""

from functools import partial

import numpy as np

from ...scoring.neighbours.search import quantise
from ..kcenter import distance_to_nearest, k_center
from ..pool import Choice, Columns, concatenate, take, top_of
from ..strategy import Request, Strategy

K_CENTER_CANDIDATES = 100_000
"""The farthest images that one scan of the pool keeps."""


def by_k_center(request: Request) -> Choice:
    """Exact K-center over a pool of any size.

    A scan keeps only the farthest images. Picks among them are right while they lie at least as far as every image
    that the scan left out; after that it scans again.
    """
    pool = request.pool
    chosen = np.concatenate([request.seed, request.owned_embeddings])
    left = request.budget
    blocks: list[Columns] = []
    while True:
        taken = np.concatenate([np.empty(0, np.uint64), *(block["id"] for block in blocks)])
        size = max(K_CENTER_CANDIDATES, left) + len(taken)
        images = pool.scan(partial(top_of, "gap", size), partial(distance_to_nearest, chosen, 1))
        whole_pool = len(images["id"]) < size
        floor = -np.inf if whole_pool else images["gap"].min()
        images = take(images, ~np.isin(images["id"], taken))
        embeddings = pool.embeddings(images)
        rows, distances = k_center(quantise(embeddings), quantise(chosen), left, images["gap"])
        sure = max(1, int((distances >= floor).sum()))
        blocks.append(take(images, rows[:sure]) | {"diversity": distances[:sure]})
        chosen = np.concatenate([chosen, embeddings[rows[:sure]]])
        left -= sure
        if whole_pool or not left:
            return Choice(concatenate(blocks))


STRATEGY = Strategy(
    by_k_center,
    "The farthest from all chosen before it.",
    "Others lay farther from all that was chosen.",
    uses_fit=False,
    scans_distances="to the seed set and the picks",
)
