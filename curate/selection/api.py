"""Selection on plain arrays."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, unknown_name
from ..progress import log
from ..scoring.fit import Fitted, Placed, fit, place, score
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import quantise, unit
from ..scoring.sample import merge, survey
from .pool import Columns, Keep, Measure, concatenate, survivors, take
from .strategies import STRATEGIES
from .strategies.colt import plain_contrast
from .strategy import Request, needs_ecle

BLOCK_ROWS = 32_768


@dataclass(frozen=True)
class Selection:
    indices: np.ndarray
    """Pool rows in rank order."""
    scores: dict[str, np.ndarray]
    """Each pick's `proximity`, `rarity`, `nearest_seed` row and more, in the same order."""
    stop_reason: str | None
    """Why there are fewer picks than the budget."""


@dataclass(frozen=True)
class ArrayPool:
    """A pool in one array, which may be a memory map. An image's id is its row."""

    rows: np.ndarray
    scores: Columns
    ecle_by_row: np.ndarray | None
    fitted: Fitted

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        blocks = (take(self.scores, rows) for rows in _blocks(len(self.rows)))
        return survivors((block | (measure(self.embeddings(block)) if measure else {}) for block in blocks), keep)

    def embeddings(self, images: Columns) -> np.ndarray:
        return unit(self.rows[images["id"]])

    def placed(self, images: Columns) -> Placed:
        return place(self.fitted, self.embeddings(images))

    def ecle(self, images: Columns) -> np.ndarray | None:
        return None if self.ecle_by_row is None else self.ecle_by_row[images["id"]]


def select(
    seed: ArrayLike,
    pool: ArrayLike,
    budget: int,
    strategy: str = "fill",
    *,
    ecle: ArrayLike | None = None,
    random_seed: int = 0,
    stop_early: bool = True,
) -> Selection:
    """Pick up to `budget` rows of `pool` (N, D) that add most to `seed` (S, D). Rows need not be normalised.

    `ecle` (N,) is each pool image's contrastive loss, if you have it: `mak` needs it, and `fill` uses it.
    """
    if strategy not in STRATEGIES:
        raise unknown_name("strategy", strategy, STRATEGIES)
    if not isinstance(budget, Integral) or budget < 1:
        raise InputError(f"The budget must be a whole number of at least 1, not {budget!r}.")
    seed_rows = unit(_checked("seed set", seed))
    pool_rows = _checked("pool", pool)
    if seed_rows.shape[1] != pool_rows.shape[1]:
        raise InputError(
            f"The seed embeddings are {seed_rows.shape[1]} wide and the pool's {pool_rows.shape[1]}. "
            "Embed both with the same model."
        )
    ecle_by_row = None if ecle is None else np.asarray(ecle, np.float32)
    if ecle_by_row is not None and (ecle_by_row.shape != (len(pool_rows),) or not np.isfinite(ecle_by_row).all()):
        raise InputError(f"ecle must hold one finite value for each of the pool's {len(pool_rows)} rows.")
    if ecle_by_row is None and STRATEGIES[strategy].ecle == "pool":
        raise needs_ecle(strategy)
    if ecle_by_row is None and STRATEGIES[strategy].ecle == "bank":
        log.info("ECLE needs images; going on without it.")

    fitted, scores = _fit_and_score(seed_rows, pool_rows, random_seed)
    contrast = partial(plain_contrast, seed_rows, random_seed)
    whole = ArrayPool(pool_rows, scores, ecle_by_row, fitted)
    request = Request(whole, seed_rows, seed_rows[:0], fitted, int(budget), random_seed, contrast, stop_early)
    choice = STRATEGIES[strategy].pick(request)
    indices = choice.picks.pop("id").astype(np.int64)
    reason = None if len(indices) == budget else choice.stop_reason or "the pool has no more rows"
    return Selection(indices, choice.picks, reason)


def _fit_and_score(seed: np.ndarray, pool: np.ndarray, rng_seed: int) -> tuple[Fitted, Columns]:
    """Fit on the unit rows `seed` and a bounded sample of `pool`, then score the whole pool, a block at a time."""
    ids = np.arange(len(pool), dtype=np.uint64)
    blocks = _blocks(len(pool))
    quantised = quantise(seed)
    ivf = build_ivf(quantised, len(ids))
    sample_ids = merge(survey(quantised, ivf, unit(pool[rows]), ids[rows], rng_seed) for rows in blocks).ids
    fitted = fit(seed, unit(pool[sample_ids]), sample_ids, pool_size=len(ids), rng_seed=rng_seed)
    scores = concatenate([{"id": ids[rows]} | score(fitted, unit(pool[rows])) for rows in blocks])
    return fitted, scores


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, count, BLOCK_ROWS)]


def _checked(name: str, values: ArrayLike) -> np.ndarray:
    x = np.asarray(values)
    if x.ndim != 2 or not x.size or x.dtype.kind not in "fiu":
        raise InputError(f"The {name} must be numbers of shape (images, width), not {x.dtype} of shape {x.shape}.")
    for rows in _blocks(len(x)):
        usable = np.isfinite(x[rows]).all(axis=1) & x[rows].any(axis=1)
        bad = np.flatnonzero(~usable)
        if len(bad):
            raise InputError(f"Row {rows.start + bad[0]} of the {name} is all zeros or not finite. Leave it out.")
    return x
