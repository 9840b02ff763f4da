"""Augmented views. Crops are cut in `crops.py`; colour and blur run on whole batches, with each image's own parameters.

A view is a function of the image and of one row of uniform `draws`, so it can be replayed, and two views share an
augmentation when they share that part of their rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import unknown_name
from ..models.device import thread_safe
from .crops import BLUR, GREY, JITTER, SOLARISE, Augmentation, Cuts

_MAK = Augmentation(resample=Image.Resampling.BICUBIC)
_ASYM = replace(_MAK, jitter=(0.4, 0.4, 0.2, 0.1))
RECIPES: dict[str, tuple[Augmentation, ...]] = {  # views take a recipe's entries in turn
    "mak": (_MAK,),
    "simclr": (Augmentation(jitter=(0.8, 0.8, 0.8, 0.2)),),
    "moco2": (Augmentation(area=(0.2, 1.0)),),
    "asym": (replace(_ASYM, blur_p=1.0), replace(_ASYM, blur_p=0.1, solarise_p=0.2)),
    "gentle": (replace(_MAK, area=(0.3, 1.0)),),
}
TINY = 32
"""At this size and under, views are not blurred and `simclr` jitters half as much."""


@dataclass(frozen=True)
class Views(Cuts):
    """How a method sees an image. It is sent to loader processes, so it holds no model.

    A subclass overrides `draw` to share parameters between views, `cut` for other pixel work, and `extras` for masks.
    """

    def extras(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Whatever else is drawn for each image."""
        return {}

    def collate(
        self, images: Sequence[Image.Image], rngs: Sequence[np.random.Generator]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The CPU's part: V uint8 tensors (N, size, size, 3), and the extras with `draws` (N, V, DRAWS) among them."""
        crops = []
        extras = []
        for image, rng in zip(images, rngs, strict=True):
            draws = self.draw(rng)
            crops.append(self.cut(image, draws, rng))
            extras.append({"draws": draws.astype(np.float32), **self.extras(rng)})
        return (
            [torch.from_numpy(np.stack(view)) for view in zip(*crops, strict=True)],
            {name: torch.from_numpy(np.stack([each[name] for each in extras])) for name in extras[0]},
        )

    def finish(self, crops: Sequence[Tensor], draws: Tensor) -> list[Tensor]:
        """The device's part: V float tensors (N, 3, size, size) in 0..1, where the crops lie."""
        return [
            colour(pixels.permute(0, 3, 1, 2).contiguous() / 255, self.augmentations[view], draws[:, view].cpu())
            for view, pixels in enumerate(crops)
        ]


def recipe_views(recipe: str, size: int, count: int = 2) -> Views:
    """`count` views of one size from a named recipe."""
    if recipe not in RECIPES:
        raise unknown_name("augmentation recipe", recipe, RECIPES)
    entries = RECIPES[recipe]
    if size <= TINY:
        halved = Augmentation().jitter if recipe == "simclr" else None
        entries = tuple(replace(entry, blur_p=0.0, jitter=halved or entry.jitter) for entry in entries)
    return Views(tuple(entries[view % len(entries)] for view in range(count)), (size,) * count)


def make_views(
    images: Sequence[Image.Image],
    rngs: Sequence[np.random.Generator],
    recipe: str,
    size: int,
    count: int,
    device: torch.device | str = "cpu",
) -> Tensor:
    """(count, N, 3, size, size) in 0..1, from RGB images. An image's views depend on its own generator alone."""
    views = recipe_views(recipe, size, count)
    crops, extras = views.collate(images, rngs)
    with thread_safe(torch.device(device)):
        return torch.stack(views.finish([pixels.to(device) for pixels in crops], extras["draws"]))


def colour(x: Tensor, augmentation: Augmentation, draws: Tensor) -> Tensor:
    """Jitter, greyscale, blur and solarise (N, 3, H, W) in place. `draws` (N, DRAWS) lies on the CPU."""

    def apply(chosen: Tensor, change: Callable[[Tensor, Tensor], Tensor], amounts: Tensor) -> None:
        if len(rows := chosen.nonzero()[:, 0]):
            # Rows are found on the CPU and sent ahead, so that a GPU is never waited for.
            amounts, rows = (each.to(x.device, non_blocking=x.is_cuda) for each in (amounts[rows], rows))
            x.index_copy_(0, rows, change(x.index_select(0, rows), amounts.to(x.dtype).view(-1, 1, 1, 1)))

    jitter = draws[:, JITTER]
    jittered = jitter[:, 0] < augmentation.jitter_p
    order = jitter[:, 5:].argsort(dim=1)
    amounts = (2 * jitter[:, 1:5] - 1) * torch.tensor(augmentation.jitter)
    for turn in range(4):
        for kind, change in enumerate((_brightness, _contrast, _saturation, _hue)):
            apply(jittered & (order[:, turn] == kind), change, amounts[:, kind])
    apply(draws[:, GREY] < augmentation.grey_p, _saturation, torch.full((len(x),), -1.0))
    whether, strength = draws[:, BLUR].T
    apply(whether < augmentation.blur_p, _blur, (0.1 + 1.9 * strength) * x.shape[-1] / 224)
    apply(draws[:, SOLARISE] < augmentation.solarise_p, _solarise, torch.full((len(x),), 0.5))
    return x


def _luma(x: Tensor) -> Tensor:
    return (0.299 * x[:, :1]).add_(x[:, 1:2], alpha=0.587).add_(x[:, 2:], alpha=0.114)


def _brightness(x: Tensor, amount: Tensor) -> Tensor:
    return x.mul_(1 + amount).clamp_(0, 1)


def _contrast(x: Tensor, amount: Tensor) -> Tensor:
    mean = _luma(x.mean((2, 3), keepdim=True))
    return x.mul_(1 + amount).sub_(amount * mean).clamp_(0, 1)


def _saturation(x: Tensor, amount: Tensor) -> Tensor:
    grey = _luma(x).mul_(amount)
    return x.mul_(1 + amount).sub_(grey).clamp_(0, 1)


def _hue(x: Tensor, amount: Tensor) -> Tensor:
    """Turn the HSV hue by `amount` of a circle, which keeps each pixel's largest and smallest value."""
    r, g, b = x.split(1, dim=1)
    high = torch.maximum(r, g).maximum(b)
    low = torch.minimum(r, g).minimum(b)
    chroma = (high - low).clamp_(min=1e-12)
    # The distance round the colour hexagon from red, in sixths, taken towards green or towards blue.
    away = (high - r).add_(torch.maximum(g, b).sub_(low)).add_(torch.minimum(g, b).sub_(low)).div_(chroma)
    hue = away.copysign_(g - b).div_(6).add_(amount)
    for channel in range(3):
        offset = hue - channel / 3
        fall = offset.sub_(offset.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
        torch.addcmul(high, chroma, fall, value=-1, out=x[:, channel : channel + 1])
    return x.clamp_(0, 1)


def _blur(x: Tensor, sigma: Tensor) -> Tensor:
    count, _, height, width = x.shape
    radius = math.ceil(6 * width / 224)  # three times the largest sigma
    offsets = torch.arange(-radius, radius + 1, device=x.device)
    kernel = torch.softmax(-0.5 * (offsets / sigma) ** 2, dim=-1).repeat_interleave(3, dim=0)  # (3N, 1, 1, taps)
    planes = F.pad(x, [radius] * 4, mode="reflect").flatten(0, 1)[None]
    planes = F.conv2d(F.conv2d(planes, kernel, groups=3 * count), kernel.mT, groups=3 * count)
    return planes.reshape(count, 3, height, width).clamp_(0, 1)


def _solarise(x: Tensor, threshold: Tensor) -> Tensor:
    return torch.where(x >= threshold, 1 - x, x)
