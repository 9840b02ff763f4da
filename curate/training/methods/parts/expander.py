"""The wide head of the methods that decorrelate its outputs, and their measure of what is left."""

from pydantic import Field
from torch import Tensor, nn

from ....models.heads import mlp
from .scores import ScoreOptions


class ExpanderOptions(ScoreOptions):
    width: int | None = Field(None, ge=2, le=16_384)
    """The width of the head's three layers. Unset: four times the encoder's, the published 8,192 on a ResNet-50."""


def expander(inputs: int, options: ExpanderOptions, *, bias: bool) -> nn.Sequential:
    return mlp([inputs, *[options.width or min(4 * inputs, 8192)] * 3], norm=True, bias=bias)


def off_diagonal_squares(matrix: Tensor) -> Tensor:
    return matrix.square().sum() - matrix.diagonal().square().sum()
