"""MoCHi, hard negative mixing: Kalantidis et al. 2020, arXiv:2010.01028. No code of its authors was found."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..losses import full_precision
from ..method import Batch, Context
from .moco import MoCo, MocoOptions
from .parts.queue import own_cosines

WARMUP_EPOCHS = 10


class MochiOptions(MocoOptions):
    hardest: int | None = Field(None, ge=1, le=4096)
    """The queue entries nearest each query, which are mixed. Unset: a sixteenth of the queue, and at most 1,024."""
    pair_mixes: int | None = Field(None, ge=0, le=4096)
    """Negatives mixed from two of them. Unset: as many as `hardest`."""
    query_mixes: int | None = Field(None, ge=0, le=4096)
    """Negatives mixed from one of them and the query. Unset: an eighth of `hardest`."""


@full_precision
def mixed_cosines(q: Tensor, first: Tensor, second: Tensor, shares: Tensor) -> Tensor:
    """Between queries (N, D) and mixes of unit vectors (N, M, D), with `shares` (N, M) of the first: (N, M)."""
    return own_cosines(q, torch.lerp(second, first, shares[..., None]).detach())


class MoCHi(MoCo):
    """MoCo with further negatives, mixed from each query's hardest. They are never enqueued, and scoring has none."""

    options_type = MochiOptions
    mixing = False

    def before_step(self, context: Context) -> None:
        super().before_step(context)
        self.mixing = context.step >= min(WARMUP_EPOCHS * context.steps_per_epoch, context.steps // 10)

    def negatives(self, q: Tensor, batch: Batch, space: int = 0) -> Tensor:
        cosines = super().negatives(q, batch, space)
        keys = self.queue.keys[:, space]
        options = self.options
        if not self.mixing:
            return cosines
        count = min(options.hardest or min(max(len(keys) // 16, 2), 1024), len(keys))
        pairs = count if options.pair_mixes is None else options.pair_mixes
        singles = max(count // 8, 1) if options.query_mixes is None else options.query_mixes
        hardest = cosines.topk(count).indices  # (N, count)

        def drawn(mixes: int) -> Tensor:
            return keys[hardest.gather(1, torch.randint(count, (len(q), mixes), device=q.device))]

        def shares(mixes: int) -> Tensor:
            return torch.rand(len(q), mixes, device=q.device, dtype=keys.dtype)

        query = F.normalize(q.to(keys.dtype), dim=1)[:, None]
        between = mixed_cosines(q, drawn(pairs), drawn(pairs), shares(pairs))
        nearer = mixed_cosines(q, query, drawn(singles), shares(singles) / 2)  # the query's share stays the smaller
        return torch.cat([cosines, between, nearer], dim=1)
