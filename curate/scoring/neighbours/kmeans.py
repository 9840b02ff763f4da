"""Spherical k-means, and the inverted-file (IVF) index that is built with it."""

import math

import numpy as np
import scipy.sparse as sp

from .search import EXACT, IvfIndex, Search, nearest, quantise, unit

POINTS_PER_CENTRE = 256
LISTS_PER_ROOT = 8
"""A base of B rows gets this many times √B inverted lists.

With fewer lists than the data has clusters, half of a row's neighbours are missed.
"""
LISTS_PER_ROW = 24
"""A row is entered in the lists of this many nearest centres, so that a query need probe only one list."""
EXACT_PAIRS = 1 << 30
"""An exact search of this many pairs takes a few seconds."""
EXACT_BASE = 2048
"""A base this small is searched exactly however many queries come."""


def kmeans(
    x: np.ndarray, k: int, rng: np.random.Generator, *, iterations: int = 10, search: Search = nearest
) -> np.ndarray:
    """Unit centres (min(k, N), D) of the unit rows `x` (N, D), by Lloyd's method from a k-means++ start."""
    k = min(k, len(x))
    if not k:
        return unit(x[:0])
    x = quantise(_at_most(x, POINTS_PER_CENTRE * k, rng))
    centres = _kmeans_plus_plus(_at_most(x, 1024 + 4 * k, rng), k, rng)
    for _ in range(iterations):
        cluster = search(x, quantise(centres), 1)[1][:, 0]
        membership = sp.csc_array((np.ones(len(x), np.float32), cluster, np.arange(len(x) + 1)), (k, len(x)))
        sums = membership @ x
        used = sums.any(1)
        centres[used] = unit(sums[used])
    return unit(centres)


def build_ivf(base: np.ndarray, queries: float = math.inf, search: Search = nearest) -> IvfIndex:
    """An IVF index for searching the quantised rows `base` (B, D) `queries` times, or `EXACT` if that will do.

    A query is compared with 8√B centres and then about 3√B rows.
    """
    if len(base) <= EXACT_BASE or len(base) * queries <= EXACT_PAIRS:
        return EXACT
    rng = np.random.default_rng(0)
    count = LISTS_PER_ROOT * math.isqrt(len(base))
    sample = _at_most(base, 40 * count, rng)
    centres = quantise(kmeans(sample, count, rng, iterations=4, search=search))
    listed = search(base, centres, LISTS_PER_ROW)[1]
    order = np.argsort(listed, axis=None, kind="stable")
    starts = np.searchsorted(listed.ravel()[order], np.arange(len(centres) + 1))
    return IvfIndex(centres, starts, (order // listed.shape[1]).astype(np.int32))


def _at_most(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return x if len(x) <= count else x[np.sort(rng.choice(len(x), count, replace=False))]


def _kmeans_plus_plus(x: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """`k` rows, each drawn in proportion to its cosine distance from those drawn before."""
    distance = np.full(len(x), 2.0)
    rows = []
    for draw in rng.random(k):
        total = distance.cumsum()
        rows.append(np.searchsorted(total, draw * total[-1]))
        np.minimum(distance, (1 - x @ x[rows[-1]]).clip(1e-9), out=distance)
    return x[rows]
