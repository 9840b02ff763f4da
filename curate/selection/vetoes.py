"""Keeping the replacements for vetoed picks away from the kinds that were vetoed."""

from dataclasses import dataclass

import numpy as np

from ..scoring.fitted import Fitted, Placed
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import nearest
from .caps import Without
from .pool import Columns

HELD_BACK = 1e-3
"""Each sign of being like a vetoed image multiplies the chance of being on target by this. That rules out no image,
so the budget is still spent where nothing else is left."""
NEIGHBOURS = 20
SHARED = 2
"""Two images are of a kind if their nearest landmarks have this many in common."""


def signs_of_likeness(fitted: Fitted, placed: Placed, vetoed: np.ndarray) -> np.ndarray:
    """For each image (N,), how many of two signs tie it to the `vetoed` (V, W).

    One of those may be nearer to it than any seed image is, and they may share their neighbours with it.
    """
    seed = fitted.landmarks[: len(fitted.seed)]
    to_veto = 1 - nearest(placed.z, vetoed, 1, build_ivf(vetoed, len(placed.z)))[0][:, 0]
    to_seed = 1 - nearest(placed.z, seed, 1, build_ivf(seed, len(placed.z)))[0][:, 0]
    is_near = to_veto <= np.maximum(to_seed, fitted.radius[placed.landmark])
    theirs, own = (nearest(z, fitted.landmarks, NEIGHBOURS, fitted.landmark_ivf)[1] for z in (vetoed, placed.z))
    return is_near.astype(int) + (np.isin(own, theirs).sum(axis=1) >= SHARED)


@dataclass(frozen=True)
class HoldingBack(Without):
    """A pool without the `closed` images, in which `fill` takes the lookalikes of vetoed ones last."""

    fitted: Fitted
    vetoed: np.ndarray  # (V, W) in the fitted space

    def placed(self, images: Columns) -> Placed:
        placed = super().placed(images)
        if not len(placed.z):
            return placed
        factor = HELD_BACK ** signs_of_likeness(self.fitted, placed, self.vetoed)
        return placed._replace(proximity=placed.proximity * factor.astype(np.float32))
