"""Spending a budget on the images that words have found, and keeping any strategy from those that words rule out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..scoring.neighbours.search import nearest, quantise
from .caps import Without
from .kcenter import k_center
from .pool import Choice, Columns, Pool, concatenate, highest, take
from .strategy import Request
from .word_search import DRY_SPELL, MISSES_PER_FIND, WordSearch

CHOICE = 1.5
"""The picks are the most varied of this many times as many images that fit."""

Test = Callable[[Columns], np.ndarray]
"""A truth value (N,) for each of the rows of a scan."""


@dataclass(frozen=True)
class ByWords:
    """A strategy that divides the budget evenly among searches. What one cannot use goes to the others.

    Its picks have the columns "words", and "match" with the model's chance that they fit.
    """

    searches: Sequence[WordSearch]
    have: Mapping[str, int]
    """The picks that each text has already."""
    is_avoided: Test
    unwanted: np.ndarray  # (U, D)
    """The embeddings of images that were turned down, or are to be avoided."""

    def __call__(self, request: Request) -> Choice:
        found = self._gather(request)
        present = quantise(np.concatenate([request.seed, request.owned_embeddings]))
        ranked = [self._ranked(search, images, request, present) for search, images in found.items()]
        picks = concatenate(ranked)
        picks = take(picks, np.argsort(picks.pop("turn"), kind="stable")[: request.budget])
        # Variety decides which images are picked, and the best matches among them come first.
        order = highest(picks["match"], picks["id"], request.budget)
        return Choice(take(picks, order))

    def _gather(self, request: Request) -> dict[WordSearch, Columns]:
        """For each search, enough images for its share."""
        found: dict[WordSearch, Columns] = {}
        left = list(self.searches)
        room = request.budget
        while left:
            level = math.ceil((room + sum(self.have.get(search.text, 0) for search in left)) / len(left))
            shares = {search: max(0, level - self.have.get(search.text, 0)) for search in left}
            for search, share in shares.items():
                allowed = partial(self._allowed, search, request)
                found[search] = search.gather(request.pool, math.ceil(CHOICE * share), allowed)
            short = [search for search, share in shares.items() if len(found[search]["id"]) < share]
            room -= sum(len(found[search]["id"]) for search in short)
            left = [search for search in left if search not in short] if short else []
        return found

    def _allowed(self, search: WordSearch, request: Request, images: Columns) -> np.ndarray:
        """An image that fits several texts goes to the one that it fits best."""
        odds = [np.where(each.is_found & each.fits(images), each.judge(images), -np.inf) for each in self.searches]
        allowed = (np.argmax(odds, axis=0) == self.searches.index(search)) & ~self.is_avoided(images)
        return allowed & ~self._is_like_unwanted(search, request.pool, images, request.owned_embeddings)

    def _is_like_unwanted(self, search: WordSearch, pool: Pool, images: Columns, owned: np.ndarray) -> np.ndarray:
        """Whether each image is nearer to an unwanted one than to any other example of the words, or earlier pick."""
        if not len(self.unwanted):
            return np.zeros(len(images["id"]), bool)
        rows = quantise(pool.embeddings(images))
        unwanted = quantise(self.unwanted)
        examples = search.rows[search.examples]
        to_examples = np.where(images["id"][:, None] == search.ids[search.examples], -1, rows @ examples.T)
        to_owned = nearest(rows, quantise(owned), 1)[0]
        # An example that was itself turned down ties with its own row among the unwanted, and so protects nothing.
        return nearest(rows, unwanted, 1)[0][:, 0] >= np.hstack([to_examples, to_owned]).max(axis=1)

    def _ranked(self, search: WordSearch, images: Columns, request: Request, present: np.ndarray) -> Columns:
        odds = search.judge(images)
        order = highest(odds, images["id"], len(odds))
        rows, distances = k_center(quantise(request.pool.embeddings(take(images, order))), present, request.budget)
        return take(images, order[rows]) | {
            "words": np.full(len(rows), search.text, object),
            "match": (1 / (1 + np.exp(-odds[order[rows]]))).astype(np.float32),
            "diversity": distances,
            "turn": self.have.get(search.text, 0) + np.arange(len(rows)),
        }


def without_avoided(is_avoided: Test, strategy: Callable[[Request], Choice], request: Request) -> Choice:
    """A strategy's picks, each of which is tested. It is asked again in the place of those that fail."""
    rest = request
    tested: list[Columns] = []
    kept: list[Columns] = []
    missing = request.budget
    refused = 0
    while True:
        choice = strategy(rest)
        waiting = choice.picks
        kept.append(take(waiting, slice(0)))
        while missing and len(waiting["id"]):
            tested.append(take(waiting, slice(missing)))
            waiting = take(waiting, slice(missing, None))
            fails = is_avoided(tested[-1])
            kept.append(take(tested[-1], ~fails))
            missing -= int((~fails).sum())
            refused += int(fails.sum())
        if not missing or len(choice.picks["id"]) < rest.budget:
            return Choice(concatenate(kept), choice.stop_reason)
        if refused > DRY_SPELL + MISSES_PER_FIND * request.budget:
            return Choice(concatenate(kept), "nearly all that the strategy chooses fits --avoid-text")
        # Refused picks count as owned too, so that the strategy turns to other kinds.
        done = concatenate(tested)
        rest = replace(
            request,
            pool=Without(request.pool, {"id": done["id"]}),
            owned=np.concatenate([request.owned, request.pool.features(done)]),
            budget=missing + refused,
        )
