"""Fit concepts and proximity on the seed set and a sample of the pool, and score pool images against them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from curate.scoring.kmeans import kmeans
from curate.scoring.search import nearest, snap, unit


@dataclass(frozen=True)
class Fitted:
    """Landmarks are the seed images followed by the sample. A pool image inherits from its nearest landmark."""

    landmarks: np.ndarray  # (L, D)
    proximity: np.ndarray  # (L,)
    concepts: np.ndarray  # (L, R) its concept in each of R clusterings
    seed_count: np.ndarray  # (K,) seed images in each concept
    display: np.ndarray  # (L,)
    seed_concept: np.ndarray  # (S,)


def fit(
    seed: np.ndarray,
    sample: np.ndarray,
    sample_ids: np.ndarray,
    *,
    pool_size: int,
    rng_seed: int,
    seed_labels: np.ndarray | None = None,
    avoid: np.ndarray | None = None,
) -> Fitted:
    """Fit on the seed set (S, D) and the surveyed sample (M, D), sorted by id."""
    n, rng = len(seed), np.random.default_rng(rng_seed)
    landmarks = snap(np.concatenate([seed, sample]))
    x = unit(landmarks - landmarks.mean(0))
    similarity, near = nearest(x, x, 11)
    graph = sp.csr_array(
        (similarity.clip(1e-3).ravel() ** 3, near.ravel(), np.arange(len(x) + 1) * near.shape[1]), (len(x),) * 2
    )
    graph = graph.maximum(graph.T)
    step = sp.diags_array(1 / graph.sum(1)) @ graph
    reach = (np.arange(len(x)) < n).astype(np.float32)
    for _ in range(40):
        reach[n:] = 0.8 * (step @ reach)[n:]
    for _ in range(2):
        x = unit(0.3 * x + 0.7 * (step @ x))
    x = unit(x @ np.linalg.svd(x.T @ x)[0][:, :128])
    concepts = np.stack(
        [nearest(x, kmeans(x, k, rng), 1)[1][:, 0] + 200 * i for i, k in enumerate([60, 100, 200] * 3)], 1
    )
    centres = kmeans(x[:n], min(50, 1 + n // 10), rng)
    centres = centres[np.unique(nearest(x[:n], centres, 1)[1])]
    display = nearest(x, centres, 1)[1][:, 0]
    count = np.bincount(concepts[:n].ravel(), minlength=concepts.max() + 1)
    return Fitted(landmarks, reach, concepts, count, display, display[:n].copy())


def score(fitted: Fitted, block: np.ndarray, ids: np.ndarray) -> dict[str, np.ndarray]:
    """Columns (N,) for one block (N, D) of the pool."""
    block = snap(block)
    landmark = nearest(block, fitted.landmarks, 1)[1][:, 0]
    similarity, rows = nearest(block, fitted.landmarks[: len(fitted.seed_concept)], 1)
    count = fitted.seed_count[fitted.concepts[landmark]]
    seeded = (count > 0).mean(1)
    return {
        "proximity": (seeded**2 * np.sqrt(fitted.proximity[landmark])).astype(np.float32),
        "rarity": (2 / (2 + count.sum(1) / (count > 0).sum(1).clip(1))).astype(np.float32),
        "on_target": seeded > 0.5,
        "concept": fitted.display[landmark].astype(np.int32),
        "nearest_seed": rows[:, 0].astype(np.int32),
        "seed_similarity": similarity[:, 0].clip(-1, 1),
    }
