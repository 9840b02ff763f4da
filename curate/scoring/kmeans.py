"""Spherical k-means, and the inverted file that it gives a search."""

import math

import numpy as np
import scipy.sparse as sp

from .search import Cells, nearest, snap, unit

POINTS_PER_CENTRE = 256
CELLS_PER_ROW = 8
EXACT_PAIRS = 1 << 30
"""An exact search of this many pairs takes a few seconds."""
EXACT_BASE = 2048
"""A base this small is searched exactly however many queries come."""


def kmeans(x: np.ndarray, k: int, rng: np.random.Generator, *, iterations: int = 10) -> np.ndarray:
    """Unit centres (min(k, N), D) of the unit rows `x` (N, D), by Lloyd's method from a k-means++ start."""
    k = min(k, len(x))
    if not k:
        return unit(x[:0])
    x = snap(_some(x, POINTS_PER_CENTRE * k, rng))
    centres = _spread(_some(x, 1024 + 4 * k, rng), k, rng)
    for _ in range(iterations):
        cluster = nearest(x, snap(centres), 1)[1][:, 0]
        sums = sp.csc_array((np.ones(len(x), np.float32), cluster, np.arange(len(x) + 1)), (k, len(x))) @ x
        used = sums.any(1)
        centres[used] = unit(sums[used])
    return unit(centres)


def cells_of(base: np.ndarray, queries: float = math.inf) -> Cells:
    """Cells for searching the snapped rows `base` (B, D) with that many queries; none if exact search will do.

    There are √B cells and a row is listed in its nearest few, so a query meets about 8√B rows.
    """
    if len(base) <= EXACT_BASE or len(base) * queries <= EXACT_PAIRS:
        return Cells(base[:0].copy(), np.zeros(1, np.int64), np.empty(0, np.int32))
    rng, count = np.random.default_rng(0), math.isqrt(len(base))
    centres = snap(kmeans(_some(base, 40 * count, rng), count, rng, iterations=4))
    listed = nearest(base, centres, CELLS_PER_ROW)[1].ravel()
    order = np.argsort(listed, kind="stable")
    starts = np.searchsorted(listed[order], np.arange(count + 1))
    return Cells(centres, starts, (order // CELLS_PER_ROW).astype(np.int32))


def _some(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return x if len(x) <= count else x[np.sort(rng.choice(len(x), count, replace=False))]


def _spread(x: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """`k` rows, each drawn in proportion to its cosine distance from those drawn before."""
    distance, rows = np.full(len(x), 2.0), []
    for draw in rng.random(k):
        total = distance.cumsum()
        rows.append(np.searchsorted(total, draw * total[-1]))
        np.minimum(distance, (1 - x @ x[rows[-1]]).clip(1e-9), out=distance)
    return x[rows]
