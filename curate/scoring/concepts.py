"""Group the seed set: into concepts for people to look at, and into the slots that picks fill.

A slot is a labelled class, or one seed image without a label. The more picks a slot has, the less another is worth.
`smooth` (S, W) holds the seed images' unit rows, each averaged with its neighbours.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from .neighbours.kmeans import build_ivf, kmeans
from .neighbours.search import nearest, quantise

MOST_LINKED = 2500
"""Average linkage needs all pairs, so more rows than this are first reduced to this many k-means centres."""
SAME_CONCEPT = 0.6
"""The cosine between smoothed rows from which seed images count as one concept."""


def completed_labels(smooth: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Labels (S,), -1 where unknown, extended to close images, so that a class's size is not just its label count."""
    if labels is None or (labels < 0).all():
        return np.full(len(smooth), -1)
    known = labels >= 0
    labels = labels.astype(np.int64)
    labelled = smooth[known]
    similarity, rows = nearest(smooth[~known], labelled, 1, build_ivf(labelled, (~known).sum()))
    labels[~known] = np.where(similarity[:, 0] >= SAME_CONCEPT, labels[known][rows[:, 0]], -1)
    return labels


def concepts_of(smooth: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each seed image's concept (S,): its label, or else a cluster numbered after the labels."""
    concept = labels.astype(np.int32)
    unlabelled = labels < 0
    if unlabelled.any():
        cluster = np.unique(_clusters(smooth[unlabelled], rng), return_inverse=True)[1]
        concept[unlabelled] = labels.max() + 1 + cluster
    return concept


def _clusters(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Average linkage, which leaves a rare concept small and a common one whole, where k-means would even them out."""
    if len(x) > MOST_LINKED:
        centres = quantise(kmeans(x, MOST_LINKED, rng, iterations=2))
        return _clusters(centres, rng)[nearest(x, centres, 1)[1][:, 0]]
    if len(x) == 1:
        return np.zeros(1, int)
    distances = squareform((1 - x @ x.T).clip(0), checks=False)
    return fcluster(linkage(distances, "average"), 1 - SAME_CONCEPT, "distance")


def slots_of(labels: np.ndarray) -> np.ndarray:
    """Each seed image's slot (S,): one for each labelled class, and one for each other image."""
    codes = np.where(labels >= 0, labels, labels.max() + 1 + np.arange(len(labels)))
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)
