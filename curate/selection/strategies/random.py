"""An even random draw."""

from functools import partial

import numpy as np

from ...hashing import uniform_by_id
from ..pool import Choice, Columns, highest, take
from ..strategy import Request, Strategy


def _drawn(count: int, rng_seed: int, columns: Columns) -> np.ndarray:
    return highest(uniform_by_id(columns["id"], rng_seed, "random"), columns["id"], count)


def by_random(request: Request) -> Choice:
    keep = partial(_drawn, request.budget, request.rng_seed)
    images = request.pool.scan(keep)
    return Choice(take(images, keep(images)))


STRATEGY = Strategy(
    by_random,
    "Drawn at random.",
    "The random draw missed it.",
    uses_fit=False,
)
