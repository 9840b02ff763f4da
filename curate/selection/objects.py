"""Images that hold several objects: boxes or tiles.

A scan of such a pool has the column "objects", each image's number of them. Arrays with a row for each object list
those of one image together, in the images' order.
"""

import numpy as np

from .pool import Columns, take


def bounds_of(counts: np.ndarray) -> np.ndarray:
    """Where the objects of each of N images begin, and where the last end: (N + 1,)."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def rows_between(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """These ranges, one after the other."""
    counts = stops - starts
    return np.repeat(starts - bounds_of(counts)[:-1], counts) + np.arange(counts.sum())


def objects_of(images: Columns, rows: np.ndarray) -> np.ndarray:
    """The rows of the objects in some rows of a scan."""
    if "objects" not in images:
        return rows
    bounds = bounds_of(images["objects"])
    return rows_between(bounds[rows], bounds[rows + 1])


def leading_objects(on_target: np.ndarray, worth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The row (N,) of each image's object of most worth. Those that are on target go first."""
    if len(counts) == len(worth):
        return np.arange(len(counts))
    image = np.repeat(np.arange(len(counts)), counts)
    return np.lexsort((-worth, ~on_target, image))[bounds_of(counts)[:-1]]


def image_scores(scores: Columns, counts: np.ndarray) -> Columns:
    """From the scores of objects to those of their images: the best object's, whose number in the image is "object"."""
    first_gain = scores["worth"] * (1 - scores["seed_similarity"])
    best = leading_objects(scores["on_target"], first_gain, counts)
    numbers = {"object": best - bounds_of(counts)[:-1], "objects": counts}
    return take(scores, best) | {name: values.astype(np.int32) for name, values in numbers.items()}
