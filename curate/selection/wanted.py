"""Steering any strategy's picks towards the classes that the user wants more of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .caps import Without, top_up
from .pool import Choice, Columns, Keep, Measure, take
from .strategy import Request

CONFIDENCES = (0.5, 0.25, 0.1)
"""A wanted image is more likely of its class than not. Only if the pool has none such is the next figure tried."""


def _keep_wanted(keep: Keep, least: float, columns: Columns) -> np.ndarray:
    rows = np.flatnonzero(columns["confidence"] >= least)
    return rows[keep(take(columns, rows))] if len(rows) else rows


@dataclass(frozen=True)
class _Likely(Without):
    """Also without the images whose suggested class is a long shot."""

    least_confidence: float

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        return super().scan(partial(_keep_wanted, keep, self.least_confidence), measure)


def with_more_of(
    classes: Sequence[int],
    strategy: Callable[[Request], Choice],
    request: Request,
    caps: Mapping[str, int],
    kept: Columns | None = None,
) -> Choice:
    """`top_up`, with half of the open budget set aside for images that are likely of these classes.

    The other half is spent first, so those classes also get their usual share. What they cannot use goes back to all.
    """
    if not classes:
        return top_up(strategy, request, caps, kept)
    have = 0 if kept is None else len(kept["id"])
    if usual := (request.budget - have) // 2:
        kept = top_up(strategy, replace(request, budget=have + usual), caps, kept).picks
    others = np.setdiff1d(np.arange(-1, request.fitted.classes[0]), classes)
    have = 0 if kept is None else len(kept["id"])
    for least in CONFIDENCES:
        # Confidence includes the chance of being on target, so the strategy need not stop at its own line for that.
        likely = _Likely(request.pool, {"suggested_class": others}, least)
        kept = top_up(strategy, replace(request, pool=likely, stop_early=False), caps, kept).picks
        if len(kept["id"]) > have:
            break
    return top_up(strategy, request, caps, kept)
