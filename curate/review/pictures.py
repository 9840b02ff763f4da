"""Images in a form that a browser shows: whole and at full size, or as a thumbnail."""

import base64
import io
from typing import NamedTuple

from PIL import ExifTags, Image

from ..data.decode import BadImage, decode, extension
from ..data.sources.fetching import fetch, pictured
from ..errors import CurateError
from ..report.thumbnails import Wanted, thumbnail

THUMBNAIL_BYTES = 24_000
"""Enough for about 450 x 450 pixels."""
BROWSER_FORMATS = ("png", "webp", "gif", "bmp")


class Picture(NamedTuple):
    data: bytes
    media_type: str


def picture_of(image: Wanted, stored: str | None, *, whole: bool) -> Picture | None:
    """`stored` is the offline page's picture of it, in Base64. That stands in for an image which has gone."""
    kept = Picture(base64.b64decode(stored), "image/webp") if stored else None
    if kept and not whole and 2 * len(kept.data) >= THUMBNAIL_BYTES:
        return kept
    try:
        (sample,) = fetch([image.ref], fields=False)
        data = pictured(image.ref, sample.image)
        if whole:
            return at_full_size(data)
        return Picture(thumbnail(data, image.box, THUMBNAIL_BYTES), "image/webp")
    except (CurateError, BadImage):
        return kept


def at_full_size(data: bytes) -> Picture:
    """The file itself if browsers show it as the encoder saw it, and otherwise all its pixels as a PNG."""
    kind = extension(data)
    if kind == "jpg":
        return Picture(data, "image/jpeg")
    if kind in BROWSER_FORMATS:
        with Image.open(io.BytesIO(data)) as image:
            # Browsers show 12 bits in a 16-bit file as black, and differ on turning anything but a JPEG.
            if not image.mode.startswith("I") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                return Picture(data, f"image/{kind}")
    file = io.BytesIO()
    decode(data).image.save(file, "PNG", compress_level=1)
    return Picture(file.getvalue(), "image/png")
