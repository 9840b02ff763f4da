"""The default strategy: pick greedily, so that each pick fills its concepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curate.scoring.fit import Fitted, score
from curate.scoring.search import nearest, snap

HARDNESS = 0.1


@dataclass(frozen=True)
class Picks:
    rows: np.ndarray
    """Candidate rows in rank order."""
    gain: np.ndarray
    """Each pick's worth when it was made."""
    diversity: np.ndarray
    """Each pick's cosine distance to the nearest seed image, owned image or earlier pick."""
    stop_reason: str | None
    """Why there are fewer picks than the budget."""


def candidate_count(budget: int) -> int:
    """How many candidates to gather for a budget."""
    return max(20_000, 5 * budget)


def shortlist(fitted: Fitted, scores: Mapping[str, np.ndarray], ids: np.ndarray, size: int) -> np.ndarray:
    """The rows of the best `size` images."""
    return np.lexsort((ids, -scores["proximity"] * scores["rarity"]))[:size]


def fill(
    fitted: Fitted,
    candidates: np.ndarray,
    ids: np.ndarray,
    budget: int,
    *,
    ecle: np.ndarray | None = None,
    hardness: float = HARDNESS,
    owned: np.ndarray | None = None,
    caps: Sequence[tuple[np.ndarray, int]] = (),
    stop_early: bool = True,
    tailness: float = 1.0,
    proximity: float = 1.0,
    diversity: float = 1.0,
) -> Picks:
    """Pick up to `budget` of the candidates (C, D). The last three weights are exponents: 0 turns an aim off."""
    order = np.argsort(ids)
    x = snap(candidates[order])
    scores = score(fitted, x, ids[order])
    concepts = fitted.concepts[nearest(x, fitted.landmarks, 1)[1][:, 0]]
    count, closest = fitted.seed_count.copy(), scores["seed_similarity"]
    seeded = count[concepts] > 0
    worth = scores["proximity"] ** proximity
    if ecle is not None and np.isfinite(ecle).any():
        worth = worth * np.exp(hardness * np.nan_to_num((ecle[order] - np.nanmean(ecle)) / (np.nanstd(ecle) + 1e-9)))
    if owned is not None and len(owned):
        np.add.at(count, fitted.concepts[nearest(snap(owned), fitted.landmarks, 1)[1][:, 0]], 1)
        closest = np.maximum(closest, nearest(x, snap(owned), 1)[0][:, 0])
    free = scores["on_target"].copy() if stop_early else np.ones(len(x), bool)
    rows: list[int] = []
    gains, distances = [], []
    while len(rows) < budget and free.any():
        fullness = (seeded * count[concepts]).sum(1) / seeded.sum(1).clip(1)
        gain = np.where(free, worth * (1 - closest).clip(0) ** (diversity / 2) / (fullness + 2) ** tailness, -1)
        pick = int(gain.argmax())
        rows.append(order[pick])
        gains.append(gain[pick])
        distances.append(1 - closest[pick])
        free[pick] = False
        count[concepts[pick]] += 1
        closest = np.maximum(closest, x @ x[pick])
        for groups, limit in caps:
            if (group := groups[rows[-1]]) >= 0 and (groups[rows] == group).sum() >= limit:
                free[groups[order] == group] = False
    reason = None if len(rows) == budget else "no image related to the seed set is left in the pool"
    return Picks(np.array(rows, np.int64), np.array(gains, np.float32), np.array(distances, np.float32), reason)
