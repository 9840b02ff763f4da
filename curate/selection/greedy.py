"""The greedy loop of `fill`, as a stream of picks whose gains never rise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ..scoring.neighbours.search import nearest

CONTENDERS = 512
LEAST_DISTANCE = 1e-3


@dataclass(frozen=True)
class Field:
    """C candidates and K slots. A candidate's gain is worth * distance**diversity / (1 + fullness)**filling."""

    z: np.ndarray  # (C, W) quantised unit rows
    worth: np.ndarray  # (C,)
    closest: np.ndarray  # (C,) the cosine to the nearest image that is there already
    shares: sp.csr_array  # (C, K) how a candidate is divided among the slots
    room: np.ndarray  # (K,) the picks that raise a slot's fullness by one
    fullness: np.ndarray  # (K,) at the start
    diversity: float
    filling: float

    def of(self, rows: np.ndarray) -> "Field":
        return replace(
            self, z=self.z[rows], worth=self.worth[rows], closest=self.closest[rows], shares=self.shares[rows]
        )

    def gains(self, worth: np.ndarray, closest: np.ndarray, fullness: np.ndarray) -> np.ndarray:
        return worth * np.maximum(1 - closest, LEAST_DISTANCE) ** self.diversity / (1 + fullness) ** self.filling


def greedy(field: Field) -> Iterator[tuple[float, int, float]]:
    """The gain, row and distance of every pick, best first. Ties go to the earlier.

    These are a plain loop's picks. A pick only lowers the others' gains, so a round picks among the best few until an
    outsider could win, and then brings everyone up to date with one matrix product.
    """
    z = field.z.astype(np.float32)
    worth = field.worth.astype(float)
    shares = field.shares
    closest = field.closest.astype(float)
    fullness = field.fullness.astype(float)
    left = np.ones(len(z), bool)
    while left.any():
        gains = np.where(left, field.gains(worth, closest, shares @ fullness), -1)
        order = _first(gains, CONTENDERS + 1)
        rival = (gains[order[-1]], -order[-1]) if len(order) > CONTENDERS else (-1, 0)
        near = np.sort(order[:CONTENDERS])
        near_z = z[near]
        near_worth = worth[near]
        near_closest = closest[near]
        near_shares = shares[near]
        gains = gains[near]
        picked = []
        while gains[best := gains.argmax()] >= 0 and (gains[best], -near[best]) > rival:
            yield float(gains[best]), int(near[best]), max(0.0, 1 - float(near_closest[best]))
            picked.append(near[best])
            left[near[best]] = False
            own = slice(*near_shares.indptr[best : best + 2])
            fullness[near_shares.indices[own]] += near_shares.data[own] / field.room[near_shares.indices[own]]
            np.maximum(near_closest, near_z @ near_z[best], out=near_closest)
            gains = np.where(left[near], field.gains(near_worth, near_closest, near_shares @ fullness), -1)
        np.maximum(closest, nearest(z, z[picked], 1)[0][:, 0], out=closest)


def _first(gains: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` largest gains, best first."""
    cut = max(0, len(gains) - count)
    rows = np.flatnonzero(gains >= np.partition(gains, cut)[cut])
    return rows[np.argsort(-gains[rows], kind="stable")[:count]]
