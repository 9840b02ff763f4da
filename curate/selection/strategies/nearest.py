"""The pool images closest to any seed image."""

from functools import partial

from ..kcenter import distance_to_nearest
from ..pool import Choice, take, top_of
from ..strategy import Request, Strategy


def by_nearest(request: Request) -> Choice:
    keep = partial(top_of, "gap", request.budget)
    images = request.pool.scan(keep, partial(distance_to_nearest, request.seed, -1))
    return Choice(take(images, keep(images)))


STRATEGY = Strategy(
    by_nearest,
    "Among the closest to a seed image.",
    "Others lay closer to a seed image.",
    uses_fit=False,
    scans_distances="to the seed set",
)
