"""Spherical k-means."""

import numpy as np
import scipy.sparse as sp

from curate.scoring.search import nearest, snap, unit

POINTS_PER_CENTRE = 256


def kmeans(x: np.ndarray, k: int, rng: np.random.Generator, *, iterations: int = 10) -> np.ndarray:
    """Unit centres (min(k, N), D) of the unit rows `x` (N, D), by Lloyd's method from random rows."""
    k = min(k, len(x))
    if len(x) > POINTS_PER_CENTRE * k:
        x = x[np.sort(rng.choice(len(x), POINTS_PER_CENTRE * k, replace=False))]
    x = snap(x)
    centres = x[rng.choice(len(x), k, replace=False)]
    for _ in range(iterations if k else 0):
        cluster = nearest(x, snap(centres), 1)[1][:, 0]
        sums = sp.csc_array((np.ones(len(x), np.float32), cluster, np.arange(len(x) + 1)), (k, len(x))) @ x
        used = sums.any(1)
        centres[used] = unit(sums[used])
    return unit(centres)
