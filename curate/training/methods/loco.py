"""LoCo, local contrastive learning: Xiong et al. 2020, arXiv:2008.01342. Its authors published no code."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ...models.encoder import Encoder
from ...models.heads import mak_head
from ..distributed import gather
from ..losses import nt_xent
from ..method import Batch, LossOutput, Setup
from ..single_pixels import pad_single_pixels
from .parts.norms import statistics_kept
from .simclr import SimCLR


def _decoder(width: int, convolutions: int) -> nn.Sequential:
    """An early stage sees little of the image, so its decoder looks further before it pools."""
    layers: list[nn.Module] = []
    for _ in range(convolutions):
        layers += [nn.Conv2d(width, width, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), mak_head(width))


class LoCo(SimCLR):
    """A ResNet learns in three overlapping blocks of two stages. No gradient passes from one block to another."""

    schedule = replace(SimCLR.schedule, short_rate=2e-3)
    passes = 3
    per_image_exact = False

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        widths = [stage["num_chs"] for stage in encoder.backbone.feature_info]  # type: ignore[union-attr]
        self.decoders = nn.ModuleList([_decoder(widths[-3], 2), _decoder(widths[-2], 1)])
        pad_single_pixels(self.decoders)

    def block_outputs(self, x: Tensor) -> list[Tensor]:
        """z (N, 128) of each block. The last is what `encode` gives."""
        net: Any = self.encoder.backbone
        below = net.layer1(net.maxpool(net.act1(net.bn1(net.conv1(self.encoder.normalise(x))))))
        upper = net.layer2(below)
        outputs = []
        for decoder, shared, above in zip(
            self.decoders, (net.layer2, net.layer3), (net.layer3, net.layer4), strict=True
        ):
            outputs.append(decoder(upper))
            with statistics_kept(shared):  # it has just run as the upper stage of the block before
                below = shared(below.detach())
            upper = above(below)
        return [*outputs, self.head(net.forward_head(upper))]

    def loss(self, batch: Batch) -> LossOutput:
        a, b = ([gather(z) for z in self.block_outputs(view)] for view in batch.views)
        terms = [nt_xent(one, other, self.options.temperature) for one, other in zip(a, b, strict=True)]
        logs: dict[str, Tensor | float] = {f"block_{place}": term.mean() for place, term in enumerate(terms, start=1)}
        return LossOutput((terms[0] + terms[1] + terms[2]).mean(), terms[-1].detach(), a[-1], logs)
