"""Contrastive Clustering: Li et al. 2021, arXiv:2009.09687."""

import math
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..distributed import gather
from ..losses import full_precision, nt_xent
from ..method import Batch, Context, LossOutput, Options, Schedule, Setup
from .simclr import SimCLR


class ClusteringOptions(Options):
    temperature: float = Field(0.5, gt=0)
    cluster_temperature: float = Field(1.0, gt=0)
    clusters: int | None = Field(None, ge=2, le=10_000)
    """Best set to the number of classes. Unset: the square root of half the number of images."""


@full_precision
def cluster_terms(a: Tensor, b: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """From two views' logits (N, C): the contrast between clusters, and how far they are from equal sizes."""
    a = a.softmax(dim=1)
    b = b.softmax(dim=1)

    def imbalance(shares: Tensor) -> Tensor:
        return math.log(len(shares)) + (shares * shares.clamp(min=1e-12).log()).sum()

    return nt_xent(a.T, b.T, temperature).mean(), imbalance(a.mean(dim=0)) + imbalance(b.mean(dim=0))


class ContrastiveClustering(SimCLR):
    """Contrasts the images of a batch under one head, and its clusters under another."""

    schedule = Schedule("adamw", 3e-4, weight_decay=0, batch_size=256, epochs=1000, short_rate=2e-3)
    options_type = ClusteringOptions
    augmentation = "simclr"
    per_image_exact = False

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        clusters = options.clusters or max(2, round(math.sqrt(setup.images / 2)))
        self.head, self.cluster_head = (mlp([encoder.width, encoder.width, outputs]) for outputs in (128, clusters))

    def loss(self, batch: Batch) -> LossOutput:
        features = [self.encoder(view) for view in batch.views]
        a, b = (gather(self.head(h)) for h in features)
        first, second = (gather(self.cluster_head(h)) for h in features)
        instance = nt_xent(a, b, self.options.temperature)
        cluster, balance = cluster_terms(first, second, self.options.cluster_temperature)
        logs: dict[str, Tensor | float] = {"cluster": cluster, "balance": balance}
        return LossOutput(instance.mean() + cluster + balance, instance.detach(), a, logs)

    def clusters(self, context: Context) -> np.ndarray:
        return context.embed(lambda x: self.cluster_head(self.encoder(x)).argmax(dim=1)).cpu().numpy()
