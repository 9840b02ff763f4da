"""Projection heads."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def mlp(
    widths: Sequence[int],
    *,
    norm: bool = False,
    last_norm: bool = False,
    bias: bool = True,
    activation: type[nn.Module] = nn.ReLU,
) -> nn.Sequential:
    """Linear layers from `widths[0]` to `widths[-1]`, with an activation after all but the last.

    `norm` and `last_norm` put batch norm after the hidden layers and after the last. Item i is the whole of layer i.
    """
    layers = []
    for depth, (inputs, outputs) in enumerate(pairwise(widths), start=2):
        last = depth == len(widths)
        layer = nn.Sequential(nn.Linear(inputs, outputs, bias=bias))
        if last_norm if last else norm:
            layer.append(nn.BatchNorm1d(outputs))
        if not last:
            layer.append(activation())
        layers.append(layer)
    return nn.Sequential(*layers)


def mak_head(width: int) -> nn.Sequential:
    """MAK's head: two layers, `width` then 128 wide, with batch norm after both."""
    return mlp([width, width, 128], norm=True, last_norm=True, bias=False)
