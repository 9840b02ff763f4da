"""LooC, leave-one-out contrastive learning: Xiao et al. 2021, arXiv:2008.05659. No code of its authors was found."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...models.encoder import Encoder
from ..augment import Views
from ..crops import JITTER, TURN
from ..method import Batch, Setup
from .moco import MoCo
from .parts.queue import info_nce, own_cosines

TURN_P = 0.5


class LoocViews(Views):
    """A query, a key drawn freely, a key with the query's colour jitter, and a key with its rotation."""

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        draws = super().draw(rng)
        draws[2, JITTER], draws[3, TURN] = draws[0, JITTER], draws[0, TURN]
        return draws

    def like_query(self, draws: Tensor) -> Tensor:
        """(N, space, key): whether a key happens to share the query's jitter (space 1) or rotation (space 2)."""
        jitter = draws[..., JITTER]
        (whether, turns) = draws[..., TURN].unbind(dim=2)
        jitter = jitter * (jitter[..., :1] < self.augmentations[0].jitter_p)
        turns = (1 + (3 * turns).floor()) * (whether < self.augmentations[0].turn_p)
        same_jitter = (jitter[:, 1:] == jitter[:, :1]).all(dim=2)
        same_turn = turns[:, 1:] == turns[:, :1]
        return torch.stack([torch.ones_like(same_turn), same_jitter, same_turn], dim=1)


def looc_loss(q: Tensor, k: Tensor, queues: list[Tensor], alike: Tensor, temperature: float) -> Tensor:
    """(N,) from queries (N, S, D) and keys (N, key, S, D) in S spaces, and each space's cosines to its queue (N, K).

    In space j, key j is the positive and the image's other keys are negatives, but for those `alike` (N, S, key).
    """
    terms = []
    for space, queue in enumerate(queues):
        own = own_cosines(q[:, space], k[:, :, space]).masked_fill(alike[:, space], -torch.inf)
        terms.append(info_nce(q[:, space], k[:, space, space], torch.cat([queue, own], dim=1), temperature))
    return torch.stack(terms).mean(dim=0)


class LooC(MoCo):
    """MoCo with three heads: one that ignores every augmentation, one that notices colour, one that notices turns."""

    spaces = 3
    views: LoocViews

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        turning = replace(self.views.augmentations[0], turn_p=TURN_P)
        self.views = LoocViews((turning,) * 4, (encoder.image_size,) * 4)

    def contrast(self, q: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        k = torch.stack([self.keys(view) for view in batch.views[1:]], dim=1)
        queues = [self.negatives(q[:, space], batch, space) for space in range(self.spaces)]
        alike = self.views.like_query(batch.extras["draws"]).to(q.device)
        return looc_loss(q, k, queues, alike, self.options.temperature), k.diagonal(dim1=1, dim2=2).mT
