"""Tiles: overlapping squares that stand in for boxes where an image has none."""

import math

import numpy as np

from ..decode import Box

OVERLAP = 0.25
"""Neighbouring tiles share at least this much of their side."""
MOST_OBJECTS = 512
"""The most boxes or tiles of one image that are embedded."""


def tiles(width: int, height: int, side: int) -> list[Box]:
    """Squares of `side` pixels that cover an image, or larger ones if they would be too many. None if one covers it."""
    if max(width, height) <= side:
        return []
    size: float = min(side, width, height)
    while math.prod(_count(length, size) for length in (width, height)) > MOST_OBJECTS:
        size *= 1.1
    lefts, tops = (np.linspace(0, max(length - size, 0), _count(length, size)).tolist() for length in (width, height))
    return [
        (x / width, y / height, min((x + size) / width, 1), min((y + size) / height, 1)) for y in tops for x in lefts
    ]


def _count(length: int, size: float) -> int:
    return math.ceil(max(length - size, 0) / ((1 - OVERLAP) * size)) + 1


def shows(tile: Box, box: Box) -> bool:
    """Whether half of a box lies in a tile, or the box fills half of the tile."""
    shared = max(tile[0], box[0]), max(tile[1], box[1]), min(tile[2], box[2]), min(tile[3], box[3])
    return 2 * _area(shared) >= min(_area(tile), _area(box))


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
