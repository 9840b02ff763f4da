"""SpCL, self-paced contrastive learning with a hybrid memory: Ge et al. 2020, arXiv:2006.02713, without labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ...models.encoder import Encoder
from ..augment import recipe_views
from ..distributed import agreed, gather
from ..losses import full_precision, nt_xent
from ..method import Batch, Context, LossOutput, Method, Options, Schedule, Setup
from .parts.clustering import self_paced_groups, without_outliers

PER_CLUSTER = 4


class SpclOptions(Options):
    temperature: float = Field(0.05, gt=0)
    momentum: float = Field(0.2, ge=0, le=1)
    """The weight of an image's old vector in the memory."""
    radius: float = Field(0.6, gt=0.02, lt=0.98)
    """DBSCAN's radius, as a Jaccard distance. A larger one gives fewer and larger clusters."""
    neighbours: int | None = Field(None, ge=2, le=200)
    """The nearest neighbours from which the Jaccard distance is found. Unset: 30, or an eighth of a smaller set."""


@full_precision
def memory_loss(h: Tensor, memory: Tensor, groups: Tensor, rows: Tensor, temperature: float) -> Tensor:
    """The loss (N,) of finding each image's group. h is (N, F), memory (M, F), groups (M,), rows (N,) in memory."""
    sizes = groups.bincount()
    centres = memory.new_zeros(len(sizes), memory.shape[1]).index_add_(0, groups, memory) / sizes[:, None]
    return F.cross_entropy(F.normalize(h, dim=1) @ centres.T / temperature, groups[rows], reduction="none")


def remember(memory: Tensor, rows: Tensor, h: Tensor, momentum: float) -> None:
    """Move distinct `rows` of the memory towards h (N, F)."""
    memory[rows] = F.normalize(F.normalize(h.to(memory.dtype), dim=1).lerp(memory[rows], momentum), dim=1)


def cluster_batches(groups: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of distinct rows without end. Groups take turns, each with a few of its images."""
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    batch: dict[int, None] = {}
    while True:
        for group in rng.permutation(len(members)):
            for row in rng.permutation(members[group])[:PER_CLUSTER].tolist():
                batch[row] = None
                if len(batch) == size:
                    yield np.array(list(batch))
                    batch = {}


class SpCL(Method):
    """One view must find its cluster among all clusters and unclustered images, which are found anew each epoch."""

    schedule = Schedule("adamw", 3.5e-4, weight_decay=5e-4, batch_size=64, epochs=50, short_rate=2e-3)
    options_type = SpclOptions
    augmentation = "moco2"
    passes = 1
    memory: Tensor
    groups: Tensor
    threshold: Tensor

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.views = recipe_views(self.recipe, encoder.image_size, count=1)
        self.neck = nn.BatchNorm1d(encoder.width, affine=False)  # raw features all point much the same way
        self.register_buffer("memory", torch.zeros(setup.images, encoder.width))
        self.register_buffer("groups", torch.arange(setup.images))
        self.register_buffer("threshold", torch.tensor(-1.0))

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.neck(self.encoder(x))}

    def score_pair(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        """NT-Xent, since a pool image has no place in the memory."""
        return nt_xent(a["z"], b["z"], self.options.temperature)

    def loss(self, batch: Batch) -> LossOutput:
        z = self.encode_gathered(batch.views[0])["z"]
        self._seen = gather(batch.index), z.detach()
        per_image = memory_loss(z, self.memory, self.groups, self._seen[0], self.options.temperature)
        return LossOutput(per_image.mean(), per_image.detach(), z, {"groups": self.groups.max() + 1})

    def before_epoch(self, context: Context) -> list[np.ndarray]:
        if context.step == 0:
            self.memory.copy_(self._clean_vectors(context))
        groups, threshold = agreed(self._grouped(self.memory))
        self.groups.copy_(torch.from_numpy(groups))
        self.threshold.fill_(threshold)
        batches = cluster_batches(groups, min(self.setup.batch_size, len(groups)), context.rng)
        return [next(batches) for _ in range(context.steps_per_epoch)]

    def after_step(self, context: Context, batch: Batch) -> None:
        remember(self.memory, *self._seen, self.options.momentum)

    def clusters(self, context: Context) -> np.ndarray:
        return without_outliers(self._grouped(self._clean_vectors(context))[0])

    def _clean_vectors(self, context: Context) -> Tensor:
        """The neck has no statistics before training, so these are standardised over the whole set."""
        return F.normalize(F.batch_norm(context.embed(self.encoder), None, None, training=True), dim=1)

    def _grouped(self, vectors: Tensor) -> tuple[np.ndarray, float]:
        neighbours = min(self.options.neighbours or min(max(len(vectors) // 8, 2), 30), len(vectors))
        return self_paced_groups(vectors.float().cpu().numpy(), neighbours, self.options.radius, self.threshold.item())
