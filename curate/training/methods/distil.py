"""Distillation without labels.

The student's features of a random view are drawn to what is taught of the image, and to its own untrained features of
that view. Besides, the view must find the same neighbours among the training images as the teacher does.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.encoder import Encoder
from ..augment import Augmentation, Views, recipe_views
from ..batches import shuffled_passes
from ..distributed import agreed, gather
from ..losses import full_precision
from ..method import Batch, Context, LossOutput, Method, Schedule, Setup
from ..teacher import Lesson, centred

PLAIN = Augmentation(area=(0.5, 1.0), jitter_p=0, grey_p=0, blur_p=0)
"""Only a crop and a flip: the teacher saw the colours, and the student is to keep them."""
TURNED = replace(PLAIN, turn_p=0.75)
START_WEIGHT = 0.25
"""Of the untrained student's features in the target, where what is taught has a weight of 1."""
NEIGHBOUR_WEIGHT = 0.15
NEIGHBOUR_TEMPERATURE = 0.1
MOST_NEIGHBOURS = 4096
"""In a larger training set, an even sample of this size stands for the rest."""


def aligned(targets: Tensor, features: Tensor) -> Tensor:
    """targets (N, T), rotated into the space of features (N, F) so that they lie as near those as they can.

    This is the orthogonal Procrustes problem. It keeps every angle between the targets, if F is wide enough for them.
    A trained head would do the same job, but would also do the learning that the student's features should.
    """
    left, _, right = torch.linalg.svd(targets.T @ features, full_matrices=False)
    return F.normalize(targets @ (left @ right), dim=1)


@full_precision
def cosine_loss(features: Tensor, targets: Tensor) -> Tensor:
    """(N,) one less the cosine of each row of features and of targets (N, F), both seen from their batch's mean."""
    return 1 - (centred(features) * centred(targets)).sum(dim=1)


@full_precision
def neighbour_loss(features: Tensor, taught: Tensor, others: Tensor, is_itself: Tensor) -> Tensor:
    """(N,) the KL divergence between two softmaxes over `others` (M, F): from what is `taught`, and from the features.

    Both are (N, F). `is_itself` (N, M) marks a row's own image, which is not its neighbour.
    """

    def log_chances(rows: Tensor) -> Tensor:
        return (rows @ others.T / NEIGHBOUR_TEMPERATURE).masked_fill(is_itself, -1e4).log_softmax(dim=1)

    return F.kl_div(log_chances(centred(features)), log_chances(taught), reduction="none", log_target=True).sum(dim=1)


class Distillation(Method):
    """It has no head, and must be given its lesson by `learn` before it trains."""

    schedule = Schedule("adamw", 2e-3, weight_decay=0.05, batch_size=256, epochs=200, warmup_epochs=10)
    passes = 1
    thorough = True

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.views = Views((PLAIN,), (encoder.image_size,))
        if options.augmentation:
            self.views = recipe_views(options.augmentation, encoder.image_size, count=1)

    def learn(self, lesson: Lesson, held_out: np.ndarray) -> None:
        """Take the targets, and the rows that are not to be trained on."""
        start = lesson.start
        if start is None:  # any rotation will do
            start = torch.randn(len(lesson.taught), self.encoder.width, generator=torch.Generator().manual_seed(0))
        # Not a buffer: it follows from the images, and would be saved in each checkpoint and sent at each step.
        self.taught = agreed(aligned(lesson.taught, start))
        self.anchor = lesson.anchor
        self.rows = np.setdiff1d(np.arange(len(start)), held_out)
        self.others = torch.from_numpy(self.rows[:: math.ceil(len(self.rows) / MOST_NEIGHBOURS)].copy())
        self.other_taught = self.taught[self.others].to(next(self.parameters()).device)

    def turn_views(self) -> None:
        """From now on, all four quarter turns of a view are equally likely."""
        self.views = Views((TURNED,), (self.encoder.image_size,))

    def loss(self, batch: Batch) -> LossOutput:
        (view,) = batch.views
        features = gather(self.encoder(view))
        index = gather(batch.index).cpu()
        taught = self.taught[index].to(features.device)
        targets = centred(taught)
        if self.anchor:
            with torch.autocast(view.device.type, enabled=False):  # it has a precision of its own
                untrained = torch.from_numpy(self.anchor(view))
            targets = targets + START_WEIGHT * centred(gather(untrained.to(features.device)))
        is_itself = (index[:, None] == self.others).to(features.device)
        among_others = neighbour_loss(features, taught, self.other_taught, is_itself)
        per_image = cosine_loss(features, targets) + NEIGHBOUR_WEIGHT * among_others
        return LossOutput(per_image.mean(), per_image.detach(), features)

    def before_epoch(self, context: Context) -> list[np.ndarray]:
        return shuffled_passes(self.rows, self.setup.batch_size, context.steps_per_epoch, context.rng)
