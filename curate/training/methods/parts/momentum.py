"""A slowly moving copy of a network: MoCo's key encoder and iBOT's teacher."""

from copy import deepcopy

import torch
from torch import nn

from ....models.streamline import channels_last


def frozen_copy(*modules: nn.Module) -> nn.Sequential:
    """The modules in a row, with weights of their own that get no gradient."""
    copy = deepcopy(nn.Sequential(*modules)).requires_grad_(False)
    channels_last(copy)
    return copy


@torch.no_grad()
def follow(copy: nn.Sequential, *modules: nn.Module, momentum: float) -> None:
    """Move a `frozen_copy` towards its modules. Batch norm's statistics stay the copy's own."""
    for own, leading in zip(copy.parameters(), nn.Sequential(*modules).parameters(), strict=True):
        if leading.requires_grad:
            own.lerp_(leading, 1 - momentum)


def momentum_for(steps: int, published: float) -> float:
    """The published momentum, lowered until the copy lags by a twentieth of the run, though by ten steps at least.

    At 0.999, the copy would still be 37% random weights after a thousand steps.
    """
    return min(published, 1 - 1 / max(steps / 20, 10))
