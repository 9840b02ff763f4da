"""What labels add to the fit: each node's likely classes, where a classifier fails, and what "not mine" rules out."""

import numpy as np
import scipy.sparse as sp

from .constants import Constants
from .fitted import Cover
from .landmarks import NOT_MINE, UNKNOWN, Graph
from .neighbours.kmeans import build_ivf
from .neighbours.search import Search, quantise, unit

VOTERS = 16
"""A node's class is guessed from this many of the nearest images whose class is known."""
MOST_ANSWERS = 4000
"""The correction by answers solves a dense system, and so takes no more than this many."""
MOST_CLASSES = 1000
"""With more, no classifier is fitted to find the images that it gets wrong."""


def class_cover(graph: Graph, seed_class: np.ndarray, constants: Constants, search: Search) -> Cover:
    """The classes as things to cover. Its shares are each node's chances of being in each class.

    `seed_class` (seeds,) is a label or, for a seed image without one, a concept numbered after the labels.
    """
    classes = np.concatenate([seed_class, graph.labels[graph.seeds :]])
    known = np.flatnonzero(classes >= 0)
    sizes = np.bincount(classes[known])
    z = quantise(unit(graph.z + graph.smooth))
    similarity, near = search(z, z[known], VOTERS, build_ivf(z[known], len(z), search))
    voted = classes[known][near]
    # A large class has more voters nearby by its size alone, so each of them counts for less.
    votes = np.exp((similarity - similarity[:, :1]) / constants.vote_width) / sizes[voted] ** constants.vote_balance
    votes[known] = voted[known] == classes[known, None]
    votes /= votes.sum(axis=1, keepdims=True).clip(1e-12)
    starts = np.arange(len(z) + 1) * near.shape[1]
    shares = sp.csr_array((votes.ravel().astype(np.float32), voted.ravel(), starts), (len(z), len(sizes)))
    shares.sum_duplicates()
    # Answered images are not counted here. They are earlier picks, and add their cover as all picks do.
    seed_sizes = np.bincount(seed_class, minlength=len(sizes))
    return Cover(shares, np.ones(len(sizes)), seed_sizes + constants.class_head_start, constants.class_saturation)


def surprise(graph: Graph, chances: sp.csr_array) -> np.ndarray:
    """How far (N,) a linear classifier on the main embeddings, fitted to today's labels, misses each node's class."""
    known = np.flatnonzero(graph.is_mine)  # a seed image without a label stands for its concept
    if chances.shape[1] > MOST_CLASSES:
        return np.ones(len(graph.z))
    x = graph.embeddings - graph.embeddings[known].mean(axis=0)
    scatter = x[known].T.astype(float) @ x[known]
    ridge = (np.trace(scatter) / len(known) + 1e-6) * np.eye(len(scatter))
    targets = chances[known]
    mean = targets.mean(axis=0)
    weights = np.linalg.solve(scatter + ridge, (targets.T @ x[known]).T).astype(np.float32)
    fitted = np.concatenate([chances[rows].multiply(x[rows] @ weights + mean).sum(axis=1) for rows in _slices(len(x))])
    return (1 - fitted).clip(0.05, 1)


def corrected(proximity: np.ndarray, graph: Graph, constants: Constants) -> np.ndarray:
    """The chances (N,) of being on target, moved towards the answers nearby by kernel regression on their errors."""
    asked = graph.seeds + np.flatnonzero(graph.labels[graph.seeds :] != UNKNOWN)[-MOST_ANSWERS:]
    if not len(asked):
        return proximity
    z = quantise(unit(graph.z + graph.smooth))

    def kernel(rows: slice | np.ndarray) -> np.ndarray:
        return np.exp((z[rows] @ z[asked].T - 1) / constants.answer_width)

    errors = (graph.labels[asked] != NOT_MINE) - proximity[asked]
    weights = np.linalg.solve(kernel(asked).astype(float) + constants.answer_noise * np.eye(len(asked)), errors)
    change = np.concatenate([kernel(rows) @ weights for rows in _slices(len(z))])
    factor = 1 + change / proximity.clip(1e-12)
    # Evidence against counts twice: what was turned down looked rare, and would win the next picks at any fair chance.
    # Evidence for does not vouch for an image that is far from everything known.
    factor = np.where(factor < 1, factor.clip(0.01) ** 2, factor.clip(max=20))
    return (proximity * factor).clip(max=1).astype(np.float32)


def _slices(count: int) -> list[slice]:
    return [slice(start, start + 4096) for start in range(0, count, 4096)]
