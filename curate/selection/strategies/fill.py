"""The default: shortlist the pool, then pick greedily by worth and diversity."""

from functools import partial

import numpy as np

from ..fill import ECLE_WEIGHT, candidate_count, fill, shortlist
from ..objects import objects_of
from ..pool import Choice, take
from ..strategy import Request, Strategy

ECLE_CANDIDATES = 2
"""`fill` computes ECLE for this many times the budget."""


def by_fill(request: Request) -> Choice:
    """Picks a few times the budget without ECLE, then picks again among those with it."""
    pool = request.pool
    fitted = request.fitted
    budget = request.budget
    ecle_weight = ECLE_WEIGHT if request.ecle_weight is None else request.ecle_weight
    pick = partial(
        fill,
        fitted,
        owned=request.owned,
        stop_early=request.stop_early,
        ecle_weight=ecle_weight,
        each=request.each,
        search=request.search,
    )
    images = pool.scan(shortlist(fitted, candidate_count(budget)))
    placed = pool.placed(images)
    ecle = None
    first = None
    # Asking for the ECLE of no images tells whether the pool can compute it.
    if ecle_weight and pool.ecle(take(images, slice(0))) is not None:
        first = pick(placed, images["id"], ECLE_CANDIDATES * budget, objects=images.get("objects"))
        rows = np.sort(first.rows)
        placed = placed.of(objects_of(images, rows))
        images = take(images, rows)
        ecle = pool.ecle(images)
        if ecle is not None:
            images["ecle"] = ecle
    picks = pick(placed, images["id"], budget, objects=images.get("objects"), ecle=ecle)
    # A second pick sees only what the first left it, so the first knows why there was no more.
    reason = first.stop_reason if first and picks.stop_reason else picks.stop_reason
    return Choice(take(images, picks.rows) | {"gain": picks.gain, "diversity": picks.diversity}, reason)


STRATEGY = Strategy(by_fill, ecle="bank", views=4, stops_early=True)
