"""The first step of the fit: find the seed set's bursts and strays, and the part of the pool that matters to it.

All rows are quantised unit embeddings of the main encoder, and distances are cosine distances.
"""

import math

import numpy as np
import scipy.sparse as sp

from .neighbours.graph import neighbours
from .neighbours.kmeans import build_ivf
from .neighbours.search import Search, quantise, unit

POOL_NEIGHBOURS = 40
"""This many pool images around every seed image are always fitted on, however unlike the other seed images it is."""
SLACK = 1.1
"""So are those up to this many times as far from it as the last of them."""
BURST = 0.35
"""Frames of one burst are closer than this share of the distance at which different images begin."""
KIN = 5
"""The distance to this nearest seed image says how far an image is from the rest, even if it has a few kin."""
PARTNER = 0.85
"""Two seed images are partners, of one kind, if they are closer than this share of that distance for both."""
USUAL_LONELINESS = 0.75
"""Loneliness is the distance to the nearest other seed image over that to the twentieth pool image."""
LONELY = 1.7
"""A pair are no partners if they are this many times lonelier than usual: the pool then holds far closer kin."""
OUTLYING = 1.5
"""A stray's distance from the rest, in upper-quartile deviations, times its excess of loneliness, is above this."""
LEAST_EXCESS = 0.25
"""So an image that is far enough from the rest is a stray even if the pool holds nothing like it."""
SHARED_NEIGHBOURS = 0.25
"""Two seed images with this share of their pool neighbours in common are partners too."""
MOST_STRAYS = 0.1
"""Where a larger share of the seed set has no partner, that is its nature, and none is a stray."""


def burst_leaders(seed: np.ndarray, to_pool: np.ndarray, search: Search) -> np.ndarray:
    """For each seed image (S,), the row of the first image of its burst, which may be its own.

    `to_pool` (S, K) holds the distances to the nearest pool images. Bursts are joined by their means, which evens
    out the frames' noise, and keeps a slow pan from chaining into one burst.
    """
    some = seed[:: math.ceil(len(seed) / 500)]
    between_strangers = np.median(1 - some @ some.T)
    reach = (BURST * np.minimum(_nth(to_pool, KIN), between_strangers)).clip(2e-3)
    leader = np.arange(len(seed))
    while len(rows := np.unique(leader)) > 1:
        similarity, near = neighbours(quantise(burst_means(seed, leader)[rows]), 16, search=search)
        joins = (1 - similarity <= reach[rows, None]) & (near < np.arange(len(rows))[:, None])
        if not joins.any():
            break
        new = np.arange(len(seed))
        for index in np.flatnonzero(joins.any(axis=1)):
            earlier = rows[near[index, joins[index]]]
            new[rows[index]] = earlier[new[earlier] == earlier].min(initial=rows[index])
        leader = new[leader]
    return leader


def burst_means(seed: np.ndarray, leader: np.ndarray) -> np.ndarray:
    """In each leader's row of (S, D), the mean of its burst as a unit row."""
    count = len(seed)
    return unit(sp.csc_array((np.ones(count, np.float32), leader, np.arange(count + 1)), (count, count)) @ seed)


def strays_among(seed: np.ndarray, to_pool: np.ndarray, around: np.ndarray, search: Search) -> np.ndarray:
    """Which seed images (S,) lie outside the rest, and have no partner of their kind. Bursts must be gone.

    `around` (S, K) are the rows of the nearest pool images, at the distances `to_pool`.
    """
    if len(seed) * MOST_STRAYS < 2:
        return np.zeros(len(seed), bool)
    similarity, near = neighbours(seed, KIN, search=search)
    to_seeds = 1 - similarity
    to_rest = to_seeds[:, -1]
    to_pool_kin = _nth(to_pool, POOL_NEIGHBOURS // 2).clip(1e-3)
    median, quartile = np.quantile(to_rest, [0.5, 0.75])
    deviations = (to_rest - median) / max(quartile - median, 0.05 * median, 1e-3)
    # An odd member of a kind is far from the pool too. A stray has kin in the pool, and none in the seed set.
    loneliness = to_seeds[:, 0] / to_pool_kin
    loneliness /= max(np.median(loneliness), USUAL_LONELINESS)
    strays = deviations.clip(0) * (loneliness - 1).clip(LEAST_EXCESS) > OUTLYING

    is_mutual = (near[near] == np.arange(len(seed))[:, None, None]).any(axis=2)
    partners = (is_mutual & (to_seeds < PARTNER * np.minimum(to_rest[:, None], to_rest[near]))).sum(axis=1)
    strays &= ~((partners > 1) | ((partners == 1) & (loneliness < LONELY)))
    # Two images that are far apart may still lie in one cluster of the pool.
    for row in np.flatnonzero(strays & (to_pool_kin < PARTNER * to_rest)):
        strays[row] = np.isin(around[near[row]], around[row]).mean(axis=1).max() < SHARED_NEIGHBOURS
    return strays & (strays.mean() <= MOST_STRAYS)


def within_reach(seed: np.ndarray, sample: np.ndarray, to_pool: np.ndarray, search: Search) -> np.ndarray:
    """Which pool images (M,) are about as near a seed image as nineteen in twenty seed images are to their kin.

    A seed image of a looser kind than the rest reaches a little beyond its own pool neighbours.
    """
    if len(seed) <= 2 * KIN:
        return np.ones(len(sample), bool)
    usual = np.quantile(1 - neighbours(seed, KIN, search=search)[0][:, -1], 0.95)
    reach = np.maximum(usual, SLACK * _nth(to_pool, POOL_NEIGHBOURS))
    similarity, rows = search(sample, seed, 1, build_ivf(seed, len(sample), search))
    return 1 - similarity[:, 0] <= reach[rows[:, 0]]


def _nth(distances: np.ndarray, rank: int) -> np.ndarray:
    """The distance (S,) to the neighbour of this rank, or to the last one. With no neighbour it is 1."""
    return distances[:, :rank][:, -1] if distances.size else np.ones(len(distances), np.float32)
