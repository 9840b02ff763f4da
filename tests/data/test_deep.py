"""Deep, multi-band and transparent images keep their picture in eight bits."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from curate.data.decode import BadImage, decode, short_side
from tests.pictures import encoded, picture

_COLOURS = np.asarray(picture(0, 0, 64), float)[:48]
TWIN = ((_COLOURS - _COLOURS.min()) * 255 / np.ptp(_COLOURS)).round()
GRAY = ((TWIN[..., 0] - TWIN[..., 0].min()) * 255 / np.ptp(TWIN[..., 0])).round()
RANGES = {
    "full": lambda x: (x * 257).astype("u2"),
    "12 bits": lambda x: (x * 16).astype("u2"),
    "thermal": lambda x: (x * 2 + 29_300).astype("u2"),
    "signed": lambda x: (x * 8 - 1000).astype("i2"),
    "32 bits": lambda x: (x * 3 + 3e9).astype("u4"),
    "fractions": lambda x: (x / 255).astype("f2"),
    "reflectance": lambda x: (x / 2000).astype("f4"),
    "kelvin": lambda x: (x / 50 + 290).astype("f4"),
    "double": lambda x: x * 1e-4 + 1e6,
}


def tiff(values, no_data=None, **options):
    if no_data is not None:
        options["extratags"] = [(42113, "s", 0, str(no_data))]
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def error(data, twin, rows=slice(None)):
    pixels = np.asarray(decode(data).image, float)
    return np.abs(pixels - twin.reshape(*twin.shape[:2], -1))[rows].mean()


@pytest.mark.parametrize("name", RANGES)
def test_any_range_in_gray_and_colour(name):
    assert error(tiff(RANGES[name](GRAY)), GRAY) < 3
    assert error(tiff(RANGES[name](TWIN), photometric="rgb", compression="lzw"), TWIN) < 3


@pytest.mark.parametrize("name", ["full", "12 bits", "thermal"])
def test_sixteen_bits_in_other_formats(name):
    values = RANGES[name](TWIN)
    ppm = b"P6 64 48 65535\n" + values.astype(">u2").tobytes()
    with_alpha = np.dstack([values, np.full_like(values[..., 0], 65535)])
    for data in (*map(imagecodecs.png_encode, (values, with_alpha)), imagecodecs.jpeg2k_encode(values, level=0), ppm):
        assert error(data, TWIN) < 3
    assert error(imagecodecs.png_encode(RANGES[name](GRAY)), GRAY) < 3


@pytest.mark.parametrize(
    ("name", "fills", "tag"),
    [
        ("kelvin", [-3.4028235e38], -3.4028234663852886e38),
        ("kelvin", [288], 288),
        ("kelvin", [np.nan, np.inf], "nan"),
        ("kelvin", [-9999, 0], None),
        ("reflectance", [9.96921e36], None),
        ("signed", [-32768], None),
        ("thermal", [0, 65535], None),
        ("12 bits", [65535], None),
    ],
)
def test_missing_data_does_not_flatten_the_rest(name, fills, tag):
    values = np.vstack([RANGES[name](GRAY)] * 2)
    values[48:] = np.resize(fills, 64)
    assert error(tiff(values, tag), np.vstack([GRAY] * 2), slice(48)) < 3


def test_hot_pixels_and_blank_frames():
    values = RANGES["thermal"](GRAY)
    values[0, :3] = 40_000, 50_000, 60_000
    assert error(tiff(values), GRAY) < 3
    for value in (0, -5, np.nan, 1e30):
        assert len(decode(tiff(np.full((4, 4), value, "f4"))).image.getcolors()) == 1


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("count", [4, 5, 13])
def test_bands(dtype, count):
    bands = np.dstack([TWIN, *[255 - GRAY] * (count - 3)]).astype(dtype)
    files = [
        tiff(bands, photometric="minisblack", planarconfig="contig"),
        tiff(np.moveaxis(bands, 2, 0), photometric="minisblack", planarconfig="separate", tile=(16, 16)),
        tiff(bands, photometric="rgb" if count == 4 else None),
    ]
    for data in files:
        assert error(data, TWIN) < 3 and short_side(data) == 48


def test_tags_of_a_deep_tiff():
    names = "".join(f'<Item sample="{i}" role="colorinterp">{c}</Item>' for i, c in enumerate(["Blue", "Green", "Red"]))
    tags = [(274, "H", 1, 6), (42112, "s", 0, names)]
    stored = np.rot90(RANGES["full"](TWIN))[..., ::-1]
    data = tiff(stored, photometric="minisblack", planarconfig="contig", extratags=tags, datetime="2024:01:05 10:15:30")
    decoded = decode(data)
    assert error(data, TWIN) < 1 and (decoded.width, decoded.taken) == (64, "2024-01-05T10:15:30")
    assert error(tiff(RANGES["full"](255 - GRAY), photometric="miniswhite"), GRAY) < 1


@pytest.mark.parametrize(("side", "bands"), [(20_000, 1), (10_000, 30)])
def test_limits_come_from_the_header(side, bands):
    data = (
        tiff(np.zeros((77, 77, bands), "u2"), photometric="minisblack", planarconfig="contig", metadata=None)
        if bands > 1
        else tiff(np.zeros((77, 77), "u2"), metadata=None)
    )
    for tag in (256, 257):
        data = data.replace(struct.pack("<HHII", tag, 4, 1, 77), struct.pack("<HHII", tag, 4, 1, side))
    with pytest.raises(BadImage, match="limit"):
        decode(data)


@pytest.mark.parametrize("side", [40, 900])
@pytest.mark.parametrize(
    ("colours", "ground"),
    [
        (["white"], 0),
        (["#f4f4e8"], 0),
        (["yellow"], 0),
        (["black"], 255),
        (["red", "white"], 0),
        (["black", "white"], 128),
    ],
)
def test_shapes_stay_visible(colours, ground, side):
    image = Image.new("RGBA", (side, side))
    for i, colour in enumerate(colours):
        ImageDraw.Draw(image).ellipse(
            [side * x for x in (i / 2 + 0.05, 0.3, i / 2 + 0.45, 0.7)], outline=colour, width=2
        )
    for data in (encoded(image), encoded(image, "WEBP", lossless=True), encoded(image, "TIFF")):
        assert decode(data).image.getpixel((0, 0)) == (ground,) * 3


def test_an_alpha_channel_that_was_left_at_zero():
    image = Image.fromarray(TWIN.astype("u1"))
    image.putalpha(0)
    assert error(encoded(image), TWIN) == 0
