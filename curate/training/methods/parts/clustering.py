"""SpCL's self-paced clustering: DBSCAN on k-reciprocal Jaccard distances, keeping only what is stable."""

import numpy as np
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.neighbors import sort_graph_by_row_values

from ....scoring.neighbours.search import nearest

MARGIN = 0.02
"""How much tighter and looser the radii are under which a cluster must hold."""
LEAST_MEMBERS = 4
PASSING = 0.9


def jaccard_distances(x: np.ndarray, k: int, within: float) -> sparse.csr_array:
    """Zhong et al. 2017, arXiv:1701.08398, between unit rows (N, F): a graph (N, N) of the distances up to `within`."""
    ranked = nearest(x, x, k)[1]  # (N, k)
    # Among many copies an image may not find itself, and would be left without any neighbour.
    ranked[:, 0] = np.where((ranked == np.arange(len(x))[:, None]).any(axis=1), ranked[:, 0], np.arange(len(x)))

    def links(count: int) -> sparse.csr_array:
        columns = ranked[:, :count]
        starts = np.arange(len(x) + 1) * columns.shape[1]
        return sparse.csr_array((np.ones(columns.size), columns.flatten(), starts), shape=(len(x), len(x)))

    mutual, close = (each.multiply(each.T) for each in (links(k), links(round(k / 2) + 1)))
    # A neighbour brings its own close neighbours along, if over two thirds of them are already there.
    trusted = (mutual @ close.T).multiply(mutual).tocoo()
    trusted.data = (3 * trusted.data > 2 * close.sum(axis=1)[trusted.col]).astype(float)
    weights = sparse.csr_array(mutual + trusted @ close)
    weights.eliminate_zeros()
    for row, place in enumerate(map(slice, weights.indptr[:-1], weights.indptr[1:])):
        nearness = np.exp(2 * x[weights.indices[place]] @ x[row])
        weights.data[place] = nearness / nearness.sum()
    averaged = max(1, k // 5)
    return _overlap_distances(links(averaged) @ weights / averaged, within)


def _overlap_distances(weights: sparse.csr_array, within: float) -> sparse.csr_array:
    """1 - sum of minima / sum of maxima, between rows that sum to 1. Only rows that share a column are compared."""
    by_column = weights.tocsc()
    columns = []
    distances = []
    for place in map(slice, weights.indptr[:-1], weights.indptr[1:]):
        starts = by_column.indptr[weights.indices[place]]
        counts = by_column.indptr[weights.indices[place] + 1] - starts
        entries = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        minima = np.minimum(by_column.data[entries], np.repeat(weights.data[place], counts))
        shared = np.bincount(by_column.indices[entries], minima)
        columns.append(np.flatnonzero(shared >= 2 * (1 - within) / (2 - within)))
        distances.append((1 - shared[columns[-1]] / (2 - shared[columns[-1]])).clip(0))
    starts = np.cumsum([0, *map(len, columns)])
    return sparse.csr_array((np.concatenate(distances), np.concatenate(columns), starts), shape=weights.shape)


def self_paced_groups(x: np.ndarray, k: int, radius: float, threshold: float) -> tuple[np.ndarray, float]:
    """`stable_groups` of unit rows (N, F)."""
    graph = sort_graph_by_row_values(jaccard_distances(x, k, radius + MARGIN), warn_when_not_sorted=False)
    usual, tight, loose = (
        DBSCAN(radius + change, min_samples=LEAST_MEMBERS, metric="precomputed").fit_predict(graph)
        for change in (0, -MARGIN, MARGIN)
    )
    return stable_groups(usual, tight, loose, threshold)


def stable_groups(
    usual: np.ndarray, tight: np.ndarray, loose: np.ndarray, threshold: float
) -> tuple[np.ndarray, float]:
    """Each image's group (N,) from 0, an outlier being a group of one, from three clusterings with -1 for noise.

    A cluster stays if its independence reaches `threshold`, which is also returned. While it is negative, the first
    clusters that are found set it.
    """
    groups = _numbered(usual)

    def agreement(other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Intersection over union of each image's two clusters (N,), and the best in each group (G,)."""
        both = _sizes(groups * len(groups) + other)
        own = both / (_sizes(groups) + _sizes(other) - both)
        best = np.zeros(groups.max() + 1)
        np.maximum.at(best, groups, own)
        return own, best

    (compactness, best) = agreement(_numbered(tight))
    (_, independence) = agreement(_numbered(loose))
    if threshold < 0 and len(found := independence[np.bincount(groups) > 1]):
        threshold = float(np.quantile(found, 1 - PASSING, method="lower"))
    # The threshold is kept in float32 between epochs.
    kept = (independence[groups] >= threshold - 1e-6) & (compactness >= best[groups])
    return _numbered(np.where(kept, groups, -1)), threshold


def without_outliers(groups: np.ndarray) -> np.ndarray:
    """Groups as clusters from 0, with -1 for every group of one."""
    clusters = np.full(len(groups), -1)
    clustered = _sizes(groups) > 1
    clusters[clustered] = _numbered(groups[clustered])
    return clusters


def _numbered(clusters: np.ndarray) -> np.ndarray:
    return np.unique(np.where(clusters < 0, len(clusters) + np.arange(len(clusters)), clusters), return_inverse=True)[1]


def _sizes(groups: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return counts[places]
