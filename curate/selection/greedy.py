"""The greedy loop of `fill`, as a stream of picks whose gains never rise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..scoring.fitted import Cover
from ..scoring.neighbours.search import nearest
from .objects import bounds_of, rows_between

ROUND_SIZE = 512
"""One round of the loop picks among this many of the best candidates."""
LEAST_DISTANCE = 1e-3
"""A floor under the distance, so that an exact copy of a pick still has a gain to be ranked by."""


@dataclass(frozen=True)
class Candidates:
    """What the loop picks from: C candidates.

    A candidate's gain is worth * distance**diversity, times its value under each of the covers. A pick shortens its
    neighbours' distances, and adds to the cover that they would give.

    A candidate may hold several objects, and the arrays then have N rows, one for each. All are picked together, and
    their gains add as the root of the sum of squares: they cover one another too, so n alike are worth sqrt(n).
    """

    z: np.ndarray  # (N, W) quantised unit rows
    worth: np.ndarray  # (N,)
    closest: np.ndarray  # (N,) the cosine to the nearest seed image or pick of an earlier round
    landmark: np.ndarray  # (N,) its row in the covers' shares
    covers: tuple[Cover, ...]
    diversity: float
    bounds: np.ndarray | None = None  # (C + 1,) where each candidate's objects begin. None if each is one object

    def __len__(self) -> int:
        return len(self.z) if self.bounds is None else len(self.bounds) - 1

    def objects(self, rows: np.ndarray) -> np.ndarray:
        """The arrays' rows for these candidates."""
        return rows if self.bounds is None else rows_between(self.bounds[rows], self.bounds[rows + 1])

    def of(self, rows: np.ndarray) -> "Candidates":
        own = self.objects(rows)
        used, landmark = np.unique(self.landmark[own], return_inverse=True)
        covers = tuple(cover._replace(shares=cover.shares[used]) for cover in self.covers)
        bounds = None if self.bounds is None else bounds_of(self.bounds[rows + 1] - self.bounds[rows])
        return Candidates(self.z[own], self.worth[own], self.closest[own], landmark, covers, self.diversity, bounds)

    def gains(self, prices: list[np.ndarray]) -> np.ndarray:
        """(C,). `prices` are those of the covers."""
        gains = self.worth * np.maximum(1 - self.closest, LEAST_DISTANCE) ** self.diversity
        for cover, price in zip(self.covers, prices, strict=True):
            gains *= (cover.shares @ price)[self.landmark]
        return gains if self.bounds is None else np.sqrt(np.add.reduceat(gains**2, self.bounds[:-1]))


def greedy(candidates: Candidates) -> Iterator[tuple[float, int, float]]:
    """The gain, row and distance of every pick, best first. Ties go to the earlier.

    The picks are exactly those of a loop that recomputes every gain after every pick. A pick only lowers the others'
    gains, so a round picks among the best few until a candidate outside them could win. It then updates all candidates
    with one matrix product.
    """
    everyone = replace(
        candidates,
        z=candidates.z.astype(np.float32),
        worth=candidates.worth.astype(float),
        closest=candidates.closest.astype(float),
        covers=tuple(cover._replace(amount=cover.amount.astype(float)) for cover in candidates.covers),
    )
    prices = [cover.prices() for cover in everyone.covers]
    left = np.ones(len(everyone), bool)
    while left.any():
        gains = np.where(left, everyone.gains(prices), -1)
        order = _first(gains, ROUND_SIZE + 1)
        # The best candidate outside the round, as (gain, -row), so that comparing tuples also settles ties.
        rival = (gains[order[-1]], -order[-1]) if len(order) > ROUND_SIZE else (-1, 0)
        rows = np.sort(order[:ROUND_SIZE])
        few = everyone.of(rows)  # its covers share their amounts with everyone's
        gains = gains[rows]
        picked = []
        while True:
            best = gains.argmax()
            if not (gains[best] >= 0 and (gains[best], -rows[best]) > rival):
                break
            own = [best] if few.bounds is None else list(range(*few.bounds[best : best + 2]))
            yield float(gains[best]), int(rows[best]), max(0.0, 1 - float(few.closest[own].min()))
            picked.append(rows[best])
            left[rows[best]] = False
            for row in own:
                for cover, price in zip(few.covers, prices, strict=True):
                    _add_pick(cover, price, few.landmark[row])
                np.maximum(few.closest, few.z @ few.z[row], out=few.closest)
            gains = np.where(left[rows], few.gains(prices), -1)
        added = everyone.z[everyone.objects(np.array(picked))]
        np.maximum(everyone.closest, nearest(everyone.z, added, 1)[0][:, 0], out=everyone.closest)


def _add_pick(cover: Cover, prices: np.ndarray, landmark: int) -> None:
    """Raise the cover's amounts by a pick at this landmark, and lower `prices` to match."""
    own = slice(*cover.shares.indptr[landmark : landmark + 2])
    covered = cover.shares.indices[own]
    cover.amount[covered] += cover.shares.data[own]
    prices[covered] = cover.weight[covered] / cover.amount[covered] ** cover.power


def _first(gains: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` largest gains, best first."""
    cut = max(0, len(gains) - count)
    rows = np.flatnonzero(gains >= np.partition(gains, cut)[cut])
    return rows[np.argsort(-gains[rows], kind="stable")[:count]]
