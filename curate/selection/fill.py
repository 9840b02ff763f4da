"""The default strategy: pick images near the seed set's rare concepts, and spread the picks over those concepts.

Each pick counts towards the *slots* of the seed images around it: a slot is a labelled class, or one seed image without
a label. The fuller its slots, the less a candidate gains.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from ..scoring.fit import Fitted, Placed, place
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import Search, groups, nearest
from ..scoring.sample import place_in_group
from .greedy import Candidates
from .partitioned import Map, assign_partitions, best_of_partitions
from .pool import Columns, Keep

ECLE_WEIGHT = 0.1
"""A gain grows by this share for each standard deviation of ECLE."""
FILLING = 1.5
"""A gain falls with this power of one plus the picks for each seed image around it."""
PARTITION_SIZE = 60_000
"""More candidates than this are picked in independent partitions, which keeps the time linear in the budget."""


@dataclass(frozen=True)
class Picks:
    rows: np.ndarray
    """Candidate rows in rank order."""
    gain: np.ndarray
    """Each pick's value at its turn."""
    diversity: np.ndarray
    """Each pick's cosine distance, in the fitted space, to the nearest seed image, owned image or earlier pick."""
    stop_reason: str | None
    """Why there are fewer picks than the budget."""


def candidate_count(budget: int) -> int:
    """How many candidates to gather for a budget."""
    return max(20_000, 4 * budget)


def shortlist(fitted: Fitted, size: int) -> Keep:
    """Keeps `size` candidates: a quota for each slot, then the best of the rest."""
    due = np.bincount(fitted.seed_slot, fitted.seed_weight ** (1 / FILLING)).cumsum()
    # The quotas take 80% of the list. Rounding their running total, not each one, keeps that sum.
    quota = np.diff(np.floor(0.8 * size * due / due[-1]), prepend=0)
    return partial(_shortlisted, fitted.seed_slot, quota, size)


def _shortlisted(seed_slot: np.ndarray, quota: np.ndarray, size: int, scores: Columns) -> np.ndarray:
    first_gain = scores["worth"] * (1 - scores["seed_similarity"])
    order = np.lexsort((scores["id"], -first_gain, ~scores["on_target"]))
    slot = seed_slot[scores["claimed_by"][order]]
    reserved = scores["on_target"][order] & (place_in_group(slot) < quota[slot])
    return order[np.argsort(~reserved, kind="stable")[:size]]


def fill(
    fitted: Fitted,
    placed: Placed,
    ids: np.ndarray,
    budget: int,
    *,
    ecle: np.ndarray | None = None,
    ecle_weight: float = ECLE_WEIGHT,
    owned: np.ndarray | None = None,
    stop_early: bool = True,
    tailness: float = 1.0,
    proximity: float = 1.0,
    diversity: float = 1.0,
    partitions: int | None = None,
    each: Map = map,
    search: Search = nearest,
) -> Picks:
    """Pick up to `budget` of the `placed` candidates, whose ids are (C,).

    `ecle` (C,) is NaN where unknown. `owned` (O, D) count as picks already made. Without `stop_early`, images that are
    off target follow when the others run out. `tailness`, `proximity` and `diversity` are exponents: 0 drops that aim.
    Where the candidates are cut into `partitions`, `each` runs them. `search` finds their nearest seed images.
    """
    earlier = place(fitted, fitted.seed[:0] if owned is None else owned)
    present = np.concatenate([fitted.landmarks[: len(fitted.seed)], earlier.z])
    room = np.bincount(fitted.seed_slot)
    candidates = Candidates(
        z=placed.z,
        worth=placed.claim**proximity * placed.rarity**tailness * _ecle_factor(ecle, ecle_weight),
        closest=search(placed.z, present, 1, build_ivf(present, len(ids), search))[0][:, 0],
        shares=_shares(fitted, placed.landmark),
        room=room,
        fullness=_shares(fitted, earlier.landmark).sum(0) / room,
        diversity=diversity,
        filling=FILLING * tailness,
    )
    wanted = placed.on_target | (proximity == 0)
    by_id = np.argsort(ids, kind="stable")
    concept = fitted.seed_concept[fitted.owners[placed.landmark, 0]]
    picks = np.empty((0, 3))
    tiers = [wanted] if stop_early else [wanted, ~wanted]
    for tier in tiers:
        rows = by_id[tier[by_id]]
        if len(rows) and len(picks) < budget:
            partition = assign_partitions(concept[rows], partitions or len(rows) // PARTITION_SIZE + 1)
            members = [rows[index] for _, index in groups(partition)]
            more = best_of_partitions(candidates, members, budget - len(picks), each)
            picks = np.concatenate([picks, more])
    gain, rows, distance = picks.T
    reason = None
    if len(picks) < budget:
        reason = (
            "the pool has no more images"
            if len(picks) == len(ids)
            else "no other pool image looks related to the seed set"
        )
    return Picks(rows.astype(np.int64), gain.astype(np.float32), distance.astype(np.float32), reason)


def _ecle_factor(ecle: np.ndarray | None, ecle_weight: float) -> np.ndarray | float:
    """What each gain is multiplied by: above 1 for a high ECLE, and 1 where ECLE is unknown."""
    if ecle is None:
        return 1.0
    known = np.isfinite(ecle)
    if not known.any():
        return 1.0
    values = np.sort(ecle[known]).astype(float)  # sorted, so that the sums do not depend on the candidates' order
    standard = np.where(known, (ecle - values.mean()) / (values.std() + 1e-9), 0)
    return np.exp(ecle_weight * standard.clip(-3, 3))


def _shares(fitted: Fitted, landmark: np.ndarray) -> sp.csr_array:
    """How the images at these landmarks (N,) are divided among the slots (N, K)."""
    slots = fitted.seed_slot[fitted.owners[landmark]]
    shares = sp.csr_array(
        (fitted.shares[landmark].ravel().astype(float), slots.ravel(), np.arange(len(slots) + 1) * slots.shape[1]),
        (len(slots), fitted.seed_slot.max() + 1),
    )
    shares.sum_duplicates()
    return shares
