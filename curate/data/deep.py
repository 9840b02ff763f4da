"""Images of which Pillow would lose bits or bands: deep or multi-band TIFF, and 16-bit colour in other formats."""

import io
import logging
import re
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from .tones import eight_bits

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

MAX_TIFF_BYTES = 2 << 30
"""The most that a TIFF's first image may unpack to. A limit on pixels says nothing of the number of bands."""
_MAX_BANDS = 32
"""An array whose last axis is no longer than this has bands there, and is no stack of very narrow images."""
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_MULTIPLIED_ALPHA = 1
_GDAL_METADATA, _GDAL_NO_DATA = 42112, 42113

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs odd tags, of files that it reads well


class Header(NamedTuple):
    """What a TIFF says before its pixels are read."""

    width: int
    height: int
    unpacked_bytes: int
    orientation: int
    time: str


def tiff_header(data: bytes) -> Header | None:
    """None for a TIFF that Pillow reads whole."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if shape := _bands_last_shape(file):
            return Header(shape[1], shape[0], file.series[0].nbytes, 1, "")
        colours = 3 if page.photometric == _RGB else 1
        # A band that is called alpha may be near infrared, unless the colours were multiplied by it.
        has_bands = page.samplesperpixel > colours and page.extrasamples != (_MULTIPLIED_ALPHA,)
        is_deep = page.bitspersample > 8 or page.sampleformat != 1
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or not (is_deep or has_bands):
            return None
        exif = page.tags.valueof(ExifTags.IFD.Exif) or {}
        time = exif.get("DateTimeOriginal") or page.tags.valueof(ExifTags.Base.DateTime, "")
        orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
        return Header(page.imagewidth, page.imagelength, page.nbytes, orientation, str(time))


def _bands_last_shape(file: "TiffFile") -> tuple[int, ...] | None:
    """The shape of an (H, W, bands) array that tifffile saved, by its default, as H pages."""
    if file.is_shaped and file.pages.first.samplesperpixel == 1:
        shape = file.series[0].shape
        if len(shape) == 3 and shape[2] <= _MAX_BANDS and shape[2] < min(shape[:2]):
            return shape
    return None


def _alpha_band(page: "TiffPage", colours: int) -> int | None:
    # A writer that is given four bands calls the last one alpha. Among still more bands, none is.
    return colours if page.samplesperpixel == colours + 1 and any(page.extrasamples) else None


def read_tiff(data: bytes) -> Image.Image:
    """The first image in eight bits, as it is stored: not turned, and perhaps with alpha."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if _bands_last_shape(file):
            values = file.asarray(maxworkers=1)
        else:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, H, W, interleaved bands)
            values = np.moveaxis(planes[..., 0], 0, 2) if len(planes) > 1 else planes[0]
        no_data = None
        with suppress(ValueError):
            no_data = float(page.tags.valueof(_GDAL_NO_DATA, ""))
        bands = _shown_bands(values.shape[2], page.tags.valueof(_GDAL_METADATA, ""))
        alpha = _alpha_band(page, len(bands))
        opacity = None if alpha is None else values[..., alpha]
        return _image(values[..., bands], opacity, no_data, inverted=page.photometric == _WHITE_IS_ZERO)


def _shown_bands(count: int, gdal_metadata: str) -> list[int]:
    """The bands that GDAL calls red, green and blue; or else the first three; or the first of two."""
    items = re.findall(r'sample="(\d+)"[^>]*>\s*(red|green|blue)\s*<', gdal_metadata.lower())
    named = {colour: int(band) for band, colour in items if int(band) < count}
    if len(named) == 3:
        return [named[colour] for colour in ("red", "green", "blue")]
    return [0, 1, 2] if count >= 3 else [0]


def read_deep_colour(kind: str, data: bytes, opened: Image.Image) -> Image.Image | None:
    """A PNG, JPEG 2000 or PPM image with several channels of more than eight bits, in eight. None for any other."""
    if opened.mode not in ("RGB", "RGBA", "LA"):
        return None
    if kind == "png" and data[24] == 16:
        from imagecodecs import png_decode

        values = png_decode(data)
    elif kind == "jp2" and data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F >= 8:  # the first channel's depth, less 1
        from imagecodecs import jpeg2k_decode

        values = jpeg2k_decode(data)
    elif data.startswith(b"P6") and int(data[: (start := opened.tile[0].offset)].split()[-1]) > 255:  # type: ignore[attr-defined]
        values = np.frombuffer(data, ">u2", opened.width * opened.height * 3, start).reshape(opened.height, -1, 3)
    else:
        return None
    if values.shape[2] in (2, 4):
        return _image(values[..., :-1], values[..., -1])
    return _image(values)


def _image(
    colours: np.ndarray, opacity: np.ndarray | None = None, no_data: float | None = None, inverted: bool = False
) -> Image.Image:
    """An image from one or three channels (H, W, C) and its opacity (H, W)."""
    pixels = colours if colours.dtype == np.uint8 else eight_bits(colours.real, no_data)
    if inverted:
        pixels = 255 - pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if opacity is not None and _is_opacity(opacity):
        image.putalpha(Image.fromarray((np.nan_to_num(opacity / opacity.max()).clip(0, 1) * 255).astype(np.uint8)))
    return image


def _is_opacity(band: np.ndarray) -> bool:
    """Whether a band that is called alpha is that, and not near infrared: much of it is then clear or fully opaque."""
    top = band.max()
    return bool(top > 0 and np.mean((band == 0) | (band == top)) > 0.25)
