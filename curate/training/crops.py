"""The part of augmentation that Pillow does. It imports no torch, so that processes which only decode start quickly."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

RAW_PIXELS = 160 * 160
"""Larger images are kept as JPEG: smaller ones would spend longer in its decoder than they save on disk."""

# The parts of a row of draws. Where an augmentation may be left out, its first draw decides that.
CROP = slice(0, 22)  # left, top, then ten tries of area and aspect
FLIP = 22
TURN = slice(23, 25)
JITTER = slice(25, 34)  # whether, four strengths, four keys that give their order
GREY = 34
BLUR = slice(35, 37)
SOLARISE = 37
DRAWS = 38


@dataclass(frozen=True)
class Augmentation:
    """The ranges and chances from which a view is drawn."""

    area: tuple[float, float] = (0.08, 1.0)
    jitter: tuple[float, float, float, float] = (0.4, 0.4, 0.4, 0.1)
    """Brightness, contrast, saturation and hue."""
    flip_p: float = 0.5
    turn_p: float = 0.0
    """The chance of one, two or three quarter turns."""
    jitter_p: float = 0.8
    grey_p: float = 0.2
    blur_p: float = 0.5
    """Sigma is 0.1 to 2 pixels at 224 px, and in proportion at other sizes."""
    solarise_p: float = 0.0
    resample: Image.Resampling = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Cuts:
    """How V crops are cut from an image."""

    augmentations: tuple[Augmentation, ...]
    sizes: tuple[int, ...]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One image's draws, (V, DRAWS). The first rows do not depend on how many views follow."""
        return rng.random((len(self.sizes), DRAWS))

    def cut(self, image: Image.Image, draws: np.ndarray, rng: np.random.Generator) -> list[Image.Image]:
        """One image's V crops, not yet coloured."""
        return [crop(image, *view) for view in zip(self.augmentations, draws, self.sizes, strict=True)]


def crop_box(width: int, height: int, area: tuple[float, float], draws: Sequence[float]) -> tuple[int, int, int, int]:
    """A random box with a share of the area and an aspect from 3:4 to 4:3, or the middle where none fits."""
    left, top, *tries = draws
    for share, aspect in zip(tries[::2], tries[1::2], strict=True):
        pixels = width * height * (area[0] + share * (area[1] - area[0]))
        ratio = (4 / 3) ** (2 * aspect - 1)
        w = round(math.sqrt(pixels * ratio))
        h = round(math.sqrt(pixels / ratio))
        if 0 < w <= width and 0 < h <= height:
            break
    else:
        w = min(width, round(height * 4 / 3))
        h = min(height, round(width * 4 / 3))
        left = 0.5
        top = 0.5
    x = int(left * (width - w + 1))
    y = int(top * (height - h + 1))
    return x, y, x + w, y + h


def crop(image: Image.Image, augmentation: Augmentation, draws: np.ndarray, size: int) -> Image.Image:
    """A random resized crop, perhaps flipped and turned."""
    box = crop_box(*image.size, augmentation.area, draws[CROP].tolist())
    view = image.resize((size, size), augmentation.resample, box)
    if draws[FLIP] < augmentation.flip_p:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    whether, turns = draws[TURN]
    return view.rotate(90 * (1 + int(3 * turns))) if whether < augmentation.turn_p else view


def packed(image: Image.Image, size: int) -> bytes:
    """An image as a file, shrunk to what crops of `size` need."""
    scale = 2 * size / min(image.size)
    if scale < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    raw = image.width * image.height <= RAW_PIXELS or max(image.size) > 65_000  # the limit of JPEG
    data = io.BytesIO()
    image.save(data, "PPM" if raw else "JPEG", quality=95, subsampling=0)
    return data.getvalue()
