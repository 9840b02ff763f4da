"""The search by words, with a stand-in for the large model that knows each image's kind."""

from dataclasses import dataclass

import numpy as np
import pytest

from curate.scoring.neighbours.search import unit
from curate.selection.pool import survivors, take
from curate.selection.word_search import WordSearch, survey_size, typical_images

KINDS = 100
FAMILY = 5
"""So many kinds in a row look alike."""


@dataclass
class Blocks:
    """A pool of 100 kinds, whose first has 12 images and the others 50, scanned in blocks of `size`."""

    seed: int
    size: int = 5000

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.kind = np.repeat(np.arange(KINDS), [12] + [50] * (KINDS - 1))
        centres = rng.normal(size=(KINDS // FAMILY, 48)).repeat(FAMILY, axis=0) + 0.7 * rng.normal(size=(KINDS, 48))
        self.x = unit(centres[self.kind] + 0.7 * rng.normal(size=(len(self.kind), 48)))
        self.noise = rng.uniform(-1, 1, len(self.kind))
        self.columns = {"id": rng.permutation(len(self.kind)).astype(np.uint64), "row": np.arange(len(self.kind))}

    def scan(self, keep, measure=None):
        blocks = [slice(start, start + self.size) for start in range(0, len(self.x), self.size)]
        return survivors((take(self.columns, b) | (measure(self.x[b]) if measure else {}) for b in blocks), keep)

    def embeddings(self, images):
        return self.x[images["row"]]

    def judge(self, kind, fitting=1):
        def odds(images):
            kinds = self.kind[images["row"]]
            level = np.select([kinds == kind, kinds // FAMILY == kind // FAMILY], [fitting, -6], -15)
            return level + self.noise[images["row"]]

        return odds

    def search(self, kind, fitting=1):
        return WordSearch("", self.judge(kind, fitting), self, typical_images(self, survey_size(len(self.x))))


def anything(images):
    return np.ones(len(images["id"]), bool)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_kind_is_found_whole_by_seeing_a_tenth_of_the_pool(seed):
    pool = Blocks(seed)
    search = pool.search(0)
    found = search.gather(pool, 100, anything)
    assert pool.kind[found["row"]].tolist() == [0] * 12
    assert len(set(search.ids)) == len(search.ids) < len(pool.x) / 10


def test_kin_are_not_taken_for_a_kind_that_the_pool_lacks():
    pool = Blocks(0)
    search = pool.search(7, fitting=-4.5)
    assert not search.is_found and not len(search.gather(pool, 20, anything)["id"])


def test_the_search_does_not_depend_on_how_the_pool_is_cut():
    seen = []
    for pool in (Blocks(0), Blocks(0, size=333)):
        search = pool.search(7)
        search.gather(pool, 40, anything)
        seen.append(search.ids.tolist())
    assert seen[0] == seen[1]


def test_many_fair_matches_count_as_found_and_all_of_them_may_fit():
    pool = Blocks(0)
    search = pool.search(7, fitting=-3.2)
    assert search.is_found and search.odds.max() < -2
    suspects = pool.kind[search.may_fit(pool.columns)]
    assert (suspects == 7).sum() == 50 and set(suspects // FAMILY) == {7 // FAMILY}


def test_matches_too_weak_to_be_picked_are_still_held_back():
    pool = Blocks(0)
    search = pool.search(7, fitting=-4.2)
    assert not search.is_found and search.may_fit(pool.columns)[pool.kind == 7].all()
    assert not pool.search(-FAMILY).may_fit(pool.columns).any()
