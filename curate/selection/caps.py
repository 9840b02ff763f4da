"""Caps and kept picks for any strategy: take the picks that are allowed, and ask again for the rest."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..scoring.fitted import Placed
from .pool import Choice, Columns, Keep, Measure, Pool, concatenate, take
from .strategy import Request


def _keep_open(keep: Keep, closed: Columns, columns: Columns) -> np.ndarray:
    """Apply `keep` to the rows that have none of the `closed` values."""
    is_closed = np.any([np.isin(columns[name], values) for name, values in closed.items()], axis=0)
    rows = np.flatnonzero(~is_closed)
    return rows[keep(take(columns, rows))] if len(rows) else rows


@dataclass(frozen=True)
class Without:
    """A pool without the images that have one of the `closed` values in a column."""

    pool: Pool
    closed: Columns

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        return self.pool.scan(partial(_keep_open, keep, self.closed), measure)

    def embeddings(self, images: Columns) -> np.ndarray:
        return self.pool.embeddings(images)

    def features(self, images: Columns) -> np.ndarray:
        return self.pool.features(images)

    def placed(self, images: Columns) -> Placed:
        return self.pool.placed(images)

    def ecle(self, images: Columns) -> np.ndarray | None:
        return self.pool.ecle(images)


def top_up(
    strategy: Callable[[Request], Choice], request: Request, caps: Mapping[str, int], kept: Columns | None = None
) -> Choice:
    """Picks that begin with `kept` and hold at most `caps[column]` images for one value of a uint64 column.

    The value 0 stands for a missing one, and has no cap.
    """
    used: dict[str, Counter[int]] = {name: Counter() for name in caps}

    def within_caps(picks: Columns) -> Columns:
        """The picks that the caps allow, in order. They are counted in `used`."""
        allowed = np.ones(len(picks["id"]), bool)
        for row, groups in enumerate(zip(*(picks[name].tolist() for name in caps), strict=True)):
            pairs = [(name, group) for name, group in zip(caps, groups, strict=True) if group]
            allowed[row] = all(used[name][group] < caps[name] for name, group in pairs)
            for name, group in pairs:
                used[name][group] += int(allowed[row])
        return take(picks, allowed)

    picks = None if kept is None else within_caps(kept)
    while picks is None or len(picks["id"]) < request.budget:
        rest = request
        if picks is not None:
            # Ask again for the rest of the budget, without the picks so far and the values whose caps are reached.
            full = {name: [group for group, count in used[name].items() if count >= caps[name]] for name in caps}
            closed = {"id": picks["id"]} | {name: np.array(groups, np.uint64) for name, groups in full.items()}
            rest = replace(
                request,
                pool=Without(request.pool, closed),
                owned=np.concatenate([request.owned, request.pool.features(picks)]),
                budget=request.budget - len(picks["id"]),
            )
        choice = strategy(rest)
        fresh = within_caps(choice.picks)
        picks = fresh if picks is None else concatenate([picks, fresh])
        if len(fresh["id"]) == len(choice.picks["id"]):  # no cap refused a pick, so asking again gives no more
            return Choice(picks, choice.stop_reason)
    return Choice(picks)
