"""The greedy loop of `fill`, as a stream of picks whose gains never rise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ..scoring.neighbours.search import nearest

ROUND_SIZE = 512
"""One round of the loop picks among this many of the best candidates."""
LEAST_DISTANCE = 1e-3
"""A floor under the distance, so that an exact copy of a pick still has a gain to be ranked by."""


@dataclass(frozen=True)
class Candidates:
    """What the loop picks from: C candidates, and K slots, which are the seed set's classes or single images.

    A candidate's gain is worth * distance**diversity / (1 + fullness)**filling. A pick shortens its neighbours'
    distances, and raises the fullness of its slots.
    """

    z: np.ndarray  # (C, W) quantised unit rows
    worth: np.ndarray  # (C,)
    closest: np.ndarray  # (C,) the cosine to the nearest seed image or pick of an earlier round
    shares: sp.csr_array  # (C, K) how a candidate is divided among the slots
    room: np.ndarray  # (K,) the picks that raise a slot's fullness by one
    fullness: np.ndarray  # (K,) at the start
    diversity: float
    filling: float

    def of(self, rows: np.ndarray) -> "Candidates":
        return replace(
            self, z=self.z[rows], worth=self.worth[rows], closest=self.closest[rows], shares=self.shares[rows]
        )

    def gains(self, worth: np.ndarray, closest: np.ndarray, fullness: np.ndarray) -> np.ndarray:
        return worth * np.maximum(1 - closest, LEAST_DISTANCE) ** self.diversity / (1 + fullness) ** self.filling


def greedy(candidates: Candidates) -> Iterator[tuple[float, int, float]]:
    """The gain, row and distance of every pick, best first. Ties go to the earlier.

    The picks are exactly those of a loop that recomputes every gain after every pick. A pick only lowers the others'
    gains, so a round picks among the best few until a candidate outside them could win. It then updates all candidates
    with one matrix product.
    """
    z = candidates.z.astype(np.float32)
    worth = candidates.worth.astype(float)
    shares = candidates.shares
    closest = candidates.closest.astype(float)
    fullness = candidates.fullness.astype(float)
    left = np.ones(len(z), bool)
    while left.any():
        gains = np.where(left, candidates.gains(worth, closest, shares @ fullness), -1)
        order = _first(gains, ROUND_SIZE + 1)
        # The best candidate outside the round, as (gain, -row), so that comparing tuples also settles ties.
        rival = (gains[order[-1]], -order[-1]) if len(order) > ROUND_SIZE else (-1, 0)
        near = np.sort(order[:ROUND_SIZE])
        near_z = z[near]
        near_worth = worth[near]
        near_closest = closest[near]
        near_shares = shares[near]
        gains = gains[near]
        picked = []
        while True:
            best = gains.argmax()
            if not (gains[best] >= 0 and (gains[best], -near[best]) > rival):
                break
            yield float(gains[best]), int(near[best]), max(0.0, 1 - float(near_closest[best]))
            picked.append(near[best])
            left[near[best]] = False
            own = slice(*near_shares.indptr[best : best + 2])
            slots = near_shares.indices[own]
            fullness[slots] += near_shares.data[own] / candidates.room[slots]
            np.maximum(near_closest, near_z @ near_z[best], out=near_closest)
            gains = np.where(left[near], candidates.gains(near_worth, near_closest, near_shares @ fullness), -1)
        np.maximum(closest, nearest(z, z[picked], 1)[0][:, 0], out=closest)


def _first(gains: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` largest gains, best first."""
    cut = max(0, len(gains) - count)
    rows = np.flatnonzero(gains >= np.partition(gains, cut)[cut])
    return rows[np.argsort(-gains[rows], kind="stable")[:count]]
