"""Kinds of object that the seed set lacks, in a pool whose other objects are of its own kinds."""

import numpy as np

from .fitted import Fitted, place
from .neighbours.search import nearest, quantise
from .space import in_slices, main_block

FAMILIAR = 0.75
"""A pool, or a scene, is like the seed set's if this share of its objects is on target."""
KIN = 10
"""An object is of a kind, and no oddity, if this many of its nearest are off target too."""
MOST_TRIED = 1024


def are_on_target(fitted: Fitted, rows: np.ndarray) -> np.ndarray:
    """(N,) for rows of features (N, D)."""
    return in_slices(lambda some: place(fitted, some).on_target[:, None], rows, np.arange(len(rows)))[:, 0] > 0


def of_new_kinds(fitted: Fitted, sample: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    """Some rows of a pool's `sample` (M, D) that lie amid others that are off target, if most of it is on target.

    None is nearer to one of the `unwanted` rows (U, D) than to the seed set.
    """
    on_target = are_on_target(fitted, sample)
    strangers = np.flatnonzero(~on_target)[:MOST_TRIED]
    if len(strangers) <= KIN or on_target.mean() < FAMILIAR:
        return strangers[:0]
    width = fitted.seed.shape[1]
    embeddings = in_slices(lambda some: quantise(main_block(some, width)), sample, np.arange(len(sample)))
    own = embeddings[strangers]
    has_kin = ~on_target[nearest(own, embeddings, KIN + 1)[1]].any(axis=1)
    to_unwanted = nearest(own, quantise(main_block(unwanted, width)), 1)[0]
    is_unwanted = (to_unwanted >= nearest(own, fitted.seed, 1)[0]).any(axis=1)
    return strangers[has_kin & ~is_unwanted]


def in_familiar_scenes(on_target: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether each of N images with these `counts` of objects has one off target beside others, mostly on target."""
    familiar = np.add.reduceat(on_target.astype(int), np.cumsum(counts) - counts)
    return familiar >= np.maximum(FAMILIAR * (counts - 1), 1)
