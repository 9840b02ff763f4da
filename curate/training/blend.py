"""Averaging a retrained encoder with its pretrained start, no further than is safe. It needs no labels.

Good training keeps most of the neighbourhoods that pretraining found, and makes them steadier under augmentation.
Ruinous training scatters them. Updates that are mere noise keep many, but steady none, and still cost accuracy.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.encoder import Encoder
from .loop import Trainer

IMAGES = 512
NEIGHBOURS = 10
HALVINGS = 2
"""How many times an unsafe weight is halved before the pretrained encoder is handed back."""
HARMLESS = 0.9
"""A blend whose neighbours agree this well with the pretrained encoder's is too small a change to do harm."""
EARNED = 0.1
"""A larger change is kept only if steadiness rises by this share of the agreement that was lost."""


@dataclass(frozen=True)
class Blend:
    weight: float
    """The trained encoder's share of the result. 0 means that the pretrained encoder was handed back."""
    agreement: dict[float, float]
    """`neighbour_agreement` with the pretrained encoder, for each weight that was tried.

    For a distilled student it is `neighbour_likeness` instead, also for 0, and there is no steadiness.
    """
    steadiness: dict[float, float]
    """The same between clean and augmented views, for those weights and for 0."""


class Guard:
    """Blends a trained encoder with its start. Make it before training: it copies the weights that will change."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.start = {weight: weight.detach().clone() for weight in encoder.parameters() if weight.requires_grad}

    @torch.no_grad()
    def blend(self, trainer: Trainer, weight: float, least_agreement: float) -> Blend:
        """Leave the encoder at the first of `weight`, its half and its quarter that is safe, or at the start."""
        trained = {parameter: parameter.detach().clone() for parameter in self.start}
        rows = trainer.context("guard").rng.permutation(len(trainer.data))[:IMAGES]

        def move_to(share: float) -> None:
            for parameter, start in self.start.items():
                parameter.copy_(start.lerp(trained[parameter], share) if share else start)

        def measured_at(share: float) -> Tensor:
            move_to(share)
            clean, augmented = (trainer.embed(self.encoder, rows, recipe) for recipe in (None, "gentle"))
            steadiness[share] = neighbour_agreement(clean, augmented)
            return clean

        agreement: dict[float, float] = {}
        steadiness: dict[float, float] = {}
        before = measured_at(0.0)
        for share in (weight / 2**halvings for halvings in range(HALVINGS + 1)):
            after = measured_at(share)
            kept = neighbour_agreement(before, after)
            agreement[share] = kept
            earned = kept >= HARMLESS or steadiness[share] - steadiness[0] >= EARNED * (1 - kept)
            if after.isfinite().all() and (least_agreement == 0 or (kept >= least_agreement and earned)):
                return Blend(share, agreement, steadiness)
        move_to(0)
        return Blend(0.0, agreement, steadiness)


def neighbour_agreement(before: Tensor, after: Tensor) -> float:
    """The share of each row's nearest neighbours by cosine that stay so: 1 if all do, 0 at chance. Both are (N, F)."""
    count = len(before)
    if count < 3:
        return 0.0  # two images are each other's neighbour under any encoder, which shows nothing
    k = max(1, min(NEIGHBOURS, count // 4))

    def nearest(features: Tensor) -> Tensor:
        unit = F.normalize(features.cpu().double(), dim=1)
        return (unit @ unit.T).fill_diagonal_(-2).topk(k).indices

    kept = (nearest(before)[:, :, None] == nearest(after)[:, None]).any(dim=2).double().mean().item()
    chance = k / (count - 1)
    return max(0.0, (kept - chance) / (1 - chance))
