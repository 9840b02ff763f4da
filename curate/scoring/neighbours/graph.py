"""Random walks on nearest-neighbour graphs. A walk is a sparse (N, N) matrix whose rows sum to one."""

import numpy as np
import scipy.sparse as sp

from .kmeans import build_ivf
from .search import Search, nearest


def neighbours(
    x: np.ndarray, k: int, among: int | None = None, search: Search = nearest
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `k` nearest other rows, out of the first `among` rows or all: their cosines and rows, best first.

    Where there is only one row to choose from, it is everyone's neighbour, its own too.
    """
    base = x[:among]
    similarity, rows = search(x, base, k + 1, build_ivf(base, len(x), search))
    if len(base) == 1:
        return similarity, rows
    # Among duplicates a row need not find itself first, or at all.
    others = np.argsort(rows == np.arange(len(x))[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(similarity, others, 1), np.take_along_axis(rows, others, 1)


def plain_walk(near: np.ndarray) -> sp.csr_array:
    """Steps to any of the neighbours `near` (N, k), or back along such an edge, with equal chances."""
    edges = _edges(near, 0)
    return _normalised(edges.maximum(edges.T))


def tight_walk(near: np.ndarray) -> sp.csr_array:
    """Steps between images that list each other, which seldom leaves a concept. Weak edges keep outliers attached."""
    edges = _edges(near, 0.3)
    closest = _edges(near[:, :5], 0)
    return _normalised(edges.minimum(edges.T) + 0.1 * (closest + closest.T) + sp.eye_array(len(near), dtype=np.float32))


def wide_walk(near: np.ndarray) -> sp.csr_array:
    """Steps along any edge, mostly to the first few neighbours, which also reaches a concept's fringe."""
    edges = _edges(near, 1)
    return _normalised(edges + edges.T)


def spread(walk: sp.csr_array, values: np.ndarray, steps: int) -> np.ndarray:
    """For each start, the mean of `values` (N, ...) where the walk ends. Rows missing from `values` count as zero."""
    result = np.zeros((walk.shape[0], *values.shape[1:]), np.float32)
    result[: len(values)] = values
    for _ in range(steps):
        result = walk @ result
    return result


def _edges(near: np.ndarray, decay: float) -> sp.csr_array:
    """An edge to each neighbour, which weighs its rank to the power of -`decay`."""
    count, k = near.shape
    weights = np.tile(np.arange(1, k + 1, dtype=np.float32) ** -decay, count)
    return sp.csr_array((weights, near.flatten(), np.arange(count + 1) * k), (count, count))


def _normalised(edges: sp.csr_array) -> sp.csr_array:
    return (sp.diags_array(1 / edges.sum(1)) @ edges).tocsr()
