"""CLAE, contrastive learning with adversarial examples: Ho and Vasconcelos 2020, arXiv:2010.12050."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..distributed import gather
from ..losses import nt_xent
from ..method import Batch, LossOutput, Options, Schedule, Setup
from .parts.norms import SecondNorms
from .simclr import SimCLR


class ClaeOptions(Options):
    temperature: float = Field(0.5, gt=0)
    epsilon: float = Field(0.03, ge=0)
    """The size of the attack, in units of the normalised input."""
    alpha: float = Field(1.0, ge=0)
    """The weight of the adversarial term."""


def attacked(network: Callable[[Tensor], Tensor], x: Tensor, size: Tensor | float, temperature: float) -> Tensor:
    """x after one signed step that makes it harder to match with itself. It leaves no gradient in the network."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        z = network(x)
        (gradient,) = torch.autograd.grad(nt_xent(z.detach(), z, temperature).sum(), x)
    return x.detach() + size * gradient.sign()


class Clae(SimCLR):
    """SimCLR with a third, attacked view, which passes through batch norms of its own. Scoring leaves that view out."""

    schedule = Schedule("adamw", 3e-4, weight_decay=1e-6, batch_size=256, epochs=100, short_rate=2e-3)
    options_type = ClaeOptions
    passes = 3

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = mlp([encoder.width, encoder.width, 64])
        self.second_norms = SecondNorms(encoder, momentum=0.01)

    def loss(self, batch: Batch) -> LossOutput:
        temperature = self.options.temperature
        with self.second_norms.within(self.encoder):
            size = self.options.epsilon * self.encoder.std
            hard = self._project(attacked(self._project, batch.views[0], size, temperature))
        a, b = map(self._project, batch.views)
        clean = nt_xent(a, b, temperature)
        adversarial = nt_xent(a, hard, temperature)
        per_image = clean + self.options.alpha * adversarial
        return LossOutput(per_image.mean(), per_image.detach(), a, {"adversarial": adversarial.mean()})

    def _project(self, x: Tensor) -> Tensor:
        return gather(self.encode(x)["z"])
