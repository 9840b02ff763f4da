"""InfoMin: Tian et al. 2020, arXiv:2005.10243."""

import random
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from timm.data.auto_augment import rand_augment_ops
from torch import Tensor, nn

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..augment import TINY, Augmentation, Views
from ..method import Batch, Setup
from .moco import WIDTH, MoCo, MocoOptions
from .parts.norms import statistics_kept
from .parts.queue import info_nce
from .parts.tokens import features_at_any_size, whole_patches

OPERATIONS = rand_augment_ops(magnitude=10, hparams={"magnitude_std": 0.5, "img_mean": (124, 116, 104)})
JIGSAW = Augmentation(area=(0.6, 1.0), jitter_p=0, grey_p=0, blur_p=0)


class InfoMinOptions(MocoOptions):
    temperature: float = Field(0.15, gt=0)


@dataclass(frozen=True)
class InfoMinViews(Views):
    """Two views, then a jigsaw: one tile from each cell of a 3 x 3 grid, shuffled into a column."""

    tile: int
    operations: int
    """RandAugment operations on each of the two views."""

    def cut(self, image: Image.Image, draws: np.ndarray, rng: np.random.Generator) -> list[Image.Image]:
        *pair, whole = super().cut(image, draws, rng)
        cell = whole.width // 3
        column = Image.new("RGB", (self.tile, 9 * self.tile))
        corners = cell * np.array(list(product(range(3), repeat=2))) + rng.integers(cell - self.tile + 1, size=(9, 2))
        for place, (left, top) in enumerate(rng.permutation(corners).tolist()):
            column.paste(whole.crop((left, top, left + self.tile, top + self.tile)), (0, place * self.tile))
        return [*(_rand_augment(view, self.operations, rng) for view in pair), column]


def _rand_augment(image: Image.Image, count: int, rng: np.random.Generator) -> Image.Image:
    state = random.getstate()  # timm draws from Python's global generator
    random.seed(int(rng.integers(2**62)))
    for operation in random.choices(OPERATIONS, k=count):
        image = operation(image)
    random.setstate(state)
    return image


class InfoMin(MoCo):
    """MoCo with views that share less, and with a jigsaw as a second query. Scoring leaves the jigsaw out."""

    options_type = InfoMinOptions
    augmentation = "simclr"
    passes = 2

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.tile_head = mlp([encoder.width, encoder.width, WIDTH])
        self.jigsaw_head = nn.Linear(9 * WIDTH, WIDTH)
        tile = whole_patches(encoder, encoder.image_size * 64 / 224)
        size = encoder.image_size
        first, second = (replace(each, area=(max(each.area[0], 0.2), 1.0)) for each in self.views.augmentations)
        sizes = (size, size, 3 * round(tile * 85 / 64))
        # A tiny image has little to spare: it gets half the operations, as it gets half the jitter.
        operations = 0 if self.recipe == "gentle" else 1 if size <= TINY else 2
        self.views = InfoMinViews((first, second, JIGSAW), sizes, tile, operations)

    def contrast(self, q: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        whole, k = super().contrast(q, batch)
        tiles = torch.stack(batch.views[2].chunk(9, dim=2), dim=1).flatten(end_dim=1)  # (9N, 3, tile, tile)
        with statistics_kept(self.encoder):  # the finished encoder sees whole images, whose statistics differ
            h = features_at_any_size(self.encoder, tiles)
        jigsaw = self.jigsaw_head(self.tile_head(h).view(len(q), -1))
        return (whole + info_nce(jigsaw, k[:, 0], self.negatives(jigsaw, batch), self.options.temperature)) / 2, k
