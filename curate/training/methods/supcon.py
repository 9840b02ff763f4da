"""Supervised contrastive learning: Khosla et al. 2020, arXiv:2004.11362."""

from dataclasses import replace
from typing import Any

from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..distributed import gather
from ..losses import view_logits
from ..method import Batch, LossOutput, Method, Options, Schedule, Setup
from .parts.pairs import by_image, pair_kinds


class SupConOptions(Options):
    temperature: float = Field(0.1, gt=0)


def supcon_loss(a: Tensor, b: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """(N,) from a and b (N, D). It is at least the log of the number of positives, so large classes score high."""
    positive = pair_kinds(labels)[0]
    log_shares = view_logits(a, b, temperature).log_softmax(dim=1)
    return by_image(-log_shares.masked_fill(~positive, 0).sum(dim=1) / positive.sum(dim=1))


class SupCon(Method):
    """Every view of the same class is a positive. A pick has no label, so its only positive is its other view."""

    schedule = Schedule("sgd", 0.5, weight_decay=1e-4, batch_size=1024, epochs=1000, warmup_epochs=10, short_rate=2e-3)
    options_type = SupConOptions
    augmentation = "moco2"

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = mlp([encoder.width, encoder.width, 128])
        sharp = tuple(replace(each, blur_p=0) for each in self.views.augmentations)
        self.views = replace(self.views, augmentations=sharp)

    def loss(self, batch: Batch) -> LossOutput:
        a, b = (gather(self.head(self.encoder(view))) for view in batch.views)
        per_image = supcon_loss(a, b, gather(batch.labels), self.options.temperature)
        return LossOutput(per_image.mean(), per_image.detach(), a)
