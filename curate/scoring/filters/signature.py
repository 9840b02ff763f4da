"""The pixel signature of an image: a thumbnail of fixed length, stored beside its embedding."""

import numpy as np
from PIL import Image

SIDE = 32
"""Cells across the thumbnail. One cell is 3% of the frame, the smallest object that has to show."""
COLOUR_SIDE = 8
DECODE_SIDE = 4 * SIDE
"""A JPEG must not be decoded smaller than this: the pixel added by rounding its size up would displace the cells."""

LAYOUT = np.dtype(
    [
        ("luma", np.uint8, (SIDE, SIDE)),
        ("chroma", np.uint8, (2, COLOUR_SIDE, COLOUR_SIDE)),
        ("clipped", np.uint8, (SIDE, SIDE // 8)),  # a bit a cell: some pixel there has a channel at its maximum
        ("grain", np.uint8),  # the standard deviation of single pixels, which a thumbnail averages away
    ]
)
SIGNATURE_BYTES = LAYOUT.itemsize


def signature(image: Image.Image) -> bytes:
    """Return `SIGNATURE_BYTES` bytes that describe a whole upright RGB image."""
    # Pillow's box filter moves its cell edges with the image's size, and its bilinear one smears small objects.
    small = image.resize((SIDE, SIDE), Image.Resampling.HAMMING, reducing_gap=3)
    colour = small.reduce(SIDE // COLOUR_SIDE).convert("YCbCr")
    pixels = np.asarray(image.resize((2 * SIDE, 2 * SIDE), Image.Resampling.NEAREST))
    bright = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]) >= 250
    bright = bright[::2] | bright[1::2]
    return b"".join(
        [
            small.convert("L").tobytes(),
            np.asarray(colour)[..., 1:].transpose(2, 0, 1).tobytes(),
            np.packbits(bright[:, ::2] | bright[:, 1::2]).tobytes(),
            bytes([round(float(pixels[..., 1].std(dtype=np.float32)))]),
        ]
    )


def unpack(signatures: np.ndarray) -> np.ndarray:
    """View (N, SIGNATURE_BYTES) uint8 as (N,) records with the fields of `LAYOUT`."""
    return np.ascontiguousarray(signatures).view(LAYOUT)[:, 0]
