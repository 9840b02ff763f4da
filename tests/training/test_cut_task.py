from argparse import Namespace
from collections import Counter

import pytest

from benchmarks.cut_task import cut
from curate.errors import InputError

SIZES = {"classes": 3, "head": 16, "tail": 1, "probe": 2, "test": 3, "pool": None, "random_seed": 0}


def test_a_task_has_a_long_tail_an_open_pool_and_no_image_twice():
    labels = [name for name in "abcde" for _ in range(25)] + ["small", None]
    sets = cut(labels, Namespace(**SIZES))
    seed, pool, probe, test = (Counter(labels[row] for row in rows) for rows in sets.values())
    assert sorted(row for rows in sets.values() for row in rows) == list(range(len(labels)))
    assert sorted(seed.values()) == [1, 4, 16] and set(pool) == set(labels)
    assert probe == dict.fromkeys(seed, 2) and test == dict.fromkeys(seed, 3)
    with pytest.raises(InputError, match="Only 5 classes"):
        cut(labels, Namespace(**SIZES | {"classes": 6}))
