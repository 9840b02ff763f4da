"""A user's own function as a strategy."""

import numpy as np

from ..errors import InputError
from .pool import Choice, everything, take
from .strategy import Request, Rule


def by_rule(rule: Rule, request: Request) -> Choice:
    """Hands a user's function every eligible embedding at once. Earlier picks count as seed images."""
    images = request.pool.scan(everything)
    count = len(images["id"])
    if not count:
        return Choice(images)
    seed = np.concatenate([request.seed, request.owned_embeddings])
    budget = min(request.budget, count)
    answer = rule(seed, request.pool.embeddings(images), budget)
    rows = np.asarray(answer)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError(f"A strategy must return a list of pool rows, not {rows.dtype} of shape {rows.shape}.")
    if len(rows) > budget or len(np.unique(rows)) < len(rows) or ((rows < 0) | (rows >= count)).any():
        raise InputError(f"A strategy must return at most {budget} different pool rows from 0 to {count - 1}.")
    return Choice(take(images, rows.astype(int)), "the strategy returned no more" if len(rows) < budget else None)


WHY_PICKED = "Chosen by your own strategy."
WHY_PASSED_OVER = "Your own strategy did not choose it."
