"""Decoding an image for one box in it."""

import math
from dataclasses import dataclass

from ..decode import BadImage, Box, Decoded, decode, short_side


@dataclass(frozen=True)
class Region:
    """A box, in pixels or in fractions of the image."""

    corners: Box
    in_pixels: bool

    def decode(self, data: bytes, side: int) -> tuple[Decoded, Box]:
        """The image, large enough for the box to keep `side` pixels, and the box in fractions, clipped to it."""
        left, top, right, bottom = self.corners
        extent = min(right - left, bottom - top) / (short_side(data) if self.in_pixels else 1)
        decoded = decode(data, math.ceil(side / extent))
        width, height = (decoded.width, decoded.height) if self.in_pixels else (1, 1)
        box = max(left / width, 0), max(top / height, 0), min(right / width, 1), min(bottom / height, 1)
        if box[0] >= box[2] or box[1] >= box[3]:
            raise BadImage(f"its crop box lies outside its {decoded.width}x{decoded.height} pixels")
        return decoded, box
