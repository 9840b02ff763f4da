"""Crop boxes from a detector's table."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ...errors import InputError
from ..decode import BadImage, Box, Decoded, decode, short_side
from ..fields import as_number
from ..samples import Ref
from ..sources.table_reader import read_user_table
from ..user_tables import Table
from .matching import NAME_COLUMNS, Index

_ORIGINS = [("x", "y"), ("left", "top"), ("xmin", "ymin"), ("x0", "y0"), ("x1", "y1")]
_CENTRES = [("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("xcentre", "ycentre"), ("centerx", "centery")]
_SIZES = [("w", "h"), ("width", "height")]
# Corners go first: beside them, `width` and `height` are the image's.
_LAYOUTS = [
    ("corners", ("xmin", "ymin", "xmax", "ymax")),
    ("corners", ("left", "top", "right", "bottom")),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", ("x1", "y1", "x2", "y2")),
    *(("size", origin + size) for size in _SIZES for origin in _ORIGINS),
    *(("centre", centre + size) for size in _SIZES for centre in _CENTRES),
]
_CONFIDENCE_COLUMNS = ("confidence", "conf", "score", "probability")
_MAX_FRACTION = 1.5
"""A box with no coordinate above this is in fractions of the image, not pixels. Detectors overshoot 1 a little."""


@dataclass(frozen=True)
class Region:
    """A crop box as a table gives it, in pixels or in fractions of the image."""

    corners: Box
    in_pixels: bool

    def decode(self, data: bytes, side: int) -> tuple[Decoded, Box]:
        """The image, large enough for the box to keep `side` pixels, and the box in fractions, clipped to it."""
        left, top, right, bottom = self.corners
        extent = min(right - left, bottom - top) / (short_side(data) if self.in_pixels else 1)
        decoded = decode(data, math.ceil(side / extent))
        width, height = (decoded.width, decoded.height) if self.in_pixels else (1, 1)
        box = max(left / width, 0), max(top / height, 0), min(right / width, 1), min(bottom / height, 1)
        if box[0] >= box[2] or box[1] >= box[3]:
            raise BadImage(f"its crop box lies outside its {decoded.width}x{decoded.height} pixels")
        return decoded, box


class BoxTable:
    """A table of boxes. An image gets its most confident one; on a tie or with no confidence, its largest."""

    def __init__(self, location: str) -> None:
        known = {name for _, names in _LAYOUTS for name in names}
        table = read_user_table(location, {*NAME_COLUMNS, *_CONFIDENCE_COLUMNS, *known})
        self.index = Index(table)
        layout, columns = _layout(table)
        table.refuse_grouped_digits(columns)
        confidence = table.find(_CONFIDENCE_COLUMNS)
        # By row: confidence, area and corners, so that the greatest is the one to use.
        self._boxes: dict[int, tuple[float, float, Box]] = {}
        for row in range(len(table.rows)):
            if box := _corners(table, row, layout, columns):
                score = None if confidence is None else _number(table, row, confidence)
                area = (box[2] - box[0]) * (box[3] - box[1])
                self._boxes[row] = score or 0, area, box
        pixel_rows = [row for row, (_, _, box) in self._boxes.items() if max(box) > _MAX_FRACTION]
        fraction_rows = [row for row, (_, _, box) in self._boxes.items() if max(box) <= _MAX_FRACTION]
        if pixel_rows and fraction_rows:
            other = table.rows[pixel_rows[-1]][self.index.column]
            raise table.error(
                fraction_rows[-1], f"this box is in fractions, but that of {other!r} is in pixels. Use one unit."
            )
        self._in_pixels = bool(pixel_rows)

    def lookup(self, ref: Ref) -> Region | None:
        """An image's box. A row may fit several images, so call `check` once all images are known."""
        boxes = [self._boxes[row] for row in self.index.lookup(ref) if row in self._boxes]
        return Region(max(boxes)[2], self._in_pixels) if boxes else None

    def check(self, refs: Iterable[Ref]) -> int:
        """Refuse rows that fit several images, and return how many fit none."""
        matches = self.index.match(refs, as_looked_up=True)
        self.index.report(matches)
        return len(matches.unmatched)


def _layout(table: Table) -> tuple[str, list[int]]:
    # `bbox_x` wins over a plain `x`, as `bbox_width` must over the image's `width`.
    ordered = sorted(enumerate(table.columns), key=lambda column: "box" in column[1])
    names = {re.sub(r"^(b?box|crop)|_", "", name): i for i, name in ordered}
    for layout, wanted in _LAYOUTS:
        if all(name in names for name in wanted):
            return layout, [names[name] for name in wanted]
    raise InputError(
        f"Cannot tell how {table.location} gives its boxes from the columns {table.headers}. "
        "Use four columns named x,y,w,h (top left and size), xmin,ymin,xmax,ymax, or cx,cy,w,h (centre and size)."
    )


def _number(table: Table, row: int, column: int) -> float | None:
    try:
        return as_number(table.rows[row][column])
    except ValueError as error:
        raise table.error(row, f"under {table.columns[column]}, {error}.") from error


def _corners(table: Table, row: int, layout: str, columns: list[int]) -> Box | None:
    cells = [_number(table, row, column) for column in columns]
    numbers = [number for number in cells if number is not None]
    if not numbers:
        return None  # nothing was detected
    if len(numbers) < 4 or not all(map(math.isfinite, numbers)):
        raise table.error(row, "a box needs four numbers, or none.")
    x, y, a, b = numbers
    if layout == "centre":
        x = x - a / 2
        y = y - b / 2
    right, bottom = (a, b) if layout == "corners" else (x + a, y + b)
    if right <= x or bottom <= y:
        raise table.error(row, "the box has no area. Check that the columns hold what their names say.")
    return x, y, right, bottom
