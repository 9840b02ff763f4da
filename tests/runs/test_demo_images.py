"""The demo's images on disk."""

from PIL import Image

from curate.demo.task import unpack


def test_unpacking_again_mends_broken_images_and_keeps_those_of_another_encoder(tmp_path):
    unpack(str(tmp_path))
    kept, cut, swapped = (tmp_path / f"seed/000{row}.png" for row in range(3))
    Image.open(kept).copy().save(kept, compress_level=0)
    expected = [file.read_bytes() for file in (kept, cut, swapped)]
    cut.write_bytes(expected[1][:100])
    swapped.write_bytes(expected[0])
    unpack(str(tmp_path))
    assert [file.read_bytes() for file in (kept, cut, swapped)] == expected
