"""Averaging a score that depends on an image's batch over random batches."""

from collections.abc import Callable

import numpy as np


def in_random_batches(
    score: Callable[[np.ndarray], np.ndarray], count: int, batch_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Each image's value (count,) in one shuffle. `score` maps a batch's rows (B,) to their values (B,)."""
    size = min(batch_size, count)
    order = rng.permutation(count)
    values = np.empty(count)
    for start in range(0, count, size):
        # The last batch is filled up with images already scored, since such scores depend on the batch's size.
        rows = order.take(range(start, start + size), mode="wrap")
        fresh = min(size, count - start)
        values[rows[:fresh]] = score(rows)[:fresh]
    return values
