"""Picking images that hold several objects."""

import numpy as np
import pytest
import scipy.sparse as sp

from curate.scoring.fitted import Cover
from curate.scoring.neighbours.search import quantise, unit
from curate.selection import greedy as loop
from curate.selection.objects import bounds_of


@pytest.mark.parametrize("round_size", [3, 512])
def test_the_loop_matches_one_that_recomputes_every_image(round_size, monkeypatch):
    monkeypatch.setattr(loop, "ROUND_SIZE", round_size)
    rng = np.random.default_rng(0)
    bounds = bounds_of(rng.integers(1, 5, 16))
    images = np.split(np.arange(bounds[-1]), bounds[1:-1])
    z = quantise(unit(rng.normal(size=(bounds[-1], 6))))
    worth, landmark, shares = rng.random(len(z)), rng.integers(5, size=len(z)), rng.dirichlet([0.3] * 3, 5)
    expected = []

    def gain(image):
        taken = [row for each in expected for row in images[each]]
        price = 1 / (1 + shares[landmark[taken]].sum(axis=0))
        rows = images[image]
        distance = 1 - (z[rows] @ z[taken].T).max(axis=1, initial=0)
        return np.linalg.norm(worth[rows] * distance * (shares[landmark[rows]] @ price))

    while len(expected) < len(images):
        expected.append(max(set(range(len(images))) - set(expected), key=gain))
    cover = Cover(sp.csr_array(shares), np.ones(3), np.ones(3), 1)
    candidates = loop.Candidates(z, worth, np.zeros(len(z)), landmark, (cover,), 1, bounds)
    assert [row for _, row, _ in loop.greedy(candidates)] == expected
