"""AdamW, SGD and LARS under one schedule: a linear warm-up, then a cosine."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

import torch

from .method import Learner
from .plan import Plan

MOMENTUM = 0.9


class Lars(torch.optim.SGD):
    """You et al. 2017, arXiv:1708.03888: each weight matrix moves in proportion to its own norm."""

    TRUST = 1e-3

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, momentum=MOMENTUM)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                update = weight.grad.add(weight, alpha=group["weight_decay"])
                if weight.ndim > 1:
                    size = weight.norm()
                    change = update.norm()
                    update *= torch.where((size > 0) & (change > 0), self.TRUST * size / change, 1.0)
                velocity = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                weight.sub_(velocity.mul_(MOMENTUM).add_(update), alpha=group["lr"])


def make_optimizer(method: Learner, plan: Plan) -> torch.optim.Optimizer:
    """Heads get their own rate. Except under SGD, biases and norms have no weight decay."""
    in_encoder = set(method.encoder.parameters())
    groups = []
    for given, is_encoder, is_matrix in product(method.param_groups(), (True, False), (True, False)):
        weights = [
            weight
            for weight in given["params"]
            if weight.requires_grad and (weight in in_encoder, weight.ndim > 1) == (is_encoder, is_matrix)
        ]
        if weights:
            decays = (plan.weight_decay, plan.final_weight_decay) if is_matrix or plan.optimizer == "sgd" else (0, 0)
            scale = given.get("lars_vector_scale", 1) if plan.optimizer == "lars" and not is_matrix else 1
            groups.append(
                {
                    "params": weights,
                    "peak_lr": scale * (plan.learning_rate if is_encoder else plan.head_rate),
                    "constant_lr": given.get("constant_lr", False),
                    "decays": decays,
                }
            )
    if plan.optimizer == "adamw":
        # On a CPU the default takes a dozen passes over each weight. On a GPU it has its own fast route.
        return torch.optim.AdamW(groups, fused=next(method.parameters()).is_cpu or None)
    return torch.optim.SGD(groups, momentum=MOMENTUM) if plan.optimizer == "sgd" else Lars(groups)


def cosine(start: float, end: float, done: float) -> float:
    """From `start` to `end` as `done` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def set_rates(optimizer: torch.optim.Optimizer, plan: Plan, step: int) -> None:
    if step < plan.warmup_steps:
        share = (step + 1) / plan.warmup_steps
    else:
        share = cosine(1, 0, (step - plan.warmup_steps) / (plan.steps - plan.warmup_steps))
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * (1 if group["constant_lr"] else share)
        first, last = group["decays"]
        group["weight_decay"] = cosine(first, last, step / plan.steps)
