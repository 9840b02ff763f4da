"""What all formats of boxes are read into, and how a file's boxes come to lie on the upright image."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ...errors import InputError
from ..annotations.boxes import Region
from ..annotations.matching import Index
from ..decode import Box, Decoded, decode
from ..fields import tidy

MAX_FRACTION = 1.5
"""A box with no coordinate above this is in fractions of the image, not pixels. Detectors overshoot 1 a little."""
SAME_SHAPE = 0.03
"""An image was only resized since it was annotated if its proportions have changed by less than this share."""
_UPRIGHT: dict[int, Callable[[float, float], tuple[float, float]]] = {
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}
"""By EXIF orientation: where a point of the stored pixels lies in the upright image, in fractions."""


@dataclass(frozen=True, slots=True)
class Annotation:
    corners: Box
    label: str | None = None
    confidence: float | None = None
    coco: dict[str, Any] | None = None
    """COCO's `iscrowd`, `segmentation` and `area`, which are only handed on."""

    @property
    def rank(self) -> tuple[float, float, Box]:
        """An image's leading box has the greatest: it is the most confident, or else the largest."""
        left, top, right, bottom = self.corners
        return self.confidence or 0, (right - left) * (bottom - top), self.corners

    @property
    def is_crowd(self) -> bool:
        return bool(self.coco and self.coco.get("iscrowd"))


def annotation(corners: Box, label: object = None, confidence: float | None = None) -> Annotation:
    """Raises `ValueError` for a box that cannot be used."""
    if not all(map(math.isfinite, (*corners, confidence or 0))):
        raise ValueError("a box needs four numbers, or none")
    if corners[2] <= corners[0] or corners[3] <= corners[1]:
        raise ValueError("the box has no area")
    return Annotation(corners, None if label is None else tidy(str(label)) or None, confidence)


@dataclass(frozen=True, slots=True)
class ImageBoxes:
    """What a file says of one image. With no boxes, it says that the image holds nothing."""

    boxes: list[Annotation]
    in_pixels: bool
    size: tuple[float, float] | None = None
    """The width and height that the file gives the image."""

    def on(self, image: Decoded) -> list[Annotation]:
        """The boxes in fractions of the upright image and clipped to it, less those that do not lie on it."""
        upright = image.width, image.height
        size = self.size or upright
        turn = None
        if not _same_shape(size, upright):
            turn = _UPRIGHT.get(image.orientation)  # the tool may have shown the pixels as they are stored
            if not (turn and _same_shape(size[::-1], upright)):
                return []
        width, height = size if self.in_pixels else (1, 1)
        placed = []
        for box in self.boxes:
            left, top, right, bottom = box.corners
            points = [(left / width, top / height), (right / width, bottom / height)]
            (left, right), (top, bottom) = map(sorted, zip(*(turn(*p) if turn else p for p in points), strict=True))
            corners = max(left, 0), max(top, 0), min(right, 1), min(bottom, 1)
            if corners[0] < corners[2] and corners[1] < corners[3]:
                # A mask is in the file's pixels, and holds only for an image of that very size.
                coco = box.coco if size == upright else {"iscrowd": int(box.is_crowd)}
                placed.append(replace(box, corners=corners, coco=box.coco and coco))
        return placed

    def decode(self, data: bytes, side: int) -> tuple[Decoded, Box | None]:
        """As `Region.decode`, for the leading box if there is one."""
        decoded = decode(data, side)
        leading = max(self.on(decoded), key=lambda box: box.rank, default=None)
        return Region(leading.corners, in_pixels=False).decode(data, side) if leading else (decoded, None)


def _same_shape(a: tuple[float, float], b: tuple[float, float]) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=SAME_SHAPE)


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None where a file gives no size. Some tools write 0 for one that they do not know."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if all(0 < length < math.inf for length in size) else None


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    """As much of the image's path as the file gives."""
    sheet: str
    """The file, or the folder of one file for each image. A name means one image within its sheet."""
    found: ImageBoxes
    places: tuple[str, ...] = ()
    """Where the image lies if the data set is laid out as its tool wrote it. The extension may be missing."""


@dataclass
class BoxFile:
    """All that one `--boxes` location holds."""

    location: str
    entries: list[Entry] = field(default_factory=list)
    classes: dict[str, int] = field(default_factory=dict)
    """The classes' numbers, where the format has any."""
    problems: list[str] = field(default_factory=list)
    """One sentence for each box or file that was left out."""
    index: Index | None = None
    """A table's own index, whose rows are the entries."""
    may_give_centres: bool = False
    """Whether it is a table with `x,y,w,h` whose every box would also fit with `x,y` as the centre."""

    @contextmanager
    def leaving_out(self, where: str) -> Iterator[None]:
        """Whatever is wrong with the one box or file that the block reads becomes one of `problems`."""
        try:
            yield
        except (InputError, OSError, MemoryError):
            raise
        except KeyError as error:
            self.problems.append(f"{where}: {error} is missing.")
        except AssertionError:  # how globox refuses one
            self.problems.append(f"{where}: the box has no area, or a confidence outside 0 to 1.")
        except Exception as error:
            self.problems.append(f"{where}: {str(error).rstrip('.')}.")

    def refuse_if_mostly_wrong(self) -> None:
        if len(self.problems) > sum(len(entry.found.boxes) for entry in self.entries):
            raise InputError(f"Most boxes of {self.location} cannot be read. The first is {self.problems[0]}")
