"""Group the seed set into concepts, for people to look at and for cutting a large budget into partitions.

`smooth` holds images' unit rows, the seed images' first, each averaged with its neighbours.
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


def completed_labels(smooth: np.ndarray, labels: np.ndarray, seeds: int) -> np.ndarray:
    """The labels (seeds,) of the first rows, or -1, where a row without one takes that of a close row.

    So a class's size is not just its count of labels. `labels` (N,) are negative where no class is known.
    """
    known = labels >= 0
    completed = labels[:seeds].astype(np.int64)
    missing = completed < 0
    if known.any():
        labelled = smooth[known]
        similarity, rows = nearest(smooth[:seeds][missing], labelled, 1, build_ivf(labelled, missing.sum()))
        completed[missing] = np.where(similarity[:, 0] >= SAME_CONCEPT, labels[known][rows[:, 0]], -1)
    return completed


def concepts_of(smooth: np.ndarray, labels: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Each seed image's concept (S,): its label, or else a cluster numbered after the `classes`."""
    concept = labels.astype(np.int32)
    unlabelled = labels < 0
    if unlabelled.any():
        cluster = np.unique(_clusters(smooth[unlabelled], rng), return_inverse=True)[1]
        concept[unlabelled] = classes + cluster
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
