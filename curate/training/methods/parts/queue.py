"""A first-in, first-out queue of keys, and the loss against it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...losses import full_precision


class KeyQueue(nn.Module):
    """Unit keys (K, ..., D), random at first, each with the row of the image that it came from."""

    keys: Tensor
    owners: Tensor
    head: Tensor

    def __init__(self, length: int, *shape: int) -> None:
        super().__init__()
        self.register_buffer("keys", F.normalize(torch.randn(length, *shape), dim=-1))
        self.register_buffer("owners", torch.full((length,), -1))
        self.register_buffer("head", torch.tensor(0))

    def push(self, keys: Tensor, owners: Tensor) -> None:
        length = len(self.keys)
        keys = keys[-length:]
        owners = owners[-length:]
        places = (self.head + torch.arange(len(keys), device=keys.device)) % length
        self.keys[places] = F.normalize(keys.to(self.keys.dtype), dim=-1)
        self.owners[places] = owners
        self.head.add_(len(keys)).remainder_(length)

    def owned_by(self, rows: Tensor) -> Tensor:
        """(N, K): an image's own earlier keys, which are no negatives. In a small set it often meets them."""
        return rows[:, None] == self.owners


@full_precision
def queue_cosines(q: Tensor, keys: Tensor, excluded: Tensor | None = None) -> Tensor:
    """Between queries (N, D) and unit keys (K, D): (N, K), with -inf where `excluded`."""
    cosines = F.normalize(q, dim=1) @ keys.T
    return cosines if excluded is None else cosines.masked_fill(excluded, -torch.inf)


@full_precision
def own_cosines(q: Tensor, others: Tensor) -> Tensor:
    """Between each query (N, D) and its own M vectors (N, M, D): (N, M)."""
    return torch.einsum("nd,nmd->nm", F.normalize(q, dim=1), F.normalize(others, dim=2))


@full_precision
def info_nce(q: Tensor, k: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """The loss (N,) of telling each query's key (N, D) from its negatives, which are given as cosines (N, M)."""
    logits = torch.cat([own_cosines(q, k[:, None]), negatives], dim=1) / temperature
    return -logits.log_softmax(dim=1)[:, 0]
