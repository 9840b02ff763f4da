"""The default strategy: pick the related images that cover what the seed set covers least."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..scoring.constants import CONSTANTS
from ..scoring.fitted import Fitted, Placed, place
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import Search, groups, nearest
from ..scoring.sample import place_in_group
from .greedy import Candidates
from .objects import bounds_of, leading_objects
from .partitioned import Map, assign_partitions, best_of_partitions
from .pool import Columns, Keep

ECLE_WEIGHT = 0.1
"""A gain grows by this share for each standard deviation of ECLE."""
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
    """Keeps `size` candidates: a quota for each seed image, larger for a rarer one, then the best of the rest."""
    stands_alone = (fitted.seed_leader == np.arange(len(fitted.seed))) & ~fitted.seed_stray
    due = (stands_alone * np.sqrt(fitted.seed_weight.astype(float))).cumsum()
    # The quotas take 80% of the list. Rounding their running total, not each one, keeps that sum.
    quota = np.diff(np.floor(0.8 * size * due / due[-1]), prepend=0)
    return partial(_shortlisted, quota, size)


def _shortlisted(quota: np.ndarray, size: int, scores: Columns) -> np.ndarray:
    first_gain = scores["worth"] * (1 - scores["seed_similarity"])
    order = np.lexsort((scores["id"], -first_gain, ~scores["on_target"]))
    owner = scores["claimed_by"][order]
    reserved = scores["on_target"][order] & (place_in_group(owner) < quota[owner])
    return order[np.argsort(~reserved, kind="stable")[:size]]


def fill(
    fitted: Fitted,
    placed: Placed,
    ids: np.ndarray,
    budget: int,
    *,
    objects: np.ndarray | None = None,
    ecle: np.ndarray | None = None,
    ecle_weight: float = ECLE_WEIGHT,
    owned: np.ndarray | None = None,
    stop_early: bool = True,
    tailness: float = 1.0,
    proximity: float = 1.0,
    diversity: float = CONSTANTS.diversity,
    partitions: int | None = None,
    each: Map = map,
    search: Search = nearest,
) -> Picks:
    """Pick up to `budget` of the `placed` candidates, whose ids are (C,).

    `ecle` (C,) is NaN where unknown. `owned` (O, D) count as picks already made. Without `stop_early`, images that are
    off target follow when the others run out. `tailness`, `proximity` and `diversity` are exponents: 0 drops that aim.
    Where the candidates are cut into `partitions`, `each` runs them. `search` finds their nearest seed images.
    If the candidates hold these numbers of `objects` (C,), `placed` has a row for each object.
    """
    earlier = place(fitted, fitted.space.directions[:0] if owned is None else owned)
    present = np.concatenate([fitted.landmarks[: len(fitted.seed)], earlier.z])
    bounds = None if objects is None else bounds_of(objects)
    counts = np.ones(len(ids), int) if objects is None else objects
    worth = placed.proximity.astype(float) ** proximity * placed.rarity**tailness
    leading = leading_objects(placed.on_target, worth, counts)
    worth *= np.repeat(np.broadcast_to(_ecle_factor(ecle, ecle_weight), len(ids)), counts)
    covers = []
    for cover in fitted.covers if tailness else ():
        # Rarity already holds the cover's value at the start, so the loop multiplies by what is left of it.
        worth /= cover.values()[placed.landmark].clip(1e-12)
        covers.append(cover._replace(amount=cover.amount + cover.shares[earlier.landmark].astype(float).sum(0)))
    closest = search(placed.z, present, 1, build_ivf(present, len(placed.z), search))[0][:, 0]
    candidates = Candidates(placed.z, worth, closest, placed.landmark, tuple(covers), diversity, bounds)
    wanted = placed.on_target[leading] | (proximity == 0)
    by_id = np.argsort(ids, kind="stable")
    concept = fitted.seed_concept[fitted.owner[placed.landmark[leading]]]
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
