"""Choosing among originals that their thumbnails cannot tell apart, such as many forms of one layout."""

from functools import cached_property, lru_cache

import numpy as np
from PIL import Image

from .detail import Greys, patch
from .gallery import Gallery
from .windows import WHOLE, relative

PREVIEW_SIDE = 128
MIN_COSINE = 0.95
MOST = 2048
"""The most lookalikes of one original that are considered."""


class Lookalikes:
    def __init__(self, gallery: Gallery, originals: Greys) -> None:
        self.gallery = gallery
        self.originals = originals
        self._preview = lru_cache(2 * MOST)(self._read_preview)

    def nearest(self, image: Image.Image, original: int, turns: int, place: np.ndarray) -> int:
        """Of `original` and its lookalikes, the one most like `image`, which lies at `place` after so many turns."""
        cosines = self._codes @ self._codes[original]
        alike = np.flatnonzero(cosines >= MIN_COSINE * cosines[original])
        alike = alike[np.argsort(-cosines[alike], kind="stable")[:MOST]]
        if len(alike) < 2:
            return original
        self.originals.expect(alike)
        cells = np.rint(place.clip(0, 1) * PREVIEW_SIDE).astype(int) + np.array([1, -1])
        (top, bottom), (left, right) = cells
        ours = patch(image, relative(cells / PREVIEW_SIDE, place), np.diff(cells)[:, 0])
        errors = [
            (np.rot90(self._preview(each), turns)[top:bottom, left:right] - ours).var() for each in alike.tolist()
        ]
        return int(alike[np.argmin(errors)])

    @cached_property
    def _codes(self) -> np.ndarray:
        return self.gallery.whole_codes().astype(np.float32)

    def _read_preview(self, original: int) -> np.ndarray:
        shape = np.full(2, PREVIEW_SIDE)
        image = self.originals.get(original)
        return (patch(image, WHOLE, shape) if image else np.zeros(shape)).astype(np.uint8)
