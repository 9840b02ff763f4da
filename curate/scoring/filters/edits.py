"""Edited copies: crops, added borders, mirror images, quarter turns and grey versions.

A gallery shortlists a few originals for each image, their thumbnails are aligned, and the pairs that then agree are
confirmed on the images themselves.
"""

import numpy as np
from PIL import ImageOps

from .detail import LUMA, OTHER_GREYS, Greys, Weights, difference, hides_detail, locate, same_detail, same_overlap
from .gallery import Gallery, luma_of
from .lookalikes import Lookalikes
from .pixel_match import same_picture
from .signature import unpack
from .windows import WHOLE, cut, part, realign, relative, without_borders

MAX_ERRORS = (0.5, 0.35, 0.25, 0.2)
"""The error, as a share of the contrast, that a pair may have left after each step of aligning its thumbnails."""
SLACK_LEVELS = 0.75
"""Levels of error allowed on top, which matter in a picture of little contrast."""
ALIGN_SIDE = 16
OBJECT_LEVELS = 6
BLOCK_ROWS = 512


class EditSearch:
    """Finds copies, edited or not, of a gallery's originals. Where a file is gone, the thumbnails decide."""

    def __init__(self, gallery: Gallery, originals: Greys) -> None:
        self.gallery = gallery
        self.originals = originals
        self.lookalikes = Lookalikes(gallery, originals)

    def originals_of(self, images: np.ndarray, greys: Greys) -> np.ndarray:
        """For each of N records with the fields `data` and `size`, the number of the original that it copies, or -1."""
        found = np.full(len(images), -1)
        shortlist = self.gallery.shortlist(images)
        blocks = np.array_split(shortlist, len(shortlist) // BLOCK_ROWS + 1)
        matches = np.concatenate([_aligned(self.gallery, images, block) for block in blocks])
        greys.expect(matches["image"])
        self.originals.expect(matches["original"])
        for match in matches:
            number = int(match["image"])
            if found[number] < 0:
                found[number] = self._confirm(images[number : number + 1], match, greys)
        return found

    def _confirm(self, record: np.ndarray, match: np.void, greys: Greys) -> int:
        """The match's original, or else a lookalike of it, if the image copies that. Otherwise -1."""
        number, turns = int(match["original"]), int(match["turns"])
        image, original = greys.get(int(match["image"])), self.originals.get(number)
        if not (image and original):
            return number
        if match["mirrored"]:
            image = ImageOps.mirror(image)
        guess = part(match["original_window"], relative(WHOLE, match["window"]))
        place = locate(image, original.rotate(90 * turns, expand=True), guess)
        if place is None:
            return -1
        unmoved = not (turns or match["mirrored"]) and np.abs(place - WHOLE).max() < 0.01

        def copies(number: int, weights: Weights = LUMA) -> bool:
            original = self.originals.get(number, weights)
            signature, size = self.gallery.signatures[[number]], self.gallery.sizes[[number]]
            if not original:
                return False
            large = hides_detail(size)[0] and hides_detail(record["size"])[0]
            if unmoved and same_picture(record["data"], signature, record["size"], size)[0]:
                return not large or same_detail(image, original)
            same_frame = unmoved and large and (record["size"] == size).all()
            if same_frame and _shows_an_object(record["data"], signature):
                return False
            return same_overlap(image, original.rotate(90 * turns, expand=True), place)

        if copies(number):
            return number
        made_grey = _is_grey(record["data"]) and not _is_grey(self.gallery.signatures[[number]])
        if made_grey and any(copies(number, weights) for weights in OTHER_GREYS):
            return number
        if hides_detail(self.gallery.sizes[number]):
            other = self.lookalikes.nearest(image, number, turns, place)
            if other != number and copies(other):
                return other
        return -1


def _aligned(gallery: Gallery, images: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """The matches whose thumbnails agree once the original's window is moved to the best place."""
    ours = luma_of(images["data"][matches["image"]])
    ours[matches["mirrored"]] = ours[matches["mirrored"], :, ::-1]
    ours[matches["trimmed"]] = without_borders(ours[matches["trimmed"]])
    theirs = luma_of(gallery.signatures[matches["original"]])
    for turns in (1, 2, 3):
        turned = matches["turns"] == turns
        theirs[turned] = np.rot90(theirs[turned], turns, (1, 2))
    fixed = cut(ours, matches["window"], ALIGN_SIDE)
    for most in MAX_ERRORS:
        moved, error = realign(fixed, cut(theirs, matches["original_window"], ALIGN_SIDE))
        matches["original_window"] = part(matches["original_window"], moved)
        close = (error - most) * fixed.std(axis=(1, 2)) <= SLACK_LEVELS
        matches, fixed, theirs = (each[close] for each in (matches, fixed, theirs))
    return matches


def _shows_an_object(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two frames of one camera differ in some cell's brightness or colour. Not if just one is grey."""
    if _is_grey(first) != _is_grey(second):
        return False
    tint = np.abs(unpack(first)["chroma"].astype(int) - unpack(second)["chroma"]).max()
    recoloured = tint > OBJECT_LEVELS
    return bool(recoloured or np.abs(difference(luma_of(first), luma_of(second))).max() > OBJECT_LEVELS)


def _is_grey(signature: np.ndarray) -> bool:
    return bool(np.abs(unpack(signature)["chroma"].astype(int) - 128).max() <= 1)
