"""Finding the pool images that fit some words, while a large model sees as few images as will do.

The model first sees a survey of typical images. From its scores and the run's own embeddings, kernel regression
predicts which other images would score best. The model sees those, the prediction is renewed, and so on.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..hashing import id_strings, uniform_by_id
from ..scoring.neighbours.kmeans import kmeans
from ..scoring.neighbours.search import nearest, quantise
from ..scoring.sample import UNIFORM
from .pool import Columns, Scannable, among, highest, take

SURVEY_PER_ROOT = 4
SURVEY = (128, 4096)
"""A pool of N images has a survey of that many times √N, within these bounds."""
SAMPLE_PER_SURVEYED = 8
STEP = 8
"""The fewest images that the model sees between two predictions."""
PATIENCE = 2
"""The search for examples ends after this many steps in a row that found nothing clearly better."""
CLEARLY_BETTER = 0.5
PRESENT = {1: -2.0, 8: -3.0}
"""The pool has what the words describe if so many images reach these log odds: one a chance of 12%, or eight of 5%."""
LEAST_ODDS = -4.0
BELOW_BEST = 4.0
"""An image then fits the words if it has `LEAST_ODDS`, and lies at most this far below the best examples."""
BEST_EXAMPLES = 5
"""Their median stands for the best, so that one perfect image does not rule out the rest."""
LEAST_SUSPECT = -7.0
SUSPECT_BELOW_BEST = 6.0
"""The same two for holding an image back, where it costs less to err on that side."""
EXAMPLES = 16
DRY_SPELL = 24
"""The pool has no more that fit once so many of the likeliest have failed in a row."""
MISSES_PER_FIND = 10
"""Nor is it worth going on where more than this many fail for each that fits."""
SHORTLIST = 2048
"""A scan of the pool keeps this many of the likeliest images, and as many more as the search may need."""
REFERENCES = 256
"""The prediction rests on this many of the best images that were seen, and as many of the latest."""
NOISE = 0.1

Judge = Callable[[Columns], np.ndarray]
"""The large model: the log odds (N,) that the words describe each of the rows of a scan."""


def survey_size(pool: int, asked: int | None = None) -> int:
    return min(pool, asked or int(np.clip(SURVEY_PER_ROOT * math.isqrt(pool), *SURVEY)))


def typical_images(pool: Scannable, count: int) -> Columns:
    """The most typical image of each of `count` clusters. They serve for any words, and hold small kinds too."""
    sample = pool.scan(partial(_drawn, max(UNIFORM, SAMPLE_PER_SURVEYED * count)))
    if count >= len(sample["id"]):
        return sample
    rows = quantise(pool.embeddings(sample))
    centres = quantise(kmeans(rows, count, np.random.default_rng(0)))
    return take(sample, np.unique(nearest(centres, rows, 1)[1]))


class WordSearch:
    """One text's search. It starts by looking for examples in `pool`, which settles what counts as fitting."""

    def __init__(self, text: str, judge: Judge, pool: Scannable, survey: Columns) -> None:
        self.text = text
        self.judge = judge
        self.ids = survey["id"]
        self.rows = quantise(pool.embeddings(survey))
        self.odds = judge(survey)
        """For each image that was seen, in that order: its id, its embedding and its log odds."""
        some = self.rows[:REFERENCES]
        self._width = max(float(np.median(1 - some @ some.T)), 1e-3) / 3
        self._usual = float(np.median(self.odds))
        self._find_examples(pool)
        self.is_found = self._is_present()
        level = float(np.median(np.sort(self.odds)[-BEST_EXAMPLES:]))
        self.line = max(LEAST_ODDS, level - BELOW_BEST) if self.is_found else PRESENT[1]
        """The log odds from which an image fits."""
        # Vague words fit everything a little, so a suspect must also be nearer to the best than to the usual image.
        suspect = max(LEAST_SUSPECT, level - SUSPECT_BELOW_BEST, (self._usual + level) / 2)
        self._suspect = min(self.line, suspect) if self.is_found or level >= LEAST_ODDS else LEAST_ODDS
        best = highest(self.odds, self.ids, EXAMPLES)
        self.examples = best[self.odds[best] >= self.line] if self.is_found else best
        """The places, among the images that were seen, of the best that fit; or of the closest, if none does."""

    @property
    def closest(self) -> str:
        """The id of the best image."""
        return id_strings(self.ids[self.examples])[0]

    def fits(self, images: Columns) -> np.ndarray:
        return self.judge(images) >= self.line

    def may_fit(self, images: Columns) -> np.ndarray:
        return self.judge(images) >= self._suspect

    def gather(self, pool: Scannable, count: int, allowed: Callable[[Columns], np.ndarray]) -> Columns:
        """Rows of a scan that fit and are `allowed`: at least `count`, unless the pool seems to have no more."""
        found = self._fitting(pool, allowed)
        have = len(found["id"])
        if have >= count or not self.is_found:
            return found
        shortlist = self.shortlist(pool, SHORTLIST + 4 * count)
        misses = 0
        dry = 0
        while have < count and dry < DRY_SPELL and misses <= DRY_SPELL + MISSES_PER_FIND * have:
            # Steps grow with the finds, and shrink again when they come up empty.
            images = self._step(*shortlist, STEP if dry else max(STEP, min(count - have, have // 2)))
            seen = len(images["id"])
            if not seen:
                break
            new = int(allowed(take(images, self.fits(images))).sum())
            have += new
            misses += seen - new
            dry = 0 if new else dry + seen
        return self._fitting(pool, allowed)

    def _fitting(self, pool: Scannable, allowed: Callable[[Columns], np.ndarray]) -> Columns:
        images = pool.scan(partial(among, self.ids[self.odds >= self.line]))
        return take(images, allowed(images))

    def _find_examples(self, pool: Scannable) -> None:
        shortlist = self.shortlist(pool, SHORTLIST)
        idle = 0
        while idle < PATIENCE:
            best = self.odds.max()
            seen = len(self.odds)
            self._step(*shortlist, STEP)
            # To say that the pool lacks a thing while fair matches still turn up would be too early.
            may_turn = not self._is_present() and (self.odds[seen:] >= min(PRESENT.values())).any()
            idle = 0 if may_turn or self.odds.max() > best + CLEARLY_BETTER else idle + 1

    def _is_present(self) -> bool:
        return any((self.odds >= least).sum() >= count for count, least in PRESENT.items())

    def shortlist(self, pool: Scannable, count: int) -> tuple[Columns, np.ndarray]:
        """The likeliest images that were not seen yet, and their embeddings."""
        images = pool.scan(partial(_likeliest, self.ids, count), self._predictor())
        del images["predicted"]
        return images, quantise(pool.embeddings(images))

    def _step(self, images: Columns, rows: np.ndarray, count: int) -> Columns:
        """Show the model the likeliest `count` of a shortlist, and return them."""
        chosen = _likeliest(self.ids, count, images | self._predictor()(rows))
        images = take(images, chosen)
        self.ids = np.concatenate([self.ids, images["id"]])
        self.rows = np.concatenate([self.rows, rows[chosen]])
        self.odds = np.concatenate([self.odds, self.judge(images)])
        return images

    def _predictor(self) -> Callable[[np.ndarray], Columns]:
        known = np.union1d(highest(self.odds, self.ids, REFERENCES), np.arange(len(self.ids))[-REFERENCES:])
        rows = self.rows[known]
        kernel = _kernel(rows, rows, self._width).astype(float) + NOISE * np.eye(len(rows))
        # Squaring lets the few images that fit decide, and not the many that are merely less unlike the words.
        weights = np.linalg.solve(kernel, (self.odds[known] - self._usual).clip(0) ** 2)
        # Rounded, since the last digits of a solution depend on the number of threads.
        return partial(_predicted, rows, weights.round(3).astype(np.float32), self._width)


def _drawn(count: int, columns: Columns) -> np.ndarray:
    return highest(uniform_by_id(columns["id"], 0, "words"), columns["id"], count)


def _kernel(a: np.ndarray, b: np.ndarray, width: float) -> np.ndarray:
    return np.exp((a @ b.T - 1) / np.float32(width))


def _predicted(references: np.ndarray, weights: np.ndarray, width: float, embeddings: np.ndarray) -> Columns:
    """Each row's sum is taken alone, and so does not depend on its block as a matrix product would."""
    blocks = np.array_split(embeddings, len(embeddings) // 8192 + 1)
    return {"predicted": np.concatenate([(_kernel(quantise(b), references, width) * weights).sum(1) for b in blocks])}


def _likeliest(seen: np.ndarray, count: int, columns: Columns) -> np.ndarray:
    rows = np.flatnonzero(~np.isin(columns["id"], seen))
    return rows[highest(columns["predicted"][rows], columns["id"][rows], count)]
