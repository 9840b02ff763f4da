"""Losses that several methods share. They compute in float32 or better, whatever the model's precision."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Run a function of tensors outside mixed precision, with its half-precision arguments raised to float32."""

    def raised(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16) else value

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        device = next(value.device for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        with torch.autocast(device.type, enabled=False):
            return function(*map(raised, args), **{name: raised(value) for name, value in kwargs.items()})

    return wrapper


@full_precision
def view_logits(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """Cosines over temperature between the 2N stacked rows of a and b (N, D): (2N, 2N), with -inf on the diagonal."""
    z = F.normalize(torch.cat([a, b]), dim=1)
    return (z @ z.T / temperature).fill_diagonal_(-torch.inf)


def partners(logits: Tensor) -> Tensor:
    """For each row of `view_logits`, the column of the same image's other view, (2N,)."""
    return torch.arange(len(logits), device=logits.device).roll(len(logits) // 2)


def nt_xent(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """SimCLR's loss for each image, the mean over its two views as anchors. a and b are (N, D); returns (N,)."""
    logits = view_logits(a, b, temperature)
    return F.cross_entropy(logits, partners(logits), reduction="none").view(2, -1).mean(0)
