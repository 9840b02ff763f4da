"""Selection on plain arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, unknown_name
from ..progress import log
from ..scoring.fit import fit
from ..scoring.fitted import Fitted, Placed, place, score
from ..scoring.landmarks import Answers, landmark_graph
from ..scoring.neighbours.kmeans import build_ivf
from ..scoring.neighbours.search import quantise, unit
from ..scoring.sample import merge, survey
from ..scoring.space import main_block
from .caps import Without
from .labels import Labels
from .pool import Columns, Keep, Measure, survivors, take
from .strategies import STRATEGIES
from .strategies.colt import plain_contrast
from .strategy import Request, needs_ecle

BLOCK_ROWS = 32_768
MOST_WIDTH = 16_384

Judged = tuple[Columns, np.ndarray]
"""The picks' scores, and the seed rows that are strays."""


class Selection:
    """What `select` picked. Where the strategy needed no fit, the first use of `scores` or `strays` makes it."""

    def __init__(
        self,
        indices: np.ndarray,
        stop_reason: str | None,
        classes: list[Hashable],
        judged: Judged | Callable[[], Judged],
    ) -> None:
        self.indices = indices
        """Pool rows in rank order."""
        self.stop_reason = stop_reason
        """Why there are fewer picks than the budget."""
        self.classes = classes
        """The labels that the numbers in `scores["suggested_class"]` stand for."""
        self._judged = judged

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """Each pick's `proximity`, `rarity`, `nearest_seed` row and more, in the same order."""
        return self._by_the_fit()[0]

    @property
    def strays(self) -> np.ndarray:
        """Seed rows that are unlike all the others, and drew no picks."""
        return self._by_the_fit()[1]

    def _by_the_fit(self) -> Judged:
        if callable(self._judged):
            self._judged = self._judged()
        return self._judged

    def __getstate__(self) -> dict[str, object]:
        """A copy holds the scores, and not the pool."""
        self._by_the_fit()
        return vars(self)

    def __repr__(self) -> str:
        return f"Selection(indices={self.indices!r}, stop_reason={self.stop_reason!r})"


@dataclass(frozen=True)
class ArrayPool:
    """A pool in one array, which may be a memory map. An image's id is its row."""

    rows: np.ndarray
    blocks: tuple[int, ...]
    scores: Columns
    ecle_by_row: np.ndarray | None
    fit: Callable[[], Fitted]

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        slices = (take(self.scores, rows) for rows in _slices(len(self.rows)))
        return survivors((some | (measure(self.embeddings(some)) if measure else {}) for some in slices), keep)

    def embeddings(self, images: Columns) -> np.ndarray:
        return unit(self.rows[images["id"], : self.blocks[0]])

    def features(self, images: Columns) -> np.ndarray:
        return _joined(self.rows[images["id"]], self.blocks)

    def placed(self, images: Columns) -> Placed:
        return place(self.fit(), self.features(images))

    def ecle(self, images: Columns) -> np.ndarray | None:
        return None if self.ecle_by_row is None else self.ecle_by_row[images["id"]]


def select(
    seed: ArrayLike,
    pool: ArrayLike,
    budget: int,
    strategy: str = "fill",
    *,
    ecle: ArrayLike | None = None,
    seed_labels: Sequence[Hashable | None] | None = None,
    answers: Mapping[int, Hashable | None] | None = None,
    blocks: Sequence[int] | None = None,
    random_seed: int = 0,
    stop_early: bool = True,
) -> Selection:
    """Pick up to `budget` rows of `pool` (N, D) that add most to `seed` (S, D). Rows need not be normalised.

    `ecle` (N,) is each pool image's contrastive loss, if you have it: `mak` needs it, and `fill` uses it.
    `seed_labels` has a label or None for each seed row. `answers` gives pool rows that you have looked at their label,
    or None for "not mine"; they are not picked again. If the rows join several encoders' embeddings, `blocks` are the
    widths of those, the main encoder's first.
    """
    if strategy not in STRATEGIES:
        raise unknown_name("strategy", strategy, STRATEGIES)
    if not isinstance(budget, Integral) or budget < 1:
        raise InputError(f"The budget must be a whole number of at least 1, not {budget!r}.")
    seed_rows = _checked("seed set", seed)
    pool_rows = _checked("pool", pool)
    if seed_rows.shape[1] != pool_rows.shape[1]:
        raise InputError(
            f"The seed embeddings are {seed_rows.shape[1]} wide and the pool's {pool_rows.shape[1]}. "
            "Embed both with the same model."
        )
    blocks = (seed_rows.shape[1],) if blocks is None else tuple(blocks)
    if not all(isinstance(width, Integral) and width > 0 for width in blocks) or sum(blocks) != seed_rows.shape[1]:
        raise InputError(f"blocks must be whole numbers that add up to the rows' width of {seed_rows.shape[1]}.")
    ecle_by_row = None if ecle is None else np.asarray(ecle, np.float32)
    if ecle_by_row is not None and (ecle_by_row.shape != (len(pool_rows),) or not np.isfinite(ecle_by_row).all()):
        raise InputError(f"ecle must hold one finite value for each of the pool's {len(pool_rows)} rows.")
    if ecle_by_row is None and STRATEGIES[strategy].ecle == "pool":
        raise needs_ecle(strategy)
    if ecle_by_row is None and STRATEGIES[strategy].ecle == "bank":
        log.info("ECLE needs images; going on without it.")

    given = Labels.of(seed_labels, answers or {}, len(seed_rows), len(pool_rows))
    features = _joined(seed_rows, blocks)
    embeddings = main_block(features, blocks[0])
    answered = Answers(_joined(pool_rows[given.answered], blocks), given.answers)
    fitted = cache(partial(_fit, features, pool_rows, blocks, given, answered, random_seed))
    uses_fit = STRATEGIES[strategy].uses_fit
    scores = {"id": np.arange(len(pool_rows), dtype=np.uint64)}
    if uses_fit:
        scores |= _scores(fitted(), pool_rows, blocks)
    whole = ArrayPool(pool_rows, blocks, scores, ecle_by_row, fitted)
    request = Request(
        Without(whole, {"id": given.answered.astype(np.uint64)}) if answers else whole,
        embeddings,
        answered.rows[answered.labels >= 0],
        fitted,
        int(budget),
        random_seed,
        partial(plain_contrast, embeddings, random_seed),
        stop_early,
    )
    choice = STRATEGIES[strategy].pick(request)
    indices = choice.picks.pop("id").astype(np.int64)
    reason = None if len(indices) == budget else choice.stop_reason or "the pool has no more rows"
    if uses_fit:
        return Selection(indices, reason, given.classes, (choice.picks, np.flatnonzero(fitted().seed_stray)))
    picked = pool_rows[indices]

    def judge() -> Judged:
        if not np.array_equal(picked, pool_rows[indices]):
            raise InputError("The pool has changed since the picks were made. Read their scores before you change it.")
        return _scores(fitted(), picked, blocks) | choice.picks, np.flatnonzero(fitted().seed_stray)

    return Selection(indices, reason, given.classes, judge)


def _fit(
    seed: np.ndarray, pool: np.ndarray, blocks: tuple[int, ...], given: Labels, answers: Answers, rng_seed: int
) -> Fitted:
    """Fit on the unit rows `seed` and a bounded sample of `pool`."""
    ids = np.arange(len(pool), dtype=np.uint64)
    slices = _slices(len(pool))
    quantised = quantise(main_block(seed, blocks[0]))
    ivf = build_ivf(quantised, len(ids))
    surveys = (survey(quantised, ivf, unit(pool[rows, : blocks[0]]), ids[rows], rng_seed) for rows in slices)
    sample_ids = np.setdiff1d(merge(surveys).ids, given.answered.astype(np.uint64))
    graph = landmark_graph(
        seed,
        _joined(pool[sample_ids], blocks),
        sample_ids,
        pool_size=len(ids) - len(given.answered),
        rng_seed=rng_seed,
        blocks=blocks,
        seed_labels=given.seed,
        answers=answers,
    )
    return fit(graph)


def _scores(fitted: Fitted, pool: np.ndarray, blocks: tuple[int, ...]) -> Columns:
    parts = [score(fitted, _joined(pool[rows], blocks)) for rows in _slices(max(1, len(pool)))]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _joined(rows: np.ndarray, blocks: tuple[int, ...]) -> np.ndarray:
    """Unit rows in which every block has the same length."""
    if len(blocks) == 1:
        return unit(rows)
    return unit(np.hstack([unit(block) for block in np.split(rows, np.cumsum(blocks)[:-1], axis=1)]))


def _slices(count: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, count, BLOCK_ROWS)]


def _checked(name: str, values: ArrayLike) -> np.ndarray:
    x = np.asarray(values)
    if x.ndim != 2 or not x.size or x.dtype.kind not in "fiu":
        raise InputError(f"The {name} must be numbers of shape (images, width), not {x.dtype} of shape {x.shape}.")
    if x.shape[1] > MOST_WIDTH:
        raise InputError(f"The {name} has rows {x.shape[1]:,} wide, and the limit is {MOST_WIDTH:,}. Give embeddings.")
    for rows in _slices(len(x)):
        usable = np.isfinite(x[rows]).all(axis=1) & x[rows].any(axis=1)
        bad = np.flatnonzero(~usable)
        if len(bad):
            raise InputError(f"Row {rows.start + bad[0]} of the {name} is all zeros or not finite. Leave it out.")
    return x
