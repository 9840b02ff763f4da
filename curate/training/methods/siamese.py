"""The Siamese pair loss: Hadsell, Chopra and LeCun 2006."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ...models.heads import mak_head
from ..distributed import gather
from ..method import Batch, LossOutput, Schedule, Setup
from .parts.pairs import by_image, pair_distances, pair_kinds, unlabelled
from .parts.scores import ScoredEitherWay, ScoreOptions


class SiameseOptions(ScoreOptions):
    margin: float = Field(1.0, gt=0, le=2)
    """How far apart unit vectors of different images or classes should be."""


def pair_errors(a: Tensor, b: Tensor, labels: Tensor, margin: float) -> Tensor:
    """(2N, 2N): the distance within a positive pair, and what a negative pair's lacks of the margin."""
    distances = pair_distances(a, b)
    (positive, negative) = pair_kinds(labels)
    return torch.where(negative, (margin - distances).relu(), distances * positive)


class Siamese(ScoredEitherWay):
    """Pulls together the views of an image, or of a class where labels are given, and pushes the rest apart."""

    schedule = Schedule("adamw", 2e-3, weight_decay=1e-6, batch_size=256, epochs=200, warmup_epochs=10)
    options_type = SiameseOptions
    augmentation = "moco2"

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = mak_head(encoder.width)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.head(self.encoder(x))}

    def own_score(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        return self.margin_loss(a["z"], b["z"], unlabelled(a["z"]))[1]

    def loss(self, batch: Batch) -> LossOutput:
        a, b = (self.encode_gathered(view)["z"] for view in batch.views)
        loss, per_image = self.margin_loss(a, b, gather(batch.labels))
        return LossOutput(loss, per_image.detach(), a)

    def margin_loss(self, a: Tensor, b: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's loss, and each image's (N,)."""
        errors = pair_errors(a, b, labels, self.options.margin)
        per_image = by_image(errors.square().sum(dim=1) / (len(errors) - 1))
        return per_image.mean(), per_image
