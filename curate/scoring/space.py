"""The space that images are compared in: the directions along which neighbours agree and strangers differ.

This is linear discriminant analysis with each image's nearest neighbours in place of its class. It plays down pose,
colour and background, which vary within a concept.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from .neighbours.graph import neighbours, plain_walk
from .neighbours.search import quantise, unit

WIDTH = 128
"""The most directions that are kept."""
SHRINKAGE = 0.2
"""The scatter between neighbours is regularised by at least this share of its mean variance."""
MOST_IMAGES = 24_000
"""The space is learnt from at most about this many images."""


class Space(NamedTuple):
    """A linear map. Its directions are quantised unit rows, so that a row's projection does not depend on its block."""

    directions: np.ndarray  # (W, D)
    scales: np.ndarray  # (W,)
    origin: np.ndarray  # (W,)

    def project(self, x: np.ndarray) -> np.ndarray:
        """Quantised unit rows (N, W) for embeddings (N, D)."""
        z = np.empty((len(x), len(self.scales)), np.float32)
        for start in range(0, len(x), 8192):
            chunk = slice(start, start + 8192)
            z[chunk] = quantise(unit((quantise(x[chunk]) @ self.directions.T - self.origin) * self.scales))
        return z


def learn_space(seed: np.ndarray, sample: np.ndarray) -> Space:
    """The space for the seed set (S, D) and a sample of the pool (M, D)."""
    stride = math.ceil((len(seed) + len(sample)) / MOST_IMAGES)
    x = quantise(np.concatenate([seed[::stride], sample[::stride]]))
    count, width = x.shape
    # A few images say little about the mean or the spread: with them the space stays close to the embeddings'.
    centre = quantise(x.sum(0, dtype=float) / (count + 10))
    x = quantise(unit(x - centre))
    # How each image differs from the mean of its neighbours stands in for the scatter within classes.
    residual = quantise(x - plain_walk(neighbours(x, 10)[1]) @ x).astype(float)
    within = residual.T @ residual
    total = x.astype(float).T @ x.astype(float)
    within += ((SHRINKAGE + width / count) * np.trace(within) / width + 1e-6) * np.eye(width)
    axes = scipy.linalg.eigh(total, within, subset_by_index=(max(0, width - WIDTH), width - 1))[1].T
    scales = np.linalg.norm(axes, axis=1)
    directions = quantise(axes / scales[:, None])
    return Space(directions, (scales / scales.max()).astype(np.float32), directions @ centre)
