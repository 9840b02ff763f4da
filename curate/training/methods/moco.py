"""MoCo v2: Chen et al. 2020, arXiv:2003.04297. MoCHi, LooC and InfoMin build on it."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..distributed import gather
from ..method import Batch, Context, LossOutput, Method, Options, Schedule, Setup
from .parts.momentum import follow, frozen_copy, momentum_for
from .parts.norms import in_groups
from .parts.queue import KeyQueue, info_nce, queue_cosines

WIDTH = 128


class MocoOptions(Options):
    queue: int | None = Field(None, ge=2, le=2**20)
    """Keys in the queue. Unset: half as many as there are images, and at most 65,536."""
    momentum: float | None = Field(None, ge=0, le=1)
    """The key encoder's momentum. Unset: 0.999, and less in a run of under 20,000 steps."""


class Heads(nn.ModuleList):
    """Several heads side by side: (N, F) to (N, heads, D)."""

    def forward(self, h: Tensor) -> Tensor:
        return torch.stack([head(h) for head in self], dim=1)


class MoCo(Method):
    """A query must find its key, made by a slowly moving copy of the network, among a queue of earlier keys."""

    schedule = Schedule("sgd", 0.03, weight_decay=1e-4, batch_size=256, epochs=200, short_rate=2e-3)
    options_type = MocoOptions
    augmentation = "moco2"
    passes = 1
    scores_against_batch = False
    shares_batch_norm = False
    spaces = 1
    """Heads, each with a queue of its own. The first is the one that scores."""

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.heads = Heads(mlp([encoder.width, encoder.width, WIDTH]) for _ in range(self.spaces))
        self.key_network = frozen_copy(encoder, self.heads)
        self.queue = KeyQueue(options.queue or min(max(setup.images // 2, 2), 65_536), self.spaces, WIDTH)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.heads(self.encoder(x))[:, 0], "key": self.key_network(x)[:, 0]}

    def score_pair(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        there, back = (
            info_nce(q["z"], k["key"], queue_cosines(q["z"], self.queue.keys[:, 0]), self.options.temperature)
            for q, k in ((a, b), (b, a))
        )
        return (there + back) / 2

    def loss(self, batch: Batch) -> LossOutput:
        q = self.heads(in_groups(self.encoder, batch.views[0]))
        per_image, self._new_keys = self.contrast(q, batch)
        per_image = gather(per_image)
        return LossOutput(per_image.mean(), per_image.detach(), gather(q[:, 0]))

    def contrast(self, q: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """From queries (N, spaces, D): this process's losses (N,), and the keys to enqueue (N, spaces, D)."""
        k = self.keys(batch.views[1])
        return info_nce(q[:, 0], k[:, 0], self.negatives(q[:, 0], batch), self.options.temperature), k

    def negatives(self, q: Tensor, batch: Batch, space: int = 0) -> Tensor:
        """The cosines (N, M) between queries (N, D) and their negatives."""
        return queue_cosines(q, self.queue.keys[:, space], self.queue.owned_by(batch.index))

    @torch.no_grad()
    def keys(self, x: Tensor) -> Tensor:
        return in_groups(self.key_network, x, shuffled=True)

    def before_step(self, context: Context) -> None:
        momentum = momentum_for(context.steps, 0.999) if self.options.momentum is None else self.options.momentum
        follow(self.key_network, self.encoder, self.heads, momentum=momentum)

    def after_step(self, context: Context, batch: Batch) -> None:
        self.queue.push(gather(self._new_keys), gather(batch.index))
