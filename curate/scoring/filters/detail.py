"""Whether two images that look alike as thumbnails also agree in detail, such as the words on a page."""

from typing import Protocol

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter, uniform_filter

from .pixel_match import MAX_GAIN
from .signature import SIDE
from .windows import WHOLE, area, inset, part, realign, relative

DETAIL_SIDE = 768
"""Images are compared in cells of two pixels or more, and in at most this many along a side."""
PLAIN_SIDE = 5 * SIDE
"""Up to this length, an image's thumbnail shows a change of one letter."""
MIN_OVERLAP = 0.15
"""The share of each image that the two must have in common."""
STEPS = 3
SETTLED = 0.1
"""Aligning at one resolution ends after `STEPS` steps, or after one of less than this many cells."""
NOISE = 16
"""Levels by which compression can move any cell."""
OUTLIER = 10
"""How many times a pair's median error its worst cell may reach. The median of a page is that of its blank paper."""
BLANK = 3
"""Neighbouring cells of blank paper lie within this many levels."""

Weights = tuple[float, float, float]
"""The shares of red, green and blue in grey."""
LUMA = (0.299, 0.587, 0.114)
OTHER_GREYS = ((0.2126, 0.7152, 0.0722), (1 / 3, 1 / 3, 1 / 3))


class Greys(Protocol):
    """Numbered images in grey, read on demand."""

    def expect(self, numbers: np.ndarray) -> None:
        """Name those that may be asked for, since some sources are read much faster in one pass."""

    def get(self, number: int, weights: Weights = LUMA) -> Image.Image | None:
        """The image, or None if its file is gone."""


def hides_detail(sizes: np.ndarray) -> np.ndarray:
    """Whether images of these widths and heights (N, 2) can differ in ways that their thumbnails do not show."""
    return sizes.max(axis=-1) > PLAIN_SIDE


def same_detail(first: Image.Image, second: Image.Image) -> bool:
    """Whether two grey images, which agree in framing and as thumbnails, have no mark that only one of them shows."""
    if first.size == second.size:
        shape = _shape(first, WHOLE)
        return not _has_mark(patch(first, WHOLE, shape), patch(second, WHOLE, shape), edge_share=0.1)
    place = locate(first, second, WHOLE)
    return place is not None and not _has_mark(*_overlap(first, second, place)[1], 0.25, resized=True)


def locate(image: Image.Image, original: Image.Image, place: np.ndarray) -> np.ndarray | None:
    """The window of `original` that `image` covers, refined from the guess `place`. None if they hardly overlap."""
    for side in (32, 80, 200, 500):
        for _ in range(STEPS):
            if not _overlaps(place):
                return None
            (ours, theirs), patches = _overlap(image, original, place, side)
            # Unblurred, lines of small print make the steps overshoot.
            fixed, moving = (uniform_filter(each, 3)[None] for each in patches)
            moved = realign(fixed, moving)[0][0]
            place = part(part(theirs, moved), relative(WHOLE, ours))
            if np.abs(moved - WHOLE).max() * max(fixed.shape) < SETTLED:
                break
        if max(fixed.shape) < side:  # the images have no finer detail
            break
    return place if _overlaps(place) else None


def same_overlap(image: Image.Image, original: Image.Image, place: np.ndarray) -> bool:
    """Whether two grey images are one picture where they overlap, with `image` at the window `place`."""
    _, patches = _overlap(image, original, place)
    errors = difference(*patches)
    if min(errors.shape) >= 2 * SIDE:  # enough cells to average out the jags of crude resizing
        errors = uniform_filter(errors, 3)
    error = np.sqrt(np.mean(errors**2))
    contrast = min(float(each.std()) for each in patches)
    # Compression leaves about two levels, and resampling a little more where there are sharp edges.
    sharpness = min(float(np.hypot(*np.gradient(each)).std()) for each in patches)
    if error >= min(0.5 * contrast, 2.5 + 0.08 * sharpness):
        return False
    scale = np.diff(place)[:, 0] * original.size[::-1] / image.size[::-1]
    return not _has_mark(*patches, edge_share=0.25, resized=np.abs(scale - 1).max() > 0.05)


def patch(image: Image.Image, window: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """A window of a grey image as float32 cells, so many down and across."""
    (top, bottom), (left, right) = (window.clip(0, 1) * np.array(image.size)[::-1, None]).tolist()
    resized = image.resize((int(shape[1]), int(shape[0])), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.asarray(resized, np.float32)


def _overlaps(place: np.ndarray) -> bool:
    shared = area(place.clip(0, 1))
    return bool(shared >= MIN_OVERLAP * max(1.0, float(area(place))))


def _overlap(
    image: Image.Image, original: Image.Image, place: np.ndarray, side: int = DETAIL_SIDE
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """What the two have in common: the window of each, and its patch of at most `side` cells a side."""
    theirs = place.clip(0, 1)
    ours = relative(theirs, place)
    shape = np.minimum(_shape(image, ours), _shape(original, theirs)).clip(max=side)
    margin = 1 / (shape[:, None] + 2)  # the outermost cells may hold some of a border
    ours, theirs = inset(ours, margin), inset(theirs, margin)
    return (ours, theirs), (patch(image, ours, shape), patch(original, theirs, shape))


def _shape(image: Image.Image, window: np.ndarray) -> np.ndarray:
    """The cells down and across in which a window is compared."""
    cells = np.diff(window)[:, 0] * image.size[::-1] / 2
    return np.maximum(cells * min(1, DETAIL_SIDE / cells.max()), 12).astype(int)


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Their difference, after allowing for brightness and some contrast."""
    gain = np.clip((first.std() + 1) / (second.std() + 1), 1 / MAX_GAIN, MAX_GAIN)
    return first - first.mean() - gain * (second - second.mean())


def _has_mark(first: np.ndarray, second: np.ndarray, edge_share: float, *, resized: bool = False) -> bool:
    """Whether some cell differs by more than noise, and than resampling explains at an edge that both have."""
    error = difference(first, second)
    error = np.abs(error - uniform_filter(error, 15))  # lighting and clipped colours change whole regions
    dim, bright = sorted([float(first.mean()), float(second.mean())])
    lift = min(255 * (1 - dim / max(bright, 1)), 3 * (bright - dim))  # what a clipped highlight misses of a brightening
    excess = error - max(NOISE + lift, OUTLIER * float(np.median(error[::3, ::3])))
    if excess.max() <= 0:
        return False
    edge = np.minimum(*(maximum_filter(each, 3) - minimum_filter(each, 3) for each in (first, second)))
    if not (excess > edge_share * edge).any():
        return False
    # Crude resizing leaves jags all over a photo, which a blur removes. A page is mostly blank, and is left sharp.
    if resized and np.median(edge) > BLANK:
        return _has_mark(uniform_filter(first, 3), uniform_filter(second, 3), edge_share)
    return True
