"""What a student learns of each training image: where the run's fit places it, and what a *close look* shows.

The fit's space tells kinds apart better than any one network's features, but keeps few directions. The close look adds
detail: it is the untrained student at its best, at the size that it was pretrained at and over several views.
A few thousand targets are soon learnt by heart, so the untrained *start* also anchors each view that the student sees.
A user may add a *large* model, which knows what neither does, and is too slow for the whole pool.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..data.decode import padded, square
from ..models.device import resolve_precision
from ..models.inference import Embedder, batches, on_every_core, pixels
from ..progress import progress
from ..scoring.neighbours.search import unit
from ..settings.encoder import EncoderSettings
from ..settings.training import Retrain
from . import distributed
from .batches import Images
from .catalogue import large_teacher_of, network_of
from .student import build_student
from .turns import TRIALS, has_no_up

OtherViews = Sequence[Image.Transpose]
"""The views of an image that are taken besides the image itself."""
UPRIGHT = (Image.Transpose.FLIP_LEFT_RIGHT,)
ANY_WAY_UP = (Image.Transpose.ROTATE_90, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.TRANSVERSE)
LARGE_WEIGHT = math.sqrt(2)
"""In a cosine, the large model then counts as much as the place and the close look together."""


@dataclass(frozen=True)
class Lesson:
    """What a student is taught. The tensors hold a centred unit row for each training image, on the CPU."""

    taught: Tensor
    """(N, T) its place, beside the close look if the student is pretrained, and beside a large model's features."""
    start: Tensor | None
    """(N, F) the untrained student's features of its clean view. None if its weights are random."""
    anchor: Callable[[Tensor], np.ndarray] | None
    """The untrained student, from views (B, 3, H, W) to features (B, F). None if its weights are random."""


def centred(features: Tensor) -> Tensor:
    """Unit rows (N, F), seen from their mean. Raw features all point much the same way."""
    rows = F.normalize(features, dim=1)
    return F.normalize(rows - rows.mean(dim=0), dim=1)


class Frozen:
    """A frozen network, loaded when first needed, which remembers its features of every image that it has seen."""

    def __init__(self, load: Callable[[], Embedder], view: Callable[[Image.Image, int], Image.Image] = square) -> None:
        self.load = load
        self.view = view
        self.known: dict[tuple, np.ndarray] = {}

    @cached_property
    def embedder(self) -> Embedder:
        return self.load()

    def features(self, images: Images, others: OtherViews = ()) -> Tensor:
        """(N, F) each image's mean unit features, of its clean view and `others`. Each process embeds its share."""
        own = range(len(images))[distributed.own_rows(len(images))]
        own_batches = batches((images[row] for row in own), self.embedder.batch_size)
        blocks = [np.empty((0, self.embedder.encoder.width), np.float32)]
        with progress("Preparing what the student learns", len(own)) as advance:
            for block in on_every_core(partial(self._remembered, others), own_batches):
                blocks.append(block)
                advance(len(block))
        return distributed.gather(torch.from_numpy(np.concatenate(blocks)))

    def _remembered(self, others: OtherViews, images: list[Image.Image]) -> np.ndarray:
        views = [self.view(image, self.embedder.encoder.image_size) for image in images]
        keys = [(hashlib.blake2b(view.tobytes(), digest_size=16).digest(), *others) for view in views]
        new = {key: view for key, view in zip(keys, views, strict=True) if key not in self.known}
        if new:
            self.known.update(zip(new, self._embed(list(new.values()), others), strict=True))
        return np.stack([self.known[key] for key in keys])

    def _embed(self, clean: list[Image.Image], others: OtherViews) -> np.ndarray:
        views = [clean, *([image.transpose(way) for image in clean] for way in others)]
        return np.mean([unit(self.embedder(pixels(each))) for each in views], axis=0)


@dataclass(frozen=True)
class Teacher:
    """Keep one for several trainings, and an image that they share is embedded once."""

    start: Frozen
    """The untrained student."""
    close: Frozen
    """The same at the size that it was pretrained at, if that is larger."""
    large: Frozen | None = None
    """The model of `retrain.teacher`. It sees all of an image, since the student's views are cut from all of it."""

    @classmethod
    def of(cls, settings: Retrain, encoder: EncoderSettings, device: torch.device) -> "Teacher":
        student = network_of(settings, encoder)
        precision = resolve_precision(settings.precision, device)

        def at_size(size: int) -> Embedder:
            return Embedder(build_student(student.model_copy(update={"image_size": size})), device, precision)

        def at_its_best() -> Embedder:
            size = start.embedder.encoder.pretrained_size
            return at_size(size) if size > student.image_size else start.embedder

        start = Frozen(partial(at_size, student.image_size))
        large = None
        if network := large_teacher_of(settings):
            large = Frozen(lambda: Embedder(build_student(network, role="teacher"), device, precision), padded)
        return cls(start, Frozen(at_its_best), large)

    def lesson(self, images: Images, places: np.ndarray, *, pretrained: bool, turned: bool = False) -> Lesson:
        """A student that is not `pretrained` has nothing to add to the places (N, W)."""
        parts = [centred(torch.tensor(places))]
        if pretrained:
            parts.append(centred(self.close.features(images, ANY_WAY_UP if turned else UPRIGHT)))
        if self.large:
            parts.append(LARGE_WEIGHT * centred(self.large.features(images)))
        taught = centred(torch.cat(parts, dim=1)) if len(parts) > 1 else parts[0]
        if not pretrained:
            return Lesson(taught, None, None)
        return Lesson(taught, centred(self.start.features(images)), self.start.embedder)

    def allows_turns(self, images: Images, places: np.ndarray, rows: np.ndarray) -> bool:
        """Whether these rows' images have no up, as the untrained student sees them."""
        if len(rows) < TRIALS[0]:
            return False
        rows = rows[:: math.ceil(len(rows) / TRIALS[1])]
        upright = [square(images[row], self.start.embedder.encoder.image_size) for row in rows]
        turned = [image.rotate(90 * (1 + number % 3)) for number, image in enumerate(upright)]
        taught = centred(torch.tensor(places[rows]))
        return has_no_up(self.start.features(upright), self.start.features(turned), taught)
