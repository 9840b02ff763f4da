"""Relations between the 2N stacked views of a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...losses import full_precision


def pair_kinds(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Masks (2N, 2N) of the positive and of the negative pairs. An image labelled -1 is a class of its own."""
    rows = torch.arange(len(labels), device=labels.device)
    classes = torch.where(labels < 0, -1 - rows, labels).repeat(2)
    same = classes[:, None] == classes
    return same.clone().fill_diagonal_(False), ~same


def unlabelled(z: Tensor) -> Tensor:
    """Labels (N,) under which only the views of one image belong together."""
    return torch.full((len(z),), -1, device=z.device)


@full_precision
def pair_distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean distances (2N, 2N) between the unit rows of a and b (N, D)."""
    z = F.normalize(torch.cat([a, b]), dim=1)
    return (2 - 2 * z @ z.T).clamp(min=1e-12).sqrt()  # the root has no gradient at 0


def by_image(anchors: Tensor) -> Tensor:
    """The mean (N,) over each image's two anchors (2N,)."""
    return anchors.view(2, -1).mean(0)
