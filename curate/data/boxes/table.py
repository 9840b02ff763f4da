"""Boxes from a table with one a row."""

import re

from ...errors import InputError
from ..annotations.matching import NAME_COLUMNS, Index
from ..decode import Box
from ..fields import LABEL_COLUMNS, as_number
from ..sources.table_reader import read_user_table
from ..user_tables import Table
from .annotation import MAX_FRACTION, Annotation, BoxFile, Entry, ImageBoxes, annotation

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
_SLACK = 0.02
"""A box may cross its image's edge by this share of the image, through rounding or a detector's error."""


def read_box_table(location: str) -> BoxFile:
    known = {name for _, names in _LAYOUTS for name in names}
    table = read_user_table(location, {*NAME_COLUMNS, *_CONFIDENCE_COLUMNS, *known})
    index = Index(table)
    file = BoxFile(location, index=index)
    layout, names, columns = _layout(table)
    table.refuse_grouped_digits(columns)
    confidence = table.find(_CONFIDENCE_COLUMNS)
    label = table.find([*LABEL_COLUMNS, "class_name", "class_id", "category_id"])
    boxes: dict[int, Annotation] = {}
    for row, cells in enumerate(table.rows):
        with file.leaving_out(str(table.error(row, "")).removesuffix(": ")):
            if corners := _corners(layout, [as_number(cells[column]) for column in columns]):
                score = None if confidence is None else as_number(cells[confidence])
                boxes[row] = annotation(corners, None if label is None else cells[label], score)
    in_pixels = _is_in_pixels(table, index, boxes)
    for row, cells in enumerate(table.rows):
        found = ImageBoxes([boxes[row]] if row in boxes else [], in_pixels)
        file.entries.append(Entry(cells[index.column], location, found))
    if names[:2] == ("x", "y") and boxes:
        slack = 1 if in_pixels else _SLACK
        corners_of = (box.corners for box in boxes.values())
        file.may_give_centres = all(
            x - (right - x) / 2 > -slack and y - (bottom - y) / 2 > -slack for x, y, right, bottom in corners_of
        )
    return file


def fits_only_as_centre(corners: Box, width: float, height: float) -> bool:
    """Whether a box runs out of an image of this size, and would not with its top left corner as its centre."""
    x, y, right, bottom = corners
    as_corner = max(right / width, bottom / height)
    as_centre = max((x + right) / 2 / width, (y + bottom) / 2 / height)
    return as_centre <= 1 + _SLACK < as_corner


def _is_in_pixels(table: Table, index: Index, boxes: dict[int, Annotation]) -> bool:
    pixel_rows = [row for row, box in boxes.items() if max(box.corners) > MAX_FRACTION]
    fraction_rows = [row for row, box in boxes.items() if max(box.corners) <= MAX_FRACTION]
    if pixel_rows and fraction_rows:
        other = table.rows[pixel_rows[-1]][index.column]
        raise table.error(
            fraction_rows[-1], f"this box is in fractions, but that of {other!r} is in pixels. Use one unit."
        )
    return bool(pixel_rows)


def _layout(table: Table) -> tuple[str, tuple[str, ...], list[int]]:
    # `bbox_x` wins over a plain `x`, as `bbox_width` must over the image's `width`.
    ordered = sorted(enumerate(table.columns), key=lambda column: "box" in column[1])
    names = {re.sub(r"^(b?box|crop)|_", "", name): i for i, name in ordered}
    for layout, wanted in _LAYOUTS:
        if all(name in names for name in wanted):
            return layout, wanted, [names[name] for name in wanted]
    raise InputError(
        f"Cannot tell how {table.location} gives its boxes from the columns {table.headers}. "
        "Use four columns named x,y,w,h (top left and size), xmin,ymin,xmax,ymax, or cx,cy,w,h (centre and size)."
    )


def _corners(layout: str, cells: list[float | None]) -> Box | None:
    numbers = [number for number in cells if number is not None]
    if not numbers:
        return None  # nothing was detected
    if len(numbers) < 4:
        raise ValueError("a box needs four numbers, or none")
    x, y, a, b = numbers
    if layout == "centre":
        x = x - a / 2
        y = y - b / 2
    return (x, y, a, b) if layout == "corners" else (x, y, x + a, y + b)
