import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from curate.data import decode as decoding
from curate.data.decode import BadImage, decode, extension, square
from curate.data.sources import fetch
from tests.data import awkward
from tests.data.inputs import picture, read
from tests.pictures import encoded


def scene(width=64, height=48):
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.stack([x, y, x * y / 255], axis=2).astype(np.uint8))


def difference(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first, float) - np.asarray(second.convert("RGB"), float)).mean()


@pytest.mark.parametrize("packed", [False, True])
def test_awkward_files(packed, tmp_path):
    folder = tmp_path / "images"
    expected = awkward.write_awkward_files(folder)
    samples, skipped = read(shutil.make_archive(tmp_path / "all", "gztar", folder) if packed else folder)
    assert not skipped
    assert list(fetch([sample.ref for sample in samples])) == samples
    found = {sample.ref.member: sample.image for sample in samples}
    for name, expect in expected.items():
        if expect == "ignored":
            assert name not in found
        elif expect == "unreadable":
            with pytest.raises(BadImage):
                decode(found[name])
        else:
            decoded = decode(found[name])
            assert (decoded.image.mode, decoded.image.size) == ("RGB", (decoded.width, decoded.height)), name
            if expect != "readable":
                wanted = awkward.reference().convert("L" if expect == "gray" else "RGB")
                assert difference(decoded.image, wanted) < awkward.TOLERANCE, name


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_come_out_upright(kind, orientation):
    exif, tagged = Image.Exif(), scene()
    exif[0x0112] = tagged.getexif()[0x0112] = orientation
    expected = ImageOps.exif_transpose(tagged)
    decoded = decode(encoded(scene(), kind, exif=exif))
    assert (decoded.width, decoded.height) == expected.size
    assert difference(decoded.image, expected) < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize(("stamp", "taken"), [("2024:01:05 10:15:30", "2024-01-05T10:15:30"), ("0000:00:00", None)])
def test_exif_time(kind, stamp, taken):
    exif = Image.Exif()
    exif[0x0132] = stamp
    assert decode(encoded(scene(), kind, exif=exif)).taken == taken


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_exif_does_not_lose_the_image():
    assert difference(decode(encoded(scene(), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")).image, scene()) < 4


def test_a_large_jpeg_shrinks_but_keeps_its_short_side_and_reports_its_size():
    exif = Image.Exif()
    exif[0x0112] = 6
    decoded = decode(encoded(scene(1200, 800), "JPEG", exif=exif), 112)
    assert (decoded.image.size, decoded.width, decoded.height) == ((200, 300), 800, 1200)


@pytest.mark.parametrize(("dtype", "top"), [("<u2", 65535), (">u2", 65535), ("<u2", 4095), ("f4", 1), ("i4", 65535)])
def test_deep_gray_keeps_its_tones(dtype, top):
    gray = scene().convert("L")
    deep = Image.fromarray((np.asarray(gray) / 255 * top).astype(dtype))
    assert difference(decode(encoded(deep, "TIFF")).image, gray) < 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB"])
def test_transparency_turns_white(mode):
    options = {"P": {"transparency": 0}, "RGB": {"transparency": (0, 0, 0)}}.get(mode, {})
    assert decode(encoded(Image.new(mode, (4, 4)), **options)).image.getcolors() == [(16, (255, 255, 255))]


@pytest.mark.parametrize(
    ("kind", "name"),
    [("JPEG", "jpg"), ("GIF", "gif"), ("BMP", "bmp"), ("AVIF", "avif"), ("JPEG2000", "jp2"), ("PPM", "ppm")],
)
def test_formats_are_known_by_content(kind, name):
    assert extension(picture(0, kind)) == name
    assert decode(picture(0, kind)).width == 8


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"BMW and Audi at a car show", "not an image"),
        (picture(0, "EPS"), "not an image"),
        (encoded(scene(), "JPEG")[:-200], "truncated"),
        (picture(0)[:20], "damaged"),
    ],
    ids=range(6),
)
def test_bad_images_give_their_reason(data, reason):
    with pytest.raises(BadImage, match=reason):
        decode(data)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(("side", "reason"), [(17_400, "over the limit"), (90_000, "over the limit"), (None, None)])
def test_the_pixel_limit_comes_from_the_header_and_admits_200_megapixels(side, reason):
    data = bytearray(picture(0))
    data[16:24] = struct.pack(">II", side or 16_320, side or 12_240)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    if reason:
        with pytest.raises(BadImage, match=reason):
            decode(bytes(data))
    else:
        assert decoding.short_side(bytes(data)) == 12_240


def test_heic_without_its_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr(decoding, "_heic_is_ready", lambda: False)
    with pytest.raises(BadImage, match=r"pip install .*\[heic\]"):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_threads_get_the_same_pixels():
    files = [picture(i, kind) for i in range(10) for kind in ("JPEG", "PNG", "WEBP")]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(decode, files)) == [decode(data) for data in files]


def test_square_takes_the_centre_or_the_box():
    image = scene(96, 48)
    assert difference(square(image, 48), image.crop((24, 0, 72, 48))) == 0
    assert difference(square(image, 24, (0.5, 0, 1, 0.5)), image.crop((48, 0, 96, 24)).resize((24, 24))) < 1
    assert square(scene(1, 1), 16).size == square(scene(3000, 2), 16).size == (16, 16)
