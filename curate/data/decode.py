"""The one image decoder, for embedding, training and reports alike."""

import functools
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import ExifTags, Image

from .formats import sniff

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright image."""

MAX_PIXELS = 300_000_000

# Pillow's own limit is global, and below what a 200-megapixel phone makes.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # such an image is refused
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # damaged EXIF

_PLUGINS = {"jpg": "JPEG", "jp2": "JPEG2000", "heic": "HEIF"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BadImage(Exception):
    """The bytes are not an image that can be used. The message is the reason."""


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """Upright, 8-bit RGB, and perhaps smaller than the original."""
    width: int
    """The width of the upright original, as `height` is its height."""
    height: int
    taken: str | None = None
    """The EXIF time, as in `2024-01-05T10:15:30`."""


def extension(data: bytes) -> str:
    """The extension that suits an image's content, without the dot."""
    if kind := sniff(data):
        return kind
    raise BadImage("not an image of a supported format" if data else "the file is empty")


def decode(data: bytes, side: int | None = None) -> Decoded:
    """Decode an image's first frame. Given `side`, a JPEG may come out smaller, but no side falls below it."""
    kind = extension(data)
    with _opened(data) as image:
        size = image.size
        if side and kind == "jpg":
            image.draft("RGB", (side, side))
        taken = _taken(image) if kind == "tiff" else None  # a TIFF's tags are out of reach once it is loaded
        image.load()
        if kind != "jpg":
            size = image.size
        # Asked after loading, since TIFF and HEIC turn themselves and then drop the tag.
        orientation = _orientation(image)
        taken = taken or _taken(image)
        pixels = _rgb(image)
    if orientation in _TURNS:
        pixels = pixels.transpose(_TURNS[orientation])
    width, height = size[::-1] if orientation >= 5 else size
    return Decoded(pixels, width, height, taken)


def square(image: Image.Image, side: int, box: Box | None = None) -> Image.Image:
    """The central square at `side` pixels; or all of `box` and nothing else, stretched to that square."""
    width, height = image.size
    if box is None:
        short = min(width, height)
        region = ((width - short) / 2, (height - short) / 2, (width + short) / 2, (height + short) / 2)
    else:
        region = (box[0] * width, box[1] * height, box[2] * width, box[3] * height)
    return image.resize((side, side), Image.Resampling.BICUBIC, box=region, reducing_gap=3.0)


def short_side(data: bytes) -> int:
    """The length of an image's shorter side, read from its header alone."""
    with _opened(data) as image:
        return min(image.size)


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """An image whose pixels are not loaded yet. Whatever goes wrong with it becomes `BadImage`."""
    kind = extension(data)
    if kind == "heic" and not _heic_is_ready():
        raise BadImage("HEIC needs an extra: pip install 'open-world-curate[heic]'")
    try:
        image = Image.open(io.BytesIO(data), formats=[_PLUGINS.get(kind, kind.upper())])
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError as error:
        raise BadImage(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadImage(f"a {kind} file with a damaged or unsupported header") from error
    except MemoryError:
        raise  # the machine's fault, not the image's
    except Exception as error:
        raise BadImage(f"a damaged {kind} file: {error}") from error


@functools.cache
def _heic_is_ready() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # damaged EXIF does not spoil the pixels
        if (value := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
            return int(value)
    return 1


def _taken(image: Image.Image) -> str | None:
    with suppress(Exception):
        exif = image.getexif()
        text = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", text)[:6])
        return datetime(year, month, day, hour, minute, second).isoformat()
    return None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        colours = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(colours, mask=colours)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale deep gray values to 0-255.

    Integers count as 8, 10, 12, 14 or 16 bits deep, whichever is the least that holds them, and floats as 0 to 1.
    Values outside those ranges are stretched from their minimum to their maximum.
    """
    tops = [1] if values.dtype.kind == "f" else [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low = float(scaled.min())
    high = float(scaled.max())
    if low >= 0 and high <= tops[-1]:
        low = 0
        high = next(top for top in tops if high <= top)
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return scaled.round().astype(np.uint8)
