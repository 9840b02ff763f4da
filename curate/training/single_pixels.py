"""A way round a fault in torch 2.14 on CPUs.

In bfloat16, the weight gradient of a strided convolution whose input is one pixel holds uninitialised memory. A
ResNet meets that case on images of up to 16 px, such as the tiles of a jigsaw.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def pad_single_pixels(network: nn.Module) -> None:
    """Give such convolutions a further row and column of their zero padding, which changes no output."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and min(layer.stride) > 1 and layer.padding_mode == "zeros":
            reach = tuple(step * (size - 1) / 2 for size, step in zip(layer.kernel_size, layer.dilation, strict=True))
            if layer.padding == reach:
                layer.register_forward_pre_hook(_padded)


def _padded(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
    if not torch.is_grad_enabled():  # so that a trained network can be traced, which allows no test of a shape
        return None
    return F.pad(inputs[0], (0, 1, 0, 1)) if inputs[0].shape[2:] == (1, 1) else None
