"""COLT: Bai et al. 2023, arXiv:2306.04934. SimCLR that draws pool images for the seed set's tail as it trains."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ...errors import InputError
from ...models.encoder import Encoder
from ...scoring.sparse_clusters import sparse_clusters
from ..batches import shuffled_passes
from ..distributed import agreed, gather, world_size
from ..losses import nt_xent, view_logits
from ..method import Batch, Context, LossOutput, Options, Setup
from .parts.pairs import pair_kinds, unlabelled
from .simclr import SimCLR
from .supcon import supcon_loss

WARMUP_EPOCHS = 100
INTERVAL = 25
MOMENTUM = 0.97


class ColtOptions(Options):
    weight: float = Field(0.2, ge=0)
    """The weight of the loss that sets the seed set against the pool."""
    warmup_epochs: int | None = Field(None, ge=1)
    """Epochs on the seed set alone. Unset: 100, or a fifth of a shorter run. A run of one epoch has none."""
    interval: int | None = Field(None, ge=1)
    """Epochs from one draw to the next. Unset: 25, or a fifth of a shorter run."""


def colt_loss(a: Tensor, b: Tensor, from_pool: Tensor, temperature: float, weight: float) -> Tensor:
    """(N,) from a and b (N, D): NT-Xent and, if the batch has a pool image, SupCon with seed or pool as the class."""
    apart = supcon_loss(a, b, from_pool.long(), temperature)
    return nt_xent(a, b, temperature) + weight * from_pool.any() * apart


def batch_density(a: Tensor, b: Tensor, temperature: float, largest: int = 10) -> Tensor:
    """The softmax mass (N,) on each image's `largest` closest negatives, averaged over its views. Low means tail."""
    negative = pair_kinds(unlabelled(a))[1]
    mass = (view_logits(a, b, temperature).softmax(dim=1) * negative).view(2, len(a), -1).mean(dim=0)
    return mass.topk(min(largest, mass.shape[1])).values.sum(dim=1)


def nearest_unused(similarity: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """The rows that the clusters take in turn, each its nearest that are left. similarity is (images, clusters)."""
    free = np.ones(len(similarity), bool)
    for values, count in zip(similarity.T, budgets, strict=True):
        left = np.flatnonzero(free)
        free[left[np.argsort(-values[left], kind="stable")[:count]]] = False
    return np.flatnonzero(~free)


class Colt(SimCLR):
    """The training set holds the seed set and then candidates from the pool, of which a budget's worth is in use."""

    options_type = ColtOptions
    density: Tensor
    in_use: Tensor

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.register_buffer("density", torch.zeros(setup.images))  # 0 until an image is first seen
        self.register_buffer("in_use", torch.zeros(setup.images, dtype=torch.bool))
        fifth = max(1, setup.epochs // 5)
        self.warmup_epochs = options.warmup_epochs or min(WARMUP_EPOCHS, fifth, setup.epochs - 1)
        if self.warmup_epochs >= setup.epochs:
            raise InputError(f"COLT would draw nothing: warmup_epochs must be under the run's {setup.epochs} epochs.")
        self.interval = options.interval or min(INTERVAL, fifth)

    def draws_at(self, epoch: int) -> bool:
        return epoch >= self.warmup_epochs and (epoch - self.warmup_epochs) % self.interval == 0

    def loss(self, batch: Batch) -> LossOutput:
        a, b = (self.encode_gathered(view)["z"] for view in batch.views)
        temperature = self.options.temperature
        from_pool = gather(batch.from_pool.long()).bool()
        self._seen = gather(batch.index), batch_density(a.detach(), b.detach(), temperature)
        per_image = colt_loss(a, b, from_pool, temperature, self.options.weight)
        return LossOutput(per_image.mean(), per_image.detach(), a, {"pool_share": from_pool.float().mean()})

    def after_step(self, context: Context, batch: Batch) -> None:
        rows, density = self._seen
        earlier = self.density[rows]
        self.density[rows] = torch.where(earlier == 0, density, density.lerp(earlier, MOMENTUM))

    def before_epoch(self, context: Context) -> list[np.ndarray]:
        is_seed = ~context.from_pool
        # A seed set too small to fill a batch has no warm-up.
        if self.draws_at(context.epoch) or is_seed.sum() < 2 * world_size():
            self.in_use.zero_()
            self.in_use[agreed(self._draw(context))] = True
        rows = np.flatnonzero(is_seed | self.in_use.cpu().numpy())
        return shuffled_passes(rows, self.setup.batch_size, context.steps_per_epoch, context.rng)

    def pool_rows_in_use(self) -> np.ndarray:
        return np.flatnonzero(self.in_use.cpu().numpy())

    def _draw(self, context: Context) -> np.ndarray:
        """The pool rows nearest the seed set's clusters under the present model, more for the sparser clusters."""
        pool = np.flatnonzero(context.from_pool)
        if context.budget is None or context.budget >= len(pool):
            return pool
        z = F.normalize(context.embed(lambda x: self.encode(x)["z"]), dim=1).cpu().numpy()
        density = self.density.cpu().numpy()
        seed = ~context.from_pool
        centres, budgets = sparse_clusters(z[seed], density[seed], context.budget, context.rng)
        return pool[nearest_unused(z[pool] @ centres.T, budgets)]
