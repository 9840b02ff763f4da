"""What makes two images copies, by their pixels or by their embeddings, and which images of a group to drop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..neighbours.search import unit
from .detail import hides_detail, same_detail
from .pixel_match import same_picture
from .signature import SIDE, unpack

MAX_DISTANCE = 0.03
"""The cosine distance within which embeddings are copies."""
SPREAD_SHARE = 0.2
"""Copies must also lie within this share of the usual distance between neighbours.

That lowers the limit for an encoder that packs all images closely.
"""
FREQUENCIES = 12
"""How many of a thumbnail's lowest cosine-transform frequencies are hashed, along each axis."""
TRIES = 3
"""How many of an image's nearest originals are compared with it."""
BATCH_ROWS = 256


@dataclass(frozen=True)
class ByPixels:
    """Compares signatures, so the encoder plays no part.

    Its methods take records with the fields `data` (a signature) and `size` (width and height).
    """

    floor: float = 0.85
    """The cosine between `vectors` below which a pair is not worth confirming."""

    def features(self, images: np.ndarray) -> np.ndarray:
        """SimHash's input (N, FREQUENCIES²): at a small angle for copies, at a right angle for most other pairs."""
        steps = np.arange(FREQUENCIES)
        waves = np.cos(np.pi * steps[:, None] * (np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)
        spectrum = waves @ unpack(images["data"])["luma"].astype(np.float32) @ waves.T
        # A photo's spectrum falls as 1 / frequency. Unweighted, all photos with a bright sky would be alike.
        return (spectrum * np.hypot(steps[:, None], steps).astype(np.float32)).reshape(len(images), FREQUENCIES**2)

    def vectors(self, images: np.ndarray) -> np.ndarray:
        """Unit rows whose cosines rank the pairs to confirm: the thumbnails, less their mean brightness."""
        fields = unpack(images["data"])
        luma, chroma = (fields[name].reshape(len(images), -1).astype(np.float32) for name in ("luma", "chroma"))
        return unit(np.hstack([luma - luma.mean(axis=1, keepdims=True), chroma - 128]))

    def confirm(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each of P pairs is one picture, (P,)."""
        return same_picture(first["data"], second["data"], first["size"], second["size"])


@dataclass(frozen=True)
class ByEmbedding:
    """Compares embeddings alone. Its methods take records whose field `data` is an embedding."""

    floor: float
    """The cosine from which a pair are copies."""
    centre: np.ndarray
    """Subtracted before hashing. Otherwise the direction that all embeddings share would give them all one code."""

    @classmethod
    def from_samples(cls, seed: np.ndarray, pool: np.ndarray) -> "ByEmbedding":
        """Set the limit from samples of the seed set (S, D) and of the pool (N, D)."""
        both = unit(np.vstack([seed, pool]), np.float64)
        distance = 1 - both[: len(seed)] @ both.T
        distance[distance < 1e-6] = np.inf  # the image itself, and its exact copies
        # The third neighbour, since the first two may be near copies.
        usual = float(np.median(np.sort(distance, axis=1)[:, :3][:, -1]))
        limit = min(MAX_DISTANCE, SPREAD_SHARE * usual)
        mean = both.mean(axis=0)
        # Seen from the centre, copies must lie at a small angle, also where one crowd makes up most of the sample.
        max_length = 1 - 0.7 * (limit / MAX_DISTANCE) ** 0.5
        centre = mean * max_length / max(max_length, float(np.linalg.norm(mean)))
        return cls(1 - limit, centre.astype(np.float32))

    def features(self, images: np.ndarray) -> np.ndarray:
        return np.subtract(images["data"], self.centre, dtype=np.float32)

    def vectors(self, images: np.ndarray) -> np.ndarray:
        return unit(images["data"])

    def confirm(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Every pair that reaches `floor` is a pair of copies: there is nothing more to check."""
        return np.ones(len(first), bool)


Likeness = ByPixels | ByEmbedding


def find_originals(
    images: np.ndarray,
    tiers: np.ndarray,
    likeness: Likeness,
    *,
    among_pool: bool,
    grey: Callable[[int], Image.Image | None] | None = None,
) -> np.ndarray:
    """For each of N images, the index of the one that it copies, or -1.

    `tiers` (N,) is 0 for pool images, which come best first. The others are references, which copy nothing; one of a
    higher tier is named before one of a lower. With `among_pool`, a pool image may also copy a better one that is
    kept, and only such a one: a chain of small steps drops nothing that is far from what stays.

    `grey` reads an image, so that large ones whose signatures agree are also compared in detail. Where it gives None,
    the signatures decide.
    """
    vectors = likeness.vectors(images)
    originals = np.full(len(images), -1)

    def confirm(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        same = likeness.confirm(images[rows], images[others])
        if grey:
            doubtful = same & hides_detail(images["size"][rows]) & hides_detail(images["size"][others])
            for pair in np.flatnonzero(doubtful):
                first, second = grey(rows[pair]), grey(others[pair])
                same[pair] = not (first and second) or same_detail(first, second)
        return same

    references = [np.flatnonzero(tiers == tier) for tier in np.unique(tiers[tiers > 0])[::-1]]
    pool = np.flatnonzero(tiers == 0)
    kept = pool[:0]
    for start in range(0, len(pool), BATCH_ROWS):
        rows = pool[start : start + BATCH_ROWS]
        floors = np.full(len(rows), likeness.floor)
        for others in [*references, kept]:
            if len(rows) and len(others):
                cosine = vectors[rows] @ vectors[others].T
                originals[rows] = _nearest_copy(cosine, rows, others, likeness.floor, confirm)
                if others is kept:  # a row of this batch is worth a try only if it is nearer than those left untried
                    floors = np.maximum(floors, cosine.max(axis=1))
                undecided = originals[rows] < 0
                rows = rows[undecided]
                floors = floors[undecided]
        if not among_pool:
            continue
        # What is left of the batch may still copy a better image of the same batch.
        cosine = vectors[rows] @ vectors[rows].T
        near = np.tril(cosine >= floors[:, None], -1)
        for place in np.flatnonzero(near.any(axis=1)):
            better = np.flatnonzero(near[place] & (originals[rows] < 0))
            tried = rows[better[np.argsort(-cosine[place, better], kind="stable")[:TRIES]]]
            same = (other for other in tried if confirm(rows[[place]], np.array([other]))[0])
            originals[rows[place]] = next(same, -1)
        kept = np.concatenate([kept, rows[originals[rows] < 0]])
    return originals


def _nearest_copy(
    cosine: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    floor: float,
    confirm: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """For each of `rows`, the nearest of `others` that is confirmed, or -1. Overwrites `cosine` where it tried."""
    found = np.full(len(rows), -1)
    every = np.arange(len(rows))
    for _ in range(TRIES):
        nearest = cosine.argmax(axis=1)
        pending = np.flatnonzero((found < 0) & (cosine[every, nearest] >= floor))
        if not len(pending):
            break
        same = pending[confirm(rows[pending], others[nearest[pending]])]
        found[same] = others[nearest[same]]
        cosine[every, nearest] = -np.inf
    return found
