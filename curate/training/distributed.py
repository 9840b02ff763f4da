"""Training in several processes, as `torchrun` starts them. In a single process everything here is the identity."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes that `torchrun` started, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def own_device(device: torch.device) -> torch.device:
    """Each process of a machine takes a GPU of its own."""
    if device.type == "cuda" and world_size() > 1:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    return device


def agreed(value: T) -> T:
    """The first process's value, in every process: for choices that all must make alike."""
    objects = [value]
    if world_size() > 1:
        dist.broadcast_object_list(objects)
    return objects[0]


def own_rows(count: int) -> slice:
    """This process's share of `count` rows. Shares differ by one row at most."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


def gather(x: Tensor) -> Tensor:
    """Every process's rows of x, in batch order, with gradients.

    Each process then computes the same loss of the whole batch, and the averaged gradients are exactly that loss's.
    """
    return x if world_size() == 1 else _Gather.apply(x, _row_counts(x))


def share_batch_norm(model: nn.Module, device: torch.device) -> None:
    """Make batch norm take its statistics from the whole batch. Otherwise they tell which process holds an image."""
    if world_size() == 1:
        return
    if device.type == "cuda":
        convert_sync_batchnorm(model)  # torch's own drops the activation that many timm networks keep in their norms
        return

    # torch's SyncBatchNorm needs a GPU.
    def before(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        if not layer.training:
            return inputs[0]
        counts.append(_row_counts(inputs[0]))
        return _Gather.apply(inputs[0], counts[-1])

    def after(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output.split(counts.pop())[rank()].clone() if layer.training else output

    counts: list[list[int]] = []
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.register_forward_pre_hook(before)
            layer.register_forward_hook(after)


def _row_counts(x: Tensor) -> list[int]:
    counts = torch.zeros(world_size(), dtype=torch.int64, device=x.device)
    counts[rank()] = len(x)
    dist.all_reduce(counts)
    return counts.tolist()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, counts: list[int]) -> Tensor:
        ctx.counts = counts
        padded = x.new_zeros((max(counts), *x.shape[1:]))
        padded[: len(x)] = x
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient)
        return gradient.split(ctx.counts)[rank()], None
