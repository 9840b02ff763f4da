"""Ways of running a network that differ only in what its batch norms do."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

GROUP = 32
"""Images that share statistics in `in_groups`, as on each of the eight GPUs that MoCo was trained on."""


def batch_norms(network: nn.Module) -> dict[str, _BatchNorm]:
    return {name: layer for name, layer in network.named_modules() if isinstance(layer, _BatchNorm)}


def in_groups(network: nn.Module, x: Tensor, *, shuffled: bool = False) -> Tensor:
    """Split batch norm: `network(x)`, with statistics from groups of neighbouring rows or of random ones.

    A query and a key that were normalised among the same images can be matched by that alone.
    """
    if len(x) < 8 or not any(layer.training for layer in batch_norms(network).values()):
        return network(x)
    order = (torch.randperm if shuffled else torch.arange)(len(x)).to(x.device)
    groups = order.tensor_split(min(max(len(x) // GROUP, 2), 8))
    return torch.cat([network(x[rows]) for rows in groups])[order.argsort()]


@contextmanager
def statistics_kept(network: nn.Module) -> Iterator[None]:
    """Batch norms work as usual, but leave their running statistics alone."""
    layers = [layer for layer in batch_norms(network).values() if layer.track_running_stats]
    for layer in layers:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True


class SecondNorms(nn.Module):
    """A second set of a network's batch norms, for inputs that would spoil the statistics of the first."""

    def __init__(self, network: nn.Module, momentum: float) -> None:
        super().__init__()
        first = batch_norms(network)
        self.names = list(first)
        self.layers = nn.ModuleList(deepcopy(layer) for layer in first.values())
        for layer in batch_norms(self).values():
            layer.momentum = momentum

    @contextmanager
    def within(self, network: nn.Module) -> Iterator[None]:
        """The second set takes the places of the first."""
        first = batch_norms(network)
        for name, layer in zip(self.names, self.layers, strict=True):
            network.set_submodule(name, layer.train(first[name].training))
        try:
            yield
        finally:
            for name, layer in first.items():
                network.set_submodule(name, layer)
