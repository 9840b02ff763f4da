"""The debiased contrastive loss (Chuang et al. 2020, arXiv:2007.00224) and HCL (Robinson et al., arXiv:2010.04592)."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..losses import partners, view_logits
from ..method import Batch, LossOutput, Method, Options, Schedule, Setup
from .parts.pairs import by_image, pair_kinds, unlabelled


class DebiasedOptions(Options):
    temperature: float = Field(0.5, gt=0)
    tau: float = Field(0.1, ge=0, lt=1)
    """The share of an image's negatives that is taken to be of its own class."""
    beta: float = Field(0.0, ge=0)
    """How strongly near negatives are preferred."""


class HclOptions(DebiasedOptions):
    beta: float = Field(1.0, ge=0)


def debiased_loss(a: Tensor, b: Tensor, temperature: float, tau: float, beta: float) -> tuple[Tensor, Tensor]:
    """The loss (N,) of a and b (N, D), and the share of anchors at the floor, whose negatives get no gradient."""
    logits = view_logits(a, b, temperature)
    count = 2 * len(a) - 2
    own = ~pair_kinds(unlabelled(a))[1]
    shift = logits.detach().amax(dim=1)  # the loss is a ratio, so this changes nothing but prevents overflow
    logits = (logits - shift[:, None]).fill_diagonal_(0)
    positive = logits.gather(1, partners(logits)[:, None])[:, 0]
    weights = count * (beta * logits).masked_fill(own, torch.finfo(logits.dtype).min).softmax(dim=1)
    estimate = ((weights * logits.exp()).sum(dim=1) - tau * count * positive.exp()) / (1 - tau)
    floor = count * torch.exp(-1 / temperature - shift)
    anchors = (positive.exp() + estimate.maximum(floor)).log() - positive
    return by_image(anchors), (estimate < floor).float().mean()


class Debiased(Method):
    """SimCLR, less the part of the negatives that is expected to share the anchor's class."""

    schedule = Schedule("adamw", 1e-3, weight_decay=1e-6, batch_size=256, epochs=500)
    options_type = DebiasedOptions

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = mlp([encoder.width, 512, 128], norm=True)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.head(self.encoder(x))}

    def score_pair(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        return self._terms(a, b)[0]

    def loss(self, batch: Batch) -> LossOutput:
        a, b = map(self.encode_gathered, batch.views)
        per_image, floored = self._terms(a, b)
        return LossOutput(per_image.mean(), per_image.detach(), a["z"], {"at_floor": floored})

    def _terms(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return debiased_loss(a["z"], b["z"], self.options.temperature, self.options.tau, self.options.beta)


class Hcl(Debiased):
    """The same, with more weight on the negatives nearest the anchor."""

    schedule = replace(Debiased.schedule, epochs=400)
    options_type = HclOptions
