"""Barlow Twins: Zbontar et al. 2021, arXiv:2103.03230."""

from typing import Any

from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ..losses import full_precision
from ..method import Batch, LossOutput, Schedule, Setup
from .parts.expander import ExpanderOptions, expander, off_diagonal_squares
from .parts.scores import ScoredEitherWay


class BarlowOptions(ExpanderOptions):
    redundancy: float = Field(0.0051, ge=0)
    """The weight of the correlations between different dimensions."""


@full_precision
def standardised(z: Tensor) -> Tensor:
    return (z - z.mean(dim=0)) / (z.var(dim=0, correction=0) + 1e-5).sqrt()


@full_precision
def barlow_terms(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """How far the diagonal of the cross-correlation of a and b (N, D) is from 1, and the rest from 0."""
    correlation = standardised(a).T @ standardised(b) / len(a)
    return (1 - correlation.diagonal()).square().sum(), off_diagonal_squares(correlation)


class BarlowTwins(ScoredEitherWay):
    """Drives the cross-correlation of two views to the identity. An image's score is how far its views lie apart."""

    schedule = Schedule("lars", 1.6, weight_decay=1e-6, batch_size=2048, epochs=1000, warmup_epochs=10, short_rate=2e-3)
    options_type = BarlowOptions
    augmentation = "asym"
    per_image_exact = False

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = expander(encoder.width, options, bias=False)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.head(self.encoder(x))}

    def own_score(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        return (standardised(a["z"]) - standardised(b["z"])).square().mean(dim=1)

    def loss(self, batch: Batch) -> LossOutput:
        a, b = map(self.encode_gathered, batch.views)
        diagonal, others = barlow_terms(a["z"], b["z"])
        logs: dict[str, Tensor | float] = {"diagonal": diagonal, "off_diagonal": others}
        return LossOutput(diagonal + self.options.redundancy * others, self.own_score(a, b).detach(), a["z"], logs)

    def param_groups(self) -> list[dict[str, Any]]:
        # LARS leaves biases and norms unscaled, and this loss's gradients are large.
        return [{"params": list(self.parameters()), "lars_vector_scale": 0.0048 / 0.2}]
