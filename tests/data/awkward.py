"""Awkward but ordinary image files, all drawn from one synthetic picture."""

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from tests.pictures import encoded, write_folder

WIDTH = 256
HEIGHT = 192
TOLERANCE = 6
"""The mean difference, of 255, that lossy formats may cause. A wrong turn or background causes far more."""

_STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
"""By EXIF orientation: what was done to the upright picture before it was stored."""
_ODD_NAMES = (
    "no_extension",
    "UPPER.JPG",
    "download.jfif",
    "shot 2024.01.05 at 10.15.30.jpg",
    "café ñandú.jpg",
    "写真_사진.jpg",
    "img[1].jpg",
    "img1.jpg",
    "it's 50% off, #2 {a,b} (copy).jpg",
    "long" + "_name" * 22 + ".jpg",
    "trip.2023/0001.jpg",
    "album.jpg/0001.jpg",
)


def _background():
    """The white corner of the picture, which some files store as transparent."""
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[:80, :112] = True
    return mask


def reference():
    """A picture that looks different after any turn or flip."""
    x, y = np.meshgrid(np.linspace(0, 200, WIDTH), np.linspace(0, 200, HEIGHT))
    pixels = np.stack([x, y, x * y / 200], axis=2).astype(np.uint8)
    pixels[_background()] = 255
    return Image.fromarray(pixels)


def _oriented(image, orientation, form):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = image.transpose(_STORED_AS[orientation]) if orientation in _STORED_AS else image
    return encoded(stored, form, exif=exif.tobytes())


def _with_background(image, value):
    """A copy in which the white corner has another colour or palette index."""
    copy = image.copy()
    copy.paste(value, mask=Image.fromarray(_background()))
    return copy


def _in_colour(image):
    jpeg = encoded(image, "JPEG")
    later_frames = {"save_all": True, "append_images": [image.rotate(180)]}
    rgba = _with_background(image.convert("RGBA"), (0, 90, 0, 0))
    palette = image.quantize(255)
    palette.putpalette([*palette.getpalette()[: 255 * 3], 0, 90, 0])
    keyed_palette = _with_background(palette, 255)
    return {
        **{f"exif_{orientation}.jpg": _oriented(image, orientation, "JPEG") for orientation in range(9)},
        **{f"exif_6.{form.lower()}": _oriented(image, 6, form) for form in ("PNG", "WEBP", "AVIF", "TIFF")},
        **dict.fromkeys(_ODD_NAMES, jpeg),
        "IMG_0001.HEIC": _oriented(image, 6, "HEIF"),
        "progressive.jpg": encoded(image, "JPEG", progressive=True),
        "cmyk.jpg": encoded(image.convert("CMYK"), "JPEG"),
        "two_pictures.jpg": encoded(image, "MPO", **later_frames),
        "trailer.jpg": jpeg + b"what a phone adds after the end marker",
        "palette.png": encoded(palette),
        "palette_transparent.png": encoded(keyed_palette, transparency=255),
        "palette_transparent.gif": encoded(keyed_palette, "GIF", transparency=255),
        "colour_key.png": encoded(_with_background(image, (255, 0, 255)), transparency=(255, 0, 255)),
        "green_under_alpha.png": encoded(rgba),
        "green_under_alpha.webp": encoded(rgba, "WEBP", lossless=True, exact=True),
        "animated.gif": encoded(image, "GIF", **later_frames),
        "animated.webp": encoded(image, "WEBP", **later_frames),
        "plain.bmp": encoded(image, "BMP"),
        "really_png.jpg": encoded(image),
        "really_webp.png": encoded(image, "WEBP"),
        "trip.2023/0001.png": encoded(image),
    }


def _in_gray(gray):
    fractions = np.asarray(gray) / 255

    def deep(top, dtype, form):
        return encoded(Image.fromarray((fractions * top).astype(dtype)), form)

    return {
        "gray.jpg": encoded(gray, "JPEG"),
        "gray16.png": deep(65535, "<u2", "PNG"),
        "gray16.tif": deep(65535, "<u2", "TIFF"),
        "gray16_big_endian.tif": deep(65535, ">u2", "TIFF"),
        "gray12_in_16.png": deep(4095, "<u2", "PNG"),
        "float.tif": deep(1, "f4", "TIFF"),
        "black_under_alpha.png": encoded(_with_background(gray.convert("LA"), (0, 0))),
    }


def write_awkward_files(folder):
    """Write the files. Returns, by name, what should become of each.

    `same` and `gray` decode to `reference()` or its grayscale, `readable` decodes to anything, `unreadable` is
    reported, and `ignored` is passed over in silence.
    """
    pillow_heif.register_heif_opener()
    image = reference()
    jpeg = encoded(image, "JPEG")
    apple_double = b"\x00\x05\x16\x07" + bytes(60)
    groups = {
        "same": _in_colour(image),
        "gray": _in_gray(image.convert("L")),
        "readable": {
            "bilevel.tif": encoded(image.convert("1"), "TIFF"),
            "large_exif_6.jpg": _oriented(image.resize((WIDTH * 12, HEIGHT * 12)), 6, "JPEG"),
            "panorama.jpg": encoded(image.resize((12_000, 60)), "JPEG"),
            "one_pixel.png": encoded(image.resize((1, 1))),
        },
        "unreadable": {"truncated.jpg": jpeg[: len(jpeg) // 2], "empty.jpg": b"", "not_found.jpg": b"<html>404</html>"},
        "ignored": {
            "._exif_1.jpg": apple_double,
            "__MACOSX/trip.2023/._0001.jpg": apple_double,
            ".DS_Store": b"\0\0\0\1Bud1",
            "Thumbs.db": b"\xd0\xcf\x11\xe0",
            "notes.txt": b"text beside the images",
        },
    }
    for files in groups.values():
        write_folder(folder, files)
    return {name: outcome for outcome, files in groups.items() for name in files}
