"""How COLT (Bai et al., ICLR 2023) divides a budget among the clusters of a seed set."""

import numpy as np
from scipy.special import softmax

from .neighbours.kmeans import kmeans
from .z_score import z_score

CLUSTERS = 10


def sparse_clusters(
    z: np.ndarray, density: np.ndarray, budget: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The centres (K, Z) of the unit rows z (S, Z), and each one's share (K,) of the budget. density is (S,)."""
    centres = kmeans(z, CLUSTERS, rng)
    used, cluster = np.unique((z @ centres.T).argmax(axis=1), return_inverse=True)
    return centres[used], cluster_budgets(np.bincount(cluster, density) / np.bincount(cluster), budget)


def cluster_budgets(mean_density: np.ndarray, budget: int) -> np.ndarray:
    """The budget divided among the clusters: the sparser one is, the more it gets. The last takes the remainder."""
    budgets = np.floor(softmax(-z_score(mean_density)) * budget).astype(int)
    budgets[-1] += budget - budgets.sum()
    return budgets
