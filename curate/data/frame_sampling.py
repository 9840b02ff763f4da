"""Which frames of a video count as its images."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from .formats import suffix

EXTENSIONS = tuple("mp4 m4v mov 3gp mkv webm avi wmv flv mpg mpeg ts mts m2ts ogv mxf".split())  # noqa: SIM905
TIME_MARK = "#t="
"""What stands between a video's name and a frame's time."""

CELLS = 64
LEAST_CELL = 4
"""Frames are compared in `CELLS` cells along the longer side, each at least this many pixels wide to even out noise."""
CHANGE = 10
"""Levels of 255 by which a cell must move to count as changed. Compression alone moves it less."""


def is_video(name: str) -> bool:
    return suffix(name) in EXTENSIONS


@dataclass(frozen=True)
class Sampling:
    """Time is cut into slots of 1 / `rate` seconds, and each slot gives its first frame, if it has any."""

    rate: float = 1.0
    tolerance: int | None = CHANGE
    """A frame is left out if no cell differs by more than this from the last frame that was kept. None keeps all."""
    every_frame: bool = False
    """Whether a slot gives its other frames too."""

    @property
    def stretch(self) -> int:
        """The slots after which thinning starts afresh. Units hold whole stretches, so their size cannot matter."""
        return 60 * math.ceil(self.rate)


EXCLUDED = Sampling(tolerance=CHANGE // 3, every_frame=True)
"""A copy in the pool may be trimmed or have another frame rate, and then shows any of the frames."""


class Thinner:
    """Tells the frames that show something new from those that do not. It is given them in order."""

    def __init__(self, sampling: Sampling) -> None:
        self.tolerance = sampling.tolerance
        self.slots = sampling.stretch
        self.stretch = -1
        self.kept = np.empty(0, np.int16)

    def keeps(self, slot: int, image: Image.Image) -> bool:
        if self.tolerance is None:
            return True
        cells = np.asarray(image.reduce(max(LEAST_CELL, max(image.size) // CELLS)), np.int16)
        stretch = slot // self.slots
        comparable = stretch == self.stretch and cells.shape == self.kept.shape
        if comparable and np.abs(cells - self.kept).max() <= self.tolerance:
            return False
        self.stretch = stretch
        self.kept = cells
        return True
