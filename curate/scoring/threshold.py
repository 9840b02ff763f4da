"""Where to draw the line between on and off target.

No single image can be told apart from a lookalike with much certainty, but how many related images a pool holds can be
estimated. The line is drawn after about that many.
"""

import numpy as np
import scipy.sparse as sp

from .neighbours.graph import spread

DOUBTFUL_CLAIM = 0.25
"""The line is not lowered below this for the benefit of the doubt. Amid a seed concept the claim is about 1."""
FALSE_MEMBERS = 0.05
"""About this many unrelated images for each seed image pass for members of a rare concept."""


def related_count(
    walk: sp.csr_array, density: np.ndarray, to_seeds: np.ndarray, radius: np.ndarray, seeds: int
) -> float:
    """How many of the sample's images come from the seed set's concepts: the largest of three cautious counts.

    Of L landmarks the first `seeds` are the seed set. `density` (L,) is its share of each neighbourhood, `to_seeds`
    (L, J) the distances to the nearest other seed images, and `radius` (L,) the distance to the last neighbour.
    """
    first, last, reach = spread(walk, np.column_stack([to_seeds[:, 0], to_seeds[:, -1], radius]), 2).T
    # Related images score as seed images do: count those past a quantile of the seed images' own scores, and divide by
    # the share of seed images past it. Density does so for any seed set, but misses what the pool holds far more of.
    dense = (density[seeds:] >= np.quantile(density[:seeds], 0.25)).sum() / 0.75
    # Distance does not, but means nothing in a seed set of strangers: hence the cap.
    close = (first[seeds:] <= min(np.quantile(first[:seeds], 0.4), np.median(radius))).sum() / 0.4
    # Both go by the common concepts. In a rare one, a few seed images are neighbours and all others are far.
    distinct = (first < 0.5 * last) | (seeds < to_seeds.shape[1])
    rare = (distinct & (first < 1.2 * reach))[seeds:].sum() - FALSE_MEMBERS * seeds
    return max(dense, close, rare)


def least_claim(claims: np.ndarray, related: float, seeds: int) -> float:
    """The claim that the `related` best of the sample's `claims` (M,) reach, lowered where the pool is rich in them.

    Related and unrelated images overlap, and the most useful ones lie in the overlap, so doubtful images get the
    benefit. Not so when few are related beside the number of `seeds`: those few are then mostly lookalikes already.
    """
    if related <= 0.5:
        return np.inf
    ranked = np.sort(claims)[::-1]
    generous = related * np.clip(4 * related / seeds, 1, 2.5)
    sure, doubtful = (ranked[min(round(count), len(ranked)) - 1] for count in (related, generous))
    return max(0.99 * min(sure, max(doubtful, DOUBTFUL_CLAIM)), 1e-6)
