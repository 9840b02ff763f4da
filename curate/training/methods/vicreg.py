"""VICReg: Bardes et al. 2022, arXiv:2105.04906."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ..losses import full_precision
from ..method import Batch, LossOutput, Schedule, Setup
from .parts.expander import ExpanderOptions, expander, off_diagonal_squares
from .parts.scores import ScoredEitherWay


class VicregOptions(ExpanderOptions):
    invariance: float = Field(25.0, ge=0)
    variance: float = Field(25.0, ge=0)
    covariance: float = Field(1.0, ge=0)


@full_precision
def invariance_loss(a: Tensor, b: Tensor) -> Tensor:
    """(N,) from a and b (N, D)."""
    return (a - b).square().mean(dim=1)


@full_precision
def variance_loss(z: Tensor) -> Tensor:
    """How far the standard deviations of z's columns fall short of 1."""
    return (1 - (z.var(dim=0) + 1e-4).sqrt()).relu().mean()


@full_precision
def covariance_loss(z: Tensor) -> Tensor:
    centred = z - z.mean(dim=0)
    return off_diagonal_squares(centred.T @ centred / (len(z) - 1)) / z.shape[1]


class VICReg(ScoredEitherWay):
    """Pulls two views together, while each dimension must vary and no two may vary together."""

    schedule = Schedule("lars", 1.6, weight_decay=1e-6, batch_size=2048, epochs=100, warmup_epochs=10, short_rate=2e-3)
    options_type = VicregOptions
    augmentation = "asym"
    per_image_exact = False
    scores_against_batch = False

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = expander(encoder.width, options, bias=True)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.head(self.encoder(x))}

    def own_score(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        return invariance_loss(a["z"], b["z"])

    def loss(self, batch: Batch) -> LossOutput:
        a, b = (self.encode_gathered(view)["z"] for view in batch.views)
        per_image = invariance_loss(a, b)
        terms = {
            "invariance": per_image.mean(),
            "variance": (variance_loss(a) + variance_loss(b)) / 2,
            "covariance": covariance_loss(a) + covariance_loss(b),
        }
        loss = torch.stack([getattr(self.options, name) * term for name, term in terms.items()]).sum()
        return LossOutput(loss, per_image.detach(), a, dict(terms))
