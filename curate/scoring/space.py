"""The space that images are compared in: the directions along which neighbours agree and strangers differ.

An image's row joins one or more *blocks* of features, such as two encoders' embeddings. Each block is partly whitened,
and weighed by how well it tells this seed set's concepts apart. Linear discriminant analysis, with each image's nearest
neighbours in place of its class, then plays down pose, colour and background, which vary within a concept.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from .neighbours.graph import neighbours, plain_walk
from .neighbours.search import groups, nearest, quantise, unit

WIDTH = 96
"""The most directions that are kept."""
BLOCK_WIDTH = 192
"""The most principal components that are kept of one block."""
WHITENING = 0.35
"""A component is divided by this power of its variance. Full whitening, at 0.5, would raise the noise as well."""
LEAST_LIFT = 0.02
"""Added to every block's lift. It is about what chance gives, so that blocks without any lift weigh the same."""
SHRINKAGE = 0.2
"""The scatter between neighbours is regularised by at least this share of its mean variance."""
MOST_IMAGES = 24_000
"""The space is learnt from at most about this many images."""
SLICE_ROWS = 1024


class Space(NamedTuple):
    """A linear map. Its directions are quantised unit rows, so that a row's projection does not depend on its block."""

    directions: np.ndarray  # (W, D)
    scales: np.ndarray  # (W,)
    origin: np.ndarray  # (W,)

    def project(self, x: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Quantised unit rows (N, W) for embeddings (N, D), or for those `rows` of them."""
        return in_slices(self._project, x, np.arange(len(x)) if rows is None else rows)

    def _project(self, x: np.ndarray) -> np.ndarray:
        return quantise(unit((quantise(x) @ self.directions.T - self.origin) * self.scales))


def in_slices(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`function(x[rows])`, for a function of single rows. It spares the memory of several copies of a large `x`."""
    first = function(x[rows[:SLICE_ROWS]])
    result = np.empty((len(rows), first.shape[1]), first.dtype)
    result[:SLICE_ROWS] = first
    for start in range(SLICE_ROWS, len(rows), SLICE_ROWS):
        result[start : start + SLICE_ROWS] = function(x[rows[start : start + SLICE_ROWS]])
    return result


def main_block(rows: np.ndarray, width: int) -> np.ndarray:
    """The first `width` columns of unit rows, as unit rows: the main encoder's embeddings."""
    return rows if rows.shape[1] == width else unit(rows[:, :width])


def learn_space(seed: np.ndarray, sample: np.ndarray, blocks: Sequence[int], labels: np.ndarray) -> Space:
    """The space for the seed set (S, D) and a sample of the pool (M, D), whose rows join blocks of these widths.

    `labels` (S + M,) are the classes that are known, and -1 for the other images.
    """
    stride = math.ceil((len(seed) + len(sample)) / MOST_IMAGES)
    labels = np.concatenate([labels[: len(seed) : stride], labels[len(seed) :: stride]])
    seed = seed[::stride]
    x = quantise(np.concatenate([seed, sample[::stride]])).astype(float)
    # A few images say little about the mean or the spread: with them the space stays close to the embeddings'.
    centre = quantise(x.sum(0) / (len(x) + 10))
    x -= centre
    maps = []
    weighted = []
    for block in np.split(x, np.cumsum(blocks)[:-1], axis=1):
        whiten = _whitening(block)
        white = block @ whiten
        weight = (LEAST_LIFT + _lift(quantise(unit(white)), len(seed))) ** 2 if len(blocks) > 1 else 1
        maps.append(weight * whiten)
        weighted.append(weight * white)
    axes = (scipy.linalg.block_diag(*maps) @ _discriminants(quantise(unit(np.hstack(weighted))), labels)).T
    scales = np.linalg.norm(axes, axis=1)
    directions = quantise(axes / scales[:, None])
    return Space(directions, (scales / scales.max()).astype(np.float32), directions @ centre)


def _whitening(x: np.ndarray) -> np.ndarray:
    """A map (D, B) to the partly whitened principal components of centred rows (N, D), of mean square length one."""
    count, width = x.shape
    if count < width:  # the smaller of the two eigenproblems
        variance, vectors = _largest_eigenpairs(x @ x.T, BLOCK_WIDTH)
        components = x.T @ vectors / np.sqrt(variance.clip(1e-9))
        components = components[:, variance > 1e-6] if (variance > 1e-6).any() else np.eye(width, 1)
        variance = variance[-components.shape[1] :]
    else:
        variance, components = _largest_eigenpairs(x.T @ x, BLOCK_WIDTH)
    variance = variance.clip(1e-9) / count
    # With few images the variances are noise, and the floor under them rises until they are left alone.
    floor = (SHRINKAGE + width / count) * variance.sum() / min(count, width)
    scale = (variance + floor) ** -WHITENING
    if variance.sum() < 1e-6:  # all rows are the same, and rounding errors must not be raised to length one
        return components
    return components * scale / np.sqrt((variance * scale**2).sum())


def _lift(z: np.ndarray, seeds: int) -> float:
    """How much more often than by chance a seed image's neighbours are seed images: 0 for not at all, 1 for always.

    The first `seeds` rows of `z` are the seed set. It and the pool hold the concepts in different proportions, so the
    lift is high for features under which neighbours share a concept. That takes no labels.
    """
    if seeds < 2 or seeds == len(z):
        return 0
    near = nearest(z[:seeds], z, 21)[1]
    others = near != np.arange(seeds)[:, None]
    chance = (seeds - 1) / (len(z) - 1)
    return max(0, ((near[others] < seeds).mean() - chance) / (1 - chance))


def _discriminants(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The axes (B, W) along which unit rows (N, B) vary most, for how much they vary within a concept."""
    count, width = x.shape
    # How each image differs from the mean of its neighbours stands in for the scatter within classes.
    residual = x - plain_walk(neighbours(x, 10)[1]) @ x
    for label, members in groups(labels):
        if label >= 0 and len(members) > 1:  # the true scatter, where it is known
            residual[members] = x[members] - x[members].mean(axis=0)
    residual = quantise(residual).astype(float)
    within = residual.T @ residual
    within += ((SHRINKAGE + width / count) * np.trace(within) / width + 1e-6) * np.eye(width)
    return _largest_eigenpairs(x.astype(float).T @ x.astype(float), WIDTH, within)[1]


def _largest_eigenpairs(
    matrix: np.ndarray, count: int, metric: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues, in rising order, and their vectors as columns."""
    values, vectors = scipy.linalg.eigh(matrix, metric)
    return values[-count:], vectors[:, -count:]
