"""The pixel signature of an image: a thumbnail of fixed length, stored beside its embedding."""

from PIL import Image

SIDE = 32
SIGNATURE_BYTES = SIDE * SIDE


def signature(image: Image.Image) -> bytes:
    """Return `SIGNATURE_BYTES` bytes that describe a whole upright RGB image."""
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX).tobytes()
