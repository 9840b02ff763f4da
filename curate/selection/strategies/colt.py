"""COLT (Bai et al., ICLR 2023) in one shot: pool images near the sparse clusters of the seed set."""

from functools import partial
from itertools import combinations

import numpy as np
from scipy.special import softmax

from ...scoring.batching import in_random_batches
from ...scoring.neighbours.search import unit
from ...scoring.sparse_clusters import sparse_clusters
from ..pool import Choice, Columns, Pool, highest, take
from ..strategy import Projection, Request, Strategy

BATCH = 256
SHUFFLES = 5
TEMPERATURE = 0.2


def batch_density(a: np.ndarray, b: np.ndarray, temperature: float, largest: int = 10) -> np.ndarray:
    """The softmax mass (N,) on each image's `largest` closest negatives. a and b (N, Z) are unit views."""
    n = len(a)
    z = np.concatenate([a, b])
    logits = z @ z.T / temperature
    np.fill_diagonal(logits, -np.inf)
    negative = ~np.tile(np.eye(n, dtype=bool), (2, 2))
    mass = softmax(logits, axis=1)[negative].reshape(2, n, 2 * n - 2).mean(axis=0)
    return np.sort(mass, axis=1)[:, -largest:].sum(axis=1)


def density(views: np.ndarray, temperature: float, rng: np.random.Generator) -> np.ndarray:
    """Mean `batch_density` (S,) over pairs of views (V, S, Z) and shuffles. Low means tail."""

    def once(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return in_random_batches(lambda rows: batch_density(a[rows], b[rows], temperature), len(a), BATCH, rng)

    return np.mean([once(a, b) for a, b in list(combinations(views, 2)) * SHUFFLES], axis=0)


def plain_contrast(seed: np.ndarray, rng_seed: int) -> tuple[np.ndarray, Projection]:
    """Densities and their space without images: there are no views, so each seed row is its own positive."""
    return density(np.stack([seed, seed]), TEMPERATURE, np.random.default_rng(rng_seed)), unit


def _similarities(centres: np.ndarray, project: Projection, embeddings: np.ndarray) -> Columns:
    return {"to_centres": project(embeddings) @ centres.T}


def _nearest_each(count: int, columns: Columns) -> np.ndarray:
    """The rows that are among the `count` nearest to any one centre."""
    return np.unique([highest(values, columns["id"], count) for values in columns["to_centres"].T])


def colt(
    pool: Pool, seed: np.ndarray, seed_density: np.ndarray, project: Projection, budget: int, rng: np.random.Generator
) -> Choice:
    """Each cluster, in order, takes the unused images nearest its centre. seed (S, D), seed_density (S,)."""
    centres, budgets = sparse_clusters(project(seed), seed_density, budget, rng)
    images = pool.scan(partial(_nearest_each, budget), partial(_similarities, centres, project))
    rows = []
    free = np.ones(len(images["id"]), bool)
    for values, count in zip(images.pop("to_centres").T, budgets, strict=True):
        left = np.flatnonzero(free)
        rows.append(left[highest(values[left], images["id"][left], count)])
        free[rows[-1]] = False
    return Choice(take(images, np.concatenate(rows)))


def by_colt(request: Request) -> Choice:
    rng = np.random.default_rng(request.rng_seed)
    return colt(request.pool, request.seed, *request.contrast(), request.budget, rng)


STRATEGY = Strategy(
    by_colt,
    "Near a sparse part of the seed set.",
    "Others lay nearer the sparse parts of the seed set.",
    uses_fit=False,
    uses_contrast=True,
)
