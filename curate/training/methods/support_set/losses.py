"""The triplet loss and the support. Each of N captions has its `own` clip among M; several may share one."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ...losses import full_precision

Variant = Literal["cross", "full", "identity", "hybrid"]


@full_precision
def cosines(texts: Tensor, clips: Tensor) -> Tensor:
    """(N, M) from rows (N, W) and (M, W)."""
    return F.normalize(texts, dim=1) @ F.normalize(clips, dim=1).T


def triplet_losses(similarity: Tensor, same_clip: Tensor, margin: float, *, hardest: bool = True) -> Tensor:
    """(N,) for N pairs: the hinge of the hardest other clip for the caption, plus that of the hardest other caption.

    `similarity` (N, N) has a row for each caption. Pairs that are of the `same_clip` (N, N) are no negatives.
    Unless `hardest`, the hinges are averaged over all negatives.
    """
    losses = []
    for scores in (similarity, similarity.T):
        hinges = (margin + scores - scores.diagonal()[:, None]).relu().masked_fill(same_clip, 0)
        losses.append(hinges.amax(dim=1) if hardest else hinges.sum(dim=1) / (~same_clip).sum(dim=1).clamp(min=1))
    return losses[0] + losses[1]


def support_weights(similarity: Tensor, own: Tensor, same_clip: Tensor, variant: Variant, temperature: float) -> Tensor:
    """(N, M): how much of each clip a caption is written from. `own` is (N,), and the others are (N, M)."""
    identity = F.one_hot(own, similarity.shape[1]).to(similarity)
    if variant == "identity":
        return identity
    logits = similarity / temperature
    if variant == "cross":
        # A batch of one clip's copies has no other clip. Masking all of it would give NaN.
        logits = logits.masked_fill(same_clip & ~same_clip.all(dim=1, keepdim=True), -torch.inf)
    weights = logits.softmax(dim=1)
    return (identity + weights) / 2 if variant == "hybrid" else weights


@full_precision
def mixed(weights: Tensor, sequences: Tensor) -> Tensor:
    """(N, ...) from weights (N, M) and the clips' sequences (M, ...)."""
    return torch.tensordot(weights, sequences, dims=1)
