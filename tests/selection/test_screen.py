"""The screen's margins and its line, on generated clusters."""

import numpy as np
import pytest

from curate.scoring.neighbours.search import nearest, unit
from curate.scoring.screen import Rows, Sample, Screen, centred, even_count, learn_screen

POOL = 12_000
CONCEPTS = 200
SEED_SIZES = [60, 30, 10, 4, 3]


def world(rng_seed, small_noise):
    """The seed set, the pool and its concepts. The first few are on target, and the last of those has 12 images."""
    rng = np.random.default_rng(rng_seed)
    centres = unit(rng.normal(size=(2, CONCEPTS, 48)).reshape(-1, 48)).reshape(2, CONCEPTS, 48)

    def rows(concepts):
        noise = rng.normal(size=(2, len(concepts), 48)) / 48**0.5
        return Rows(unit(centres[0, concepts] + small_noise * noise[0]), unit(centres[1, concepts] + 0.6 * noise[1]))

    concepts = rng.choice(np.delete(np.arange(CONCEPTS), 4), POOL)
    concepts[:12] = 4
    return rows(np.repeat(np.arange(len(SEED_SIZES)), SEED_SIZES)), rows(concepts), concepts


def learnt(seed, pool, least=0):
    even = np.arange(POOL - even_count(POOL), POOL)
    near = nearest(seed.small, pool.small, 3)[1]
    rows = np.union1d(even, near)
    sample = Sample(Rows(*(x[rows] for x in pool)), rows.astype(np.uint64), np.isin(rows, even), np.isin(rows, near))
    return learn_screen(seed, sample, POOL, [48], least)


def test_a_concept_that_the_even_sample_lacks_passes_too():
    shares = []
    for rng_seed in range(4):
        seed, pool, concepts = world(rng_seed, small_noise=1)
        screen = learnt(seed, pool)
        passes = screen.margins(pool.small) >= screen.line
        assert passes[concepts < 5].mean() >= 0.95
        assert passes[concepts == 4].sum() >= 11
        assert passes.mean() == pytest.approx(screen.passing, abs=0.04)
        shares.append(passes.mean())
    assert np.median(shares) < 0.2


def test_a_small_encoder_that_sees_nothing_stands_down():
    seed, pool, _ = world(0, small_noise=30)
    assert learnt(seed, pool).embedded_share(0.1) == 1


def test_margins_are_those_of_a_plain_sort_and_enough_pass_for_the_budget():
    seed, pool, _ = world(0, small_noise=1)
    screen = Screen.from_arrays(learnt(seed, pool, least=5000).arrays())
    z = centred(pool.small[:200], screen.centre)
    like, unlike = (np.sort(z @ base.T)[:, -k:].mean(axis=1) for base, k in ((screen.wanted, 3), (screen.unwanted, 10)))
    margins = screen.margins(pool.small)
    assert margins[:200] == pytest.approx(like - unlike, abs=1e-6)
    assert (margins >= screen.line).sum() > 4500
