"""ECLE, the empirical contrastive loss expectation: an image's loss, averaged over pairs of augmented views."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from .batching import in_random_batches

Encoded = dict[str, Tensor]
"""What a model makes of views: tensors (V, N, ...) for V views of N images, or (N, ...) for one view."""
ScorePair = Callable[[Encoded, Encoded], Tensor]
"""The loss (N,) of each image of a batch, from two views."""


def shape_of(views: Encoded) -> tuple[int, int]:
    """The number of views V, and of images N."""
    count, images = next(iter(views.values())).shape[:2]
    return count, images


def _mean_over_pairs(views: Encoded, score_pair: ScorePair) -> np.ndarray:
    each = [{name: values[view].float() for name, values in views.items()} for view in range(shape_of(views)[0])]
    return torch.stack([score_pair(a, b) for a, b in combinations(each, 2)]).mean(dim=0).cpu().numpy()


@torch.no_grad()
def ecle_in_batches(
    views: Encoded, score_pair: ScorePair, rng: np.random.Generator, *, batch_size: int = 512, shuffles: int = 10
) -> np.ndarray:
    """ECLE (N,) as the MAK paper has it: the negatives are the other images of a random batch. Higher is harder."""
    count = shape_of(views)[1]

    def losses(rows: np.ndarray) -> np.ndarray:
        return _mean_over_pairs({name: values[:, rows] for name, values in views.items()}, score_pair)

    shuffles = shuffles if batch_size < count else 1  # a single batch is the same in any order
    found = [in_random_batches(losses, count, batch_size, rng) for _ in range(shuffles)]
    return np.mean(found, axis=0).astype(np.float32)


@torch.no_grad()
def ecle_against_bank(views: Encoded, bank: Encoded, score_pair: ScorePair) -> np.ndarray:
    """ECLE (N,) with each image alone in a batch of the same `bank` of other images, so no neighbour affects it."""
    scores = np.empty(shape_of(views)[1], np.float32)
    for row in range(len(scores)):
        batch = {name: torch.cat([values[:, row : row + 1], bank[name]], dim=1) for name, values in views.items()}
        scores[row] = _mean_over_pairs(batch, score_pair)[0]
    return scores


@torch.no_grad()
def nt_xent_against_bank(z: Tensor, bank: Tensor, temperature: float) -> np.ndarray:
    """`ecle_against_bank` for NT-Xent, without the bank's own losses. z (V, N, Z) and bank (V, M, Z) are unit."""
    z = z.double()
    bank = bank.double()
    # [v, w, n]: view v of image n against its own view w, and against view w of the whole bank
    positive = torch.einsum("vnz,wnz->vwn", z, z) / temperature
    negatives = (torch.einsum("vnz,wmz->vwnm", z, bank) / temperature).logsumexp(dim=3)
    same_view = negatives.diagonal(dim1=0, dim2=1).T[:, None]
    loss = positive.logaddexp(negatives).logaddexp(same_view) - positive
    return loss[~torch.eye(len(z), dtype=torch.bool)].mean(dim=0).float().numpy()
