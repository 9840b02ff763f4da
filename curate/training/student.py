"""Building the network that is trained, for whichever loss: the run's encoder, or a student in its place."""

from itertools import chain

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from ..errors import InputError
from ..models.encoder import Encoder, build_encoder
from ..settings.encoder import EncoderSettings

FROZEN_SHARE = 1 / 6
"""The first layers are kept. They find edges and colours, and on large maps, which is slow to train."""


def build_student(settings: EncoderSettings, role: str = "student") -> Encoder:
    """`build_encoder` for a student or its teacher, with errors that name that role and not the encoder's settings."""
    try:
        return build_encoder(settings)
    except InputError as error:
        cause = str(error).partition(" To work without a download")[0]
        raise InputError(
            f"{cause} The {role} is a timm model with published weights, or local-dir:FOLDER for a saved one."
        ) from error


def train_thoroughly(encoder: Encoder) -> None:
    """Let all of a pretrained network learn but its first layers."""
    matcher = encoder.backbone.group_matcher()  # type: ignore[operator]
    groups = list(group_parameters(encoder.backbone, matcher, return_values=True).values())
    for weight in chain.from_iterable(groups[: int(FROZEN_SHARE * len(groups))]):
        weight.requires_grad_(False)


def hold_steady(encoder: Encoder) -> None:
    """Fix batch norm's statistics and the depthwise filters.

    Statistics taken from a few thousand images of one kind shift every layer at once, and make a student forget.
    The filters' gradients take a third of a MobileNet's step on a CPU.
    """
    encoder.fixed_statistics = True
    for layer in _depthwise_layers(encoder):
        layer.weight.requires_grad_(False)


def keep_depthwise_in_float32(network: nn.Module) -> None:
    """On a CPU, their gradients take longer in bfloat16 than all the rest of a MobileNet does."""
    for layer in _depthwise_layers(network):
        layer.__class__ = _Float32Conv2d


def _depthwise_layers(network: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in network.modules() if type(layer) is nn.Conv2d and layer.groups > 1]


class _Float32Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.to(self.weight.dtype)).to(x.dtype)
