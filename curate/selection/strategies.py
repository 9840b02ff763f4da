"""The strategies by name, each a function from a request to picks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import InputError
from ..hashing import uniform_by_id
from ..scoring.fit import Fitted
from ..scoring.search import Search, nearest, snap
from .colt import Projection, colt
from .fill import HARDNESS, candidate_count, fill, shortlist
from .kcenter import k_center
from .mak import mak
from .parts import Map
from .pool import Choice, Columns, Pool, concatenate, everything, highest, take, top_of

Rule = Callable[[np.ndarray, np.ndarray, int], object]
"""A user's own strategy: from unit rows of the seed set (S, D) and the pool (N, D), and a budget, to pool rows."""

ECLE_CANDIDATES = 3
"""`fill` computes ECLE for this many times the budget."""
K_CENTER_CANDIDATES = 100_000


@dataclass(frozen=True)
class Request:
    pool: Pool
    seed: np.ndarray  # (S, D)
    owned: np.ndarray  # (O, D) picked before
    fitted: Fitted
    budget: int
    rng_seed: int
    contrast: Callable[[], tuple[np.ndarray, Projection]]
    """For `colt`: each seed image's density, and the map into the space where it was measured."""
    stop_early: bool = True
    hardness: float | None = None
    each: Map = map
    """Runs the parts of a large budget."""
    search: Search = nearest


def by_fill(request: Request) -> Choice:
    """Picks a few times the budget without ECLE, then picks again among those with it."""
    pool, fitted, budget = request.pool, request.fitted, request.budget
    hardness = HARDNESS if request.hardness is None else request.hardness
    pick = partial(
        fill,
        fitted,
        owned=request.owned,
        stop_early=request.stop_early,
        hardness=hardness,
        each=request.each,
        search=request.search,
    )
    images = pool.scan(shortlist(fitted, candidate_count(budget)))
    placed, ecle = pool.placed(images), None
    if hardness and pool.ecle(take(images, slice(0))) is not None:
        rows = np.sort(pick(placed, images["id"], ECLE_CANDIDATES * budget).rows)
        images, placed = take(images, rows), placed.of(rows)
        if (ecle := pool.ecle(images)) is not None:
            images["ecle"] = ecle
    picks = pick(placed, images["id"], budget, ecle=ecle)
    return Choice(take(images, picks.rows) | {"gain": picks.gain, "diversity": picks.diversity}, picks.stop_reason)


def by_mak(request: Request) -> Choice:
    return mak(request.pool, request.seed, request.owned, request.budget, np.random.default_rng(request.rng_seed))


def by_colt(request: Request) -> Choice:
    rng = np.random.default_rng(request.rng_seed)
    return colt(request.pool, request.seed, *request.contrast(), request.budget, rng)


def _gap(chosen: np.ndarray, sign: int, embeddings: np.ndarray) -> Columns:
    """`sign` times the cosine distance to the nearest chosen row."""
    return {"gap": sign * (1 - nearest(snap(embeddings), snap(chosen), 1)[0][:, 0])}


def by_k_center(request: Request) -> Choice:
    """Exact over a pool of any size: it holds the farthest images, and scans again once an outsider could win."""
    pool, chosen, left = request.pool, np.concatenate([request.seed, request.owned]), request.budget
    blocks: list[Columns] = []
    while True:
        taken = np.concatenate([np.empty(0, np.uint64), *(block["id"] for block in blocks)])
        size = max(K_CENTER_CANDIDATES, left) + len(taken)
        images = pool.scan(partial(top_of, "gap", size), partial(_gap, chosen, 1))
        whole_pool = len(images["id"]) < size
        floor = -np.inf if whole_pool else images["gap"].min()
        images = take(images, ~np.isin(images["id"], taken))
        embeddings = pool.embeddings(images)
        rows, distances = k_center(snap(embeddings), snap(chosen), left)
        sure = max(1, int((distances >= floor).sum()))
        blocks.append(take(images, rows[:sure]) | {"diversity": distances[:sure]})
        chosen, left = np.concatenate([chosen, embeddings[rows[:sure]]]), left - sure
        if whole_pool or not left:
            return Choice(concatenate(blocks))


def by_nearest(request: Request) -> Choice:
    keep = partial(top_of, "gap", request.budget)
    images = request.pool.scan(keep, partial(_gap, request.seed, -1))
    return Choice(take(images, keep(images)))


def _drawn(count: int, rng_seed: int, columns: Columns) -> np.ndarray:
    return highest(uniform_by_id(columns["id"], rng_seed, "random"), columns["id"], count)


def by_random(request: Request) -> Choice:
    keep = partial(_drawn, request.budget, request.rng_seed)
    images = request.pool.scan(keep)
    return Choice(take(images, keep(images)))


def by_rule(rule: Rule, request: Request) -> Choice:
    """Hands a user's function every eligible embedding at once. Earlier picks count as seed images."""
    images = request.pool.scan(everything)
    count = len(images["id"])
    if not count:
        return Choice(images)
    seed, budget = np.concatenate([request.seed, request.owned]), min(request.budget, count)
    answer = rule(seed, request.pool.embeddings(images), budget)
    rows = np.asarray(answer)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError(f"A strategy must return a list of pool rows, not {rows.dtype} of shape {rows.shape}.")
    if len(rows) > budget or len(np.unique(rows)) < len(rows) or ((rows < 0) | (rows >= count)).any():
        raise InputError(f"A strategy must return at most {budget} different pool rows from 0 to {count - 1}.")
    return Choice(take(images, rows.astype(int)), "the strategy returned no more" if len(rows) < budget else None)


STRATEGIES: dict[str, Callable[[Request], Choice]] = {
    "fill": by_fill,
    "mak": by_mak,
    "colt": by_colt,
    "k-center": by_k_center,
    "nearest": by_nearest,
    "random": by_random,
}
