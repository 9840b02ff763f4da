"""Pseudo-labels: the classes of unlabelled images, guessed from stored features. These are functions of arrays.

The guesses come from the space that the fit learns, where neighbours share a class far more often than under any one
encoder. A network that learns from them is thus taught more than it knew. Of C + 1 columns, the last is "not mine".
"""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.special import softmax

from ..scoring.neighbours.graph import neighbours, tight_walk

RIDGE = 2.0
SHARPNESS = 10.0
"""Turns a ridge regression's outputs, about 0 to 1, into logits whose chances are about as high as its accuracy."""
ROUNDS = 3
NEIGHBOURS = 20
ON_TARGET = 0.65
OFF_TARGET = 0.35
"""A pool image is taken for the user's above the one proximity, and for a stranger below the other."""
LEAST_CHANCE = 0.4
"""An image is left out unless its likeliest class has this chance."""
NEGLIGIBLE = 0.02
MOST_GUESSED = 6000
STRANGERS_SHARE = 0.25
LEAST_ROOM = 32
"""Guessed strangers are at most that share of the other images, or this many."""


def one_hot(labels: np.ndarray, columns: int) -> sp.csr_array:
    """(N, columns) for class numbers (N,). The row of a -1 is empty."""
    rows = np.flatnonzero(labels >= 0)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, labels[rows])), (len(labels), columns))


def balanced_ridge(x: np.ndarray, shares: sp.csr_array, total: float, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Weights (F, C) and a bias (C,) that take rows (N, F) to their classes, in which they have `shares` (N, C).

    Every class weighs the same, and all together as much as `total` images.
    """
    sizes = shares.sum(axis=0)
    shares = shares @ sp.diags_array(total / np.count_nonzero(sizes) / sizes.clip(1e-6))
    weight = shares.sum(axis=1)
    centre = weight @ x / total
    x = x - centre
    weights = scipy.linalg.solve((x.T * weight) @ x + ridge * np.eye(x.shape[1]), (shares.T @ x).T, assume_a="pos")
    return weights, shares.sum(axis=0) / total - centre @ weights


def class_chances(z: np.ndarray, labels: np.ndarray, proximity: np.ndarray, classes: int) -> np.ndarray:
    """Each image's chances (N, C), if it is in one of the classes, by self-training a linear classifier on z (N, W).

    `labels` (N,) are class numbers, `classes` for "not mine", or -1.
    """
    is_open = labels < 0
    given = one_hot(np.where(labels < classes, labels, -1), classes)
    walk = tight_walk(neighbours(z, NEIGHBOURS)[1])

    def fitted_to(shares: sp.csr_array) -> np.ndarray:
        weights, bias = balanced_ridge(z, shares, given.sum(), RIDGE)
        return softmax(SHARPNESS * (z @ weights + bias).astype(np.float32), axis=1)

    chances = fitted_to(given)
    for _ in range(ROUNDS):
        chances[~is_open] = given[~is_open].toarray()
        agreed = ((chances + walk @ chances) / 2).clip(1e-6)
        trust = is_open * np.nan_to_num(proximity) * agreed.max(axis=1)
        chances = fitted_to(given + _sparse(agreed**2 / (agreed**2).sum(axis=1, keepdims=True) * trust[:, None]))
    return chances


def soft_targets(z: np.ndarray, labels: np.ndarray, proximity: np.ndarray, classes: int) -> sp.csr_array:
    """What each image is to be taught (N, C + 1). A row sums to one, or is empty if the image is in doubt.

    `proximity` (N,) is the chance that an image is the user's, or NaN to guess nothing. A given label stands.
    """
    chances = class_chances(z, labels, proximity, classes)
    is_open = labels < 0
    is_sure = is_open & (proximity >= ON_TARGET) & (chances.max(axis=1) >= LEAST_CHANCE)
    guessed = _sparse(np.column_stack([chances * is_sure[:, None], is_open & (proximity <= OFF_TARGET)]))
    targets = one_hot(labels, classes + 1) + guessed
    return sp.csr_array(sp.diags_array(1 / targets.sum(axis=1).clip(1e-6)) @ targets, dtype=np.float32)


def taught_rows(targets: sp.csr_array, is_given: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows to train on: all with a given label, and a bounded number with a guess, evenly over the classes."""
    best = targets.argmax(axis=1)
    is_guessed = ~is_given & (targets.sum(axis=1) > 0)
    is_stranger = best == targets.shape[1] - 1
    mine = np.flatnonzero(is_guessed & ~is_stranger)
    mine = mine[first_of_each(best[mine], rng.random(len(mine)), MOST_GUESSED)]
    room = max(LEAST_ROOM, int(STRANGERS_SHARE * (is_given.sum() + len(mine))))
    strangers = rng.permutation(np.flatnonzero(is_guessed & is_stranger))[:room]
    return np.sort(np.concatenate([np.flatnonzero(is_given), mine, strangers]))


def first_of_each(groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows, in rising order. The `groups` (N,) take turns to give their row with the lowest key."""
    order = np.lexsort((keys, groups))
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:count]])


def _sparse(values: np.ndarray) -> sp.csr_array:
    return sp.csr_array(np.where(values >= NEGLIGIBLE, values, 0))
