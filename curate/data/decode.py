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

from . import deep
from .formats import sniff
from .tones import eight_bits, flattened
from .unread import PEEK_BYTES, by_content

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright image."""

MAX_PIXELS = 300_000_000

# Pillow's own limit is global, and below what a 200-megapixel phone makes.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # such an image is refused
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # damaged EXIF

NEEDS_HEIC = "HEIC needs an extra: pip install 'open-world-curate[heic]'"

_RAW = re.compile(rb"P6 ([1-9]\d{0,5}) ([1-9]\d{0,5}) 255\n")
"""The header of a video's frame. Pillow takes longer to read it than to copy a small frame's pixels."""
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
    orientation: int = 1
    """The EXIF orientation by which it was turned upright."""


def extension(data: bytes) -> str:
    """The extension that suits an image's content, without the dot."""
    if kind := sniff(data):
        return kind
    if re.match(rb"(?i)\s*<(!doctype html|html)", data[:PEEK_BYTES]):
        raise BadImage("not an image but a web page, as a failed download leaves")
    raise BadImage(
        by_content(data[:PEEK_BYTES]) or "not an image of a supported format" if data else "the file is empty"
    )


def decode(data: bytes, side: int | None = None) -> Decoded:
    """Decode an image's first frame. Given `side`, a JPEG may come out smaller, but no side falls below it."""
    if (raw := _RAW.match(data)) and len(data) - raw.end() == 3 * int(raw[1]) * int(raw[2]) <= 3 * MAX_PIXELS:
        size = int(raw[1]), int(raw[2])
        return Decoded(Image.frombytes("RGB", size, memoryview(data)[raw.end() :]), *size)  # type: ignore[arg-type]
    kind = extension(data)
    with _explaining_errors(kind):
        if header := _deep_tiff(kind, data):
            return _upright(_rgb(deep.read_tiff(data)), header[:2], header.orientation, _time(header.time))
        image = _opened(kind, data)
        size = image.size
        if side and kind == "jpg":
            image.draft("RGB", (side, side))
        taken = _taken(image) if kind == "tiff" else None  # a TIFF's tags are out of reach once it is loaded
        pixels = deep.read_deep_colour(kind, data, image) or image
        pixels.load()
        if kind != "jpg":
            size = pixels.size
        # Asked after loading, since TIFF and HEIC turn themselves and then drop the tag.
        return _upright(_rgb(pixels), size, _orientation(image), taken or _taken(image))


def why_undecodable(data: bytes) -> str | None:
    """None for an image that decodes."""
    try:
        decode(data, 8)
    except BadImage as error:
        return str(error)
    return None


def _upright(pixels: Image.Image, size: tuple[int, int], orientation: int, taken: str | None) -> Decoded:
    if orientation not in _TURNS:
        return Decoded(pixels, *size, taken)
    width, height = size[::-1] if orientation >= 5 else size
    return Decoded(pixels.transpose(_TURNS[orientation]), width, height, taken, orientation)


def square(image: Image.Image, side: int, box: Box | None = None) -> Image.Image:
    """The central square at `side` pixels; or all of `box` and nothing else, stretched to that square."""
    width, height = image.size
    if box is None:
        short = min(width, height)
        region = ((width - short) / 2, (height - short) / 2, (width + short) / 2, (height + short) / 2)
    else:
        region = (box[0] * width, box[1] * height, box[2] * width, box[3] * height)
    return image.resize((side, side), Image.Resampling.BICUBIC, box=region, reducing_gap=3.0)


def padded(image: Image.Image, side: int) -> Image.Image:
    """All of an RGB image in a square of `side` pixels, which is filled up with the median colour of its edge."""
    width, height = (max(1, round(side * length / max(image.size))) for length in image.size)
    values = np.asarray(image)
    edge = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    view = Image.new("RGB", (side, side), tuple(np.median(edge, axis=0).astype(int)))
    view.paste(image.resize((width, height), Image.Resampling.BICUBIC), ((side - width) // 2, (side - height) // 2))
    return view


def short_side(data: bytes) -> int:
    """The length of an image's shorter side, read from its header alone."""
    kind = extension(data)
    with _explaining_errors(kind):
        header = _deep_tiff(kind, data) or _opened(kind, data)
        return min(header.width, header.height)


def _deep_tiff(kind: str, data: bytes) -> deep.Header | None:
    """The header of a TIFF of which Pillow would lose bits or bands."""
    header = deep.tiff_header(data) if kind == "tiff" else None
    if header and header.width * header.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if header and header.unpacked_bytes > deep.MAX_TIFF_BYTES:
        raise BadImage(f"its bands unpack to more than the limit of {deep.MAX_TIFF_BYTES:,} bytes")
    return header


def _opened(kind: str, data: bytes) -> Image.Image:
    """An image whose pixels are not loaded yet."""
    if kind == "heic" and not _heic_is_ready():
        raise BadImage(NEEDS_HEIC)
    image = Image.open(io.BytesIO(data), formats=[_PLUGINS.get(kind, kind.upper())])
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _explaining_errors(kind: str) -> Iterator[None]:
    """Whatever goes wrong with an image becomes `BadImage`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise BadImage(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadImage(f"a {kind} file with a damaged or unsupported header") from error
    except (BadImage, MemoryError, ImportError):  # the last two are the machine's fault, not the image's
        raise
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
        return _time(
            exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
        )
    return None


def _time(text: str) -> str | None:
    with suppress(ValueError, OverflowError):
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", text)[:6])
        return datetime(year, month, day, hour, minute, second).isoformat()
    return None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(eight_bits(np.asarray(image), image.info.get("transparency")))
    if image.has_transparency_data:
        return flattened(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
