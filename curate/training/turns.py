"""Whether images may be turned in training, found without labels. Cells and aerial views have no up, and letters do."""

import torch.nn.functional as F
from torch import Tensor

from .blend import NEIGHBOURS
from .likeness import among_neighbours

TRIALS = (4 * NEIGHBOURS, 512)
"""The fewest images that can tell, and the most that are tried."""
AS_NEAR = 0.95
"""A turned image must be nearly as near to the others as it is upright. Otherwise the set holds no such views."""
AS_ALIKE = 0.75
"""Those neighbours must also look alike to the teacher. Otherwise a turn makes another kind, as with arrows."""


def has_no_up(upright: Tensor, turned: Tensor, taught: Tensor) -> bool:
    """From a network's features (N, F) of images as they are and turned, and their centred places (N, W)."""
    centre = F.normalize(upright, dim=1).mean(dim=0)
    upright, turned = (F.normalize(F.normalize(each, dim=1) - centre, dim=1) for each in (upright, turned))
    before, after = (among_neighbours(queries, upright, taught, NEIGHBOURS) for queries in (upright, turned))
    as_near = after.nearness.mean() >= AS_NEAR * before.nearness.mean()
    as_alike = after.likeness.mean() >= AS_ALIKE * before.likeness.mean()
    return bool(as_near and as_alike)
