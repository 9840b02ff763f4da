"""What a student learns: each training image's *place* in the space that the run's fit learnt from its features.

That space tells kinds apart better than any one network's features. But a few thousand places are soon learnt by heart,
and a student that learns nothing else forgets what it knew. So its untrained *start* is a second teacher.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..data.decode import square
from ..models.device import resolve_precision
from ..models.inference import Embedder, batches, on_every_core, pixels
from ..progress import progress
from ..settings.encoder import EncoderSettings
from . import distributed
from .batches import Images
from .student import build_student
from .turns import TRIALS, has_no_up


@dataclass(frozen=True)
class Lesson:
    """What a student is taught. The tensors hold a centred unit row for each training image, on the CPU."""

    taught: Tensor
    """(N, W) its place."""
    start: Tensor | None
    """(N, F) the untrained student's features of its clean view. None if its weights are random."""
    anchor: Callable[[Tensor], np.ndarray] | None
    """The untrained student, from views (B, 3, H, W) to features (B, F). None if its weights are random."""


def centred(features: Tensor) -> Tensor:
    """Unit rows (N, F), seen from their mean. Raw features all point much the same way."""
    unit = F.normalize(features, dim=1)
    return F.normalize(unit - unit.mean(dim=0), dim=1)


class Frozen:
    """A frozen network, loaded when first needed, which remembers its features of every image that it has seen."""

    def __init__(self, load: Callable[[], Embedder]) -> None:
        self.load = load
        self.known: dict[bytes, np.ndarray] = {}

    @cached_property
    def embedder(self) -> Embedder:
        return self.load()

    def features(self, images: Images) -> Tensor:
        """(N, F) of the images' clean views. Each process embeds its share."""
        own = range(len(images))[distributed.own_rows(len(images))]
        blocks = [np.empty((0, self.embedder.encoder.width), np.float32)]
        with progress("Preparing what the student learns", len(own)) as advance:
            for block in on_every_core(self._embed, batches((images[row] for row in own), self.embedder.batch_size)):
                blocks.append(block)
                advance(len(block))
        return distributed.gather(torch.from_numpy(np.concatenate(blocks)))

    def _embed(self, images: list[Image.Image]) -> np.ndarray:
        views = [square(image, self.embedder.encoder.image_size) for image in images]
        hashes = [hashlib.blake2b(view.tobytes(), digest_size=16).digest() for view in views]
        new = {key: view for key, view in zip(hashes, views, strict=True) if key not in self.known}
        if new:
            self.known.update(zip(new, self.embedder(pixels(list(new.values()))), strict=True))
        return np.stack([self.known[key] for key in hashes])


@dataclass(frozen=True)
class Teacher:
    """Keep one for several trainings, and an image that they share is embedded once."""

    start: Frozen
    """The untrained student."""

    @classmethod
    def of(cls, student: EncoderSettings, device: torch.device, precision: str) -> "Teacher":
        precision = resolve_precision(precision, device)
        return cls(Frozen(lambda: Embedder(build_student(student), device, precision)))

    def lesson(self, images: Images, places: np.ndarray, *, pretrained: bool) -> Lesson:
        """A student that is not `pretrained` has nothing to add to the places (N, W)."""
        taught = centred(torch.tensor(places))
        if not pretrained:
            return Lesson(taught, None, None)
        return Lesson(taught, centred(self.start.features(images)), self.start.embedder)

    def allows_turns(self, images: Images, rows: np.ndarray, lesson: Lesson) -> bool:
        """Whether these rows' images have no up, as the untrained student sees them."""
        if lesson.start is None or len(rows) < TRIALS[0]:
            return False
        rows = rows[:: math.ceil(len(rows) / TRIALS[1])]
        upright = [square(images[row], self.start.embedder.encoder.image_size) for row in rows]
        turned = [image.rotate(90 * (1 + number % 3)) for number, image in enumerate(upright)]
        return has_no_up(self.start.features(upright), self.start.features(turned), centred(lesson.taught[rows]))
