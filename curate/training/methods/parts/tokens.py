"""A vision transformer's tokens, for images of any size and with some patches hidden."""

import math
from typing import Any

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor

from ....models.encoder import Encoder


def whole_patches(encoder: Encoder, side: float) -> int:
    """The nearest side in pixels that the encoder can take."""
    unit = encoder.backbone.patch_embed.patch_size[0] if isinstance(encoder.backbone, VisionTransformer) else 1  # type: ignore[index, union-attr]
    return unit * max(1, round(side / unit))  # type: ignore[return-value, operator]


def features_at_any_size(encoder: Encoder, x: Tensor) -> Tensor:
    """`encoder(x)`, which a transformer otherwise gives at one size only."""
    return tokens(encoder, x)[0] if isinstance(encoder.backbone, VisionTransformer) else encoder(x)


def tokens(encoder: Encoder, x: Tensor, hidden: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
    """The features (N, F) and the patches' tokens (N, P, F). `hidden` is a mask (N, P) and what replaces those (F,)."""
    vit: Any = encoder.backbone
    grid = vit.patch_embed.proj(encoder.normalise(x))  # (N, F, rows, columns)
    patches = vit.patch_embed.norm(grid.flatten(2).mT)
    if hidden:
        patches = torch.where(hidden[0][..., None], hidden[1], patches)
    prefix = [token.expand(len(x), -1, -1) for token in (vit.cls_token, vit.reg_token) if token is not None]
    sequence = torch.cat([*prefix, patches], dim=1)
    if vit.pos_embed is not None:
        placed = 0 if vit.no_embed_class else vit.num_prefix_tokens
        places = resample_abs_pos_embed(vit.pos_embed, list(grid.shape[2:]), vit.patch_embed.grid_size, placed)
        sequence[:, vit.num_prefix_tokens - placed :] += places
    sequence = vit.norm(vit.blocks(vit.norm_pre(sequence)))
    return vit.forward_head(sequence), sequence[:, vit.num_prefix_tokens :]


def block_mask(side: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """`share` of a grid's patches (side * side,), one at least, in rectangles of an aspect from 0.3 to 3.3."""
    mask = np.zeros((side, side), bool)
    left = max(1, int(share * side**2))
    while left:
        size, aspect, down, across = rng.random(4).tolist()
        least = min(left, (side / 3) ** 2)
        area = least + size * (left - least)
        ratio = 0.3 ** (2 * aspect - 1)
        height, width = (min(max(round(math.sqrt(area * each)), 1), side) for each in (ratio, 1 / ratio))
        top = int(down * (side - height + 1))
        start = int(across * (side - width + 1))
        block = mask[top : top + height, start : start + width]
        if (fresh := block.size - int(block.sum())) <= left:
            block[:] = True
            left -= fresh
    return mask.ravel()
