"""The screen: which pool images are worth the main encoder's time, judged by a small encoder's features alone.

A sample goes through both encoders, and a fit on it says which of its images are on target. Any other image then gets
a *margin*: how much more it is like those, and the seed images, than like the rest. It passes if that reaches the line.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .fit import fit
from .fitted import Fitted, score
from .landmarks import landmark_graph
from .neighbours.graph import neighbours
from .neighbours.kmeans import build_ivf
from .neighbours.search import IvfIndex, Search, nearest, quantise, unit
from .sample import UNIFORM

RECALL = 0.95
"""The share of the worth that passes, at least."""
SEED_RECALL = 0.98
"""The same for the seed images. It is higher, since they have an advantage: the sample was drawn around them."""
SLACK = 1.25
"""This many times as many then pass. A line from few examples is uncertain, and the fit needs lookalikes to see."""
MOST_EMBEDDED = 0.6
"""Where a larger share of the pool would be embedded anyway, the time saved is not worth the images lost."""
EVEN_PER_ROOT = 8
"""A pool of N images has an even sample of that many times √N."""
MOST_NEAR = 40
"""The most pool images around one seed image that join the sample."""
WANTED_NEIGHBOURS = 3
UNWANTED_NEIGHBOURS = 10
"""A margin is the mean cosine to so many nearest images of the one kind, less that of the other. The first is small,
since a rare concept has few examples."""
RARE_SEED = 0.9
"""No image counts as rarer than this quantile of the seed images. What looks rarer still is mostly off target."""


class Rows(NamedTuple):
    """N images under both encoders."""

    small: np.ndarray  # (N, W) the small encoder's features
    main: np.ndarray  # (N, F) what the fit sees


class Sample(NamedTuple):
    """M pool images that went through both encoders. One may have been drawn in both ways."""

    rows: Rows
    ids: np.ndarray  # (M,)
    is_even: np.ndarray  # (M,) drawn evenly from the whole pool
    is_near: np.ndarray  # (M,) taken for being near a seed image


@dataclass(frozen=True)
class Screen:
    centre: np.ndarray  # (W,)
    wanted: np.ndarray  # (P, W) the seed images and the sample's that are on target, centred
    unwanted: np.ndarray  # (U, W) the even sample's other images
    wanted_ivf: IvfIndex
    unwanted_ivf: IvfIndex
    line: float
    passing: float
    """The share of the even sample that reaches the line."""
    usual: float
    """About the same, were the line not lowered for a large budget."""

    def margins(self, small: np.ndarray) -> np.ndarray:
        """(N,) for the small encoder's features (N, W). A row's margin depends on no other row."""
        return self._margins(centred(small, self.centre), False, False)

    def _margins(self, z: np.ndarray, is_wanted: np.ndarray | bool, is_unwanted: np.ndarray | bool) -> np.ndarray:
        """A row that is itself among the examples is judged by the others."""
        like = _mean_cosine(z, self.wanted, self.wanted_ivf, WANTED_NEIGHBOURS, is_wanted)
        return like - _mean_cosine(z, self.unwanted, self.unwanted_ivf, UNWANTED_NEIGHBOURS, is_unwanted)

    def embedded_share(self, sampled: float) -> float:
        """Of the pool, where the sample is this share of it. 1 if the screen would not pay, and so stands down."""
        share = self.passing + (1 - self.passing) * sampled
        return share if share <= MOST_EMBEDDED else 1

    def arrays(self) -> dict[str, np.ndarray]:
        """The form in which workers get it."""
        arrays = {"centre": self.centre, "wanted": self.wanted, "unwanted": self.unwanted}
        arrays |= {f"wanted_{name}": values for name, values in self.wanted_ivf._asdict().items()}
        arrays |= {f"unwanted_{name}": values for name, values in self.unwanted_ivf._asdict().items()}
        return arrays | {"line": np.array([self.line, self.passing, self.usual])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Screen":
        wanted_ivf = IvfIndex(*(arrays[f"wanted_{name}"] for name in IvfIndex._fields))
        unwanted_ivf = IvfIndex(*(arrays[f"unwanted_{name}"] for name in IvfIndex._fields))
        line, passing, usual = arrays["line"].tolist()
        return cls(
            arrays["centre"], arrays["wanted"], arrays["unwanted"], wanted_ivf, unwanted_ivf, line, passing, usual
        )


def even_count(pool_size: int) -> int:
    """The size of the even sample. In a small pool it leaves something to screen."""
    return min(EVEN_PER_ROOT * math.isqrt(pool_size), math.ceil(pool_size / 6), UNIFORM)


def near_count(pool_size: int, seeds: int) -> int:
    """How many pool images around each seed image join the sample: in all, about as many as are drawn evenly."""
    return int(np.clip(even_count(pool_size) // seeds, 1, MOST_NEAR))


def centre_of(small: np.ndarray) -> np.ndarray:
    """The mean (W,) of the even sample's features (N, W), whatever their order."""
    return quantise(quantise(small).sum(axis=0, dtype=float) / len(small))


def centred(small: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Quantised unit rows. All images have much in common under a small encoder, which would hide their kinds."""
    return quantise(unit(small - centre))


def learn_screen(
    seed: Rows, sample: Sample, pool_size: int, blocks: Sequence[int], least: int = 0, search: Search = nearest
) -> Screen | None:
    """The screen for a pool of `pool_size`, of which at least about `least` pass. None if too little is unrelated.

    The rows of `main` join `blocks` of these widths.
    """
    size = len(sample.ids)
    graph = landmark_graph(
        seed.main, sample.rows.main, sample.ids, pool_size=size, rng_seed=0, blocks=blocks, search=search
    )
    fitted = fit(graph, search=search)
    scores = score(fitted, sample.rows.main)
    # This fit knows no labels. One that does may keep a stray, so the like of strays pass too.
    is_wanted = scores["on_target"] | (sample.is_near & fitted.seed_stray[scores["nearest_seed"]])
    is_unwanted = sample.is_even & ~is_wanted
    leaders = np.unique(fitted.seed_leader)
    if is_unwanted.sum() <= UNWANTED_NEIGHBOURS or len(leaders) + is_wanted.sum() <= WANTED_NEIGHBOURS:
        return None

    centre = centre_of(sample.rows.small[sample.is_even])
    z = centred(sample.rows.small, centre)
    seed_z = centred(seed.small[leaders], centre)
    wanted = np.concatenate([seed_z, z[is_wanted]])
    unwanted = z[is_unwanted]
    indexes = build_ivf(wanted, pool_size, search), build_ivf(unwanted, pool_size, search)
    screen = Screen(centre, wanted, unwanted, *indexes, line=-np.inf, passing=1, usual=1)

    margins = screen._margins(z, is_wanted, is_unwanted)
    even_margins = margins[sample.is_even]
    worth = _worth(fitted, scores, sample, pool_size)
    worth *= _is_confirmed(seed.main[leaders], sample.rows.main, is_wanted, search)
    line = min(
        _line_for_worth(np.where(sample.is_near, np.inf, margins), worth),
        _line_for_concepts(screen._margins(seed_z, True, False), fitted, leaders),
    )
    usual = SLACK * float((even_margins >= line).mean())
    share = min(1, max(usual, least / pool_size))
    line = min(line, float(np.quantile(even_margins, 1 - share, method="lower")))
    return replace(screen, line=line, passing=float((even_margins >= line).mean()), usual=usual)


def _is_confirmed(seed: np.ndarray, sample: np.ndarray, is_wanted: np.ndarray, search: Search) -> np.ndarray:
    """Whether most of an image's neighbours under the main encoder are wanted too (M,).

    In a thin sample the fit reaches far from an odd seed image, and takes strangers for its like.
    """
    x = quantise(np.concatenate([seed, sample]))
    near = neighbours(x, 2 * WANTED_NEIGHBOURS - 1, search=search)[1][len(seed) :]
    return np.concatenate([np.ones(len(seed), bool), is_wanted])[near].mean(axis=1) > 0.5


def _worth(fitted: Fitted, scores: Mapping[str, np.ndarray], sample: Sample, pool_size: int) -> np.ndarray:
    """The worth (M,) of the part of the pool that each image of the sample stands for."""
    proximity = scores["proximity"].astype(float)
    rarity = (scores["worth"] / proximity.clip(1e-30)).clip(max=np.quantile(fitted.seed_weight, RARE_SEED))
    stands_for = np.where(sample.is_near, 1, pool_size / sample.is_even.sum())
    # A fit on a small sample overstates the chances of doubtful images, so they count twice.
    return stands_for * scores["on_target"] * proximity**2 * rarity


def _line_for_worth(margins: np.ndarray, worth: np.ndarray) -> float:
    """The line that `RECALL` of the worth reaches. A single image may be the fit's mistake, and cannot move it far."""
    return _reached_by_most(margins, worth.clip(max=(1 - RECALL) / 2 * worth.sum()), RECALL)


def _line_for_concepts(margins: np.ndarray, fitted: Fitted, leaders: np.ndarray) -> float:
    """The line that `SEED_RECALL` of the seed images reach, where all concepts weigh the same.

    A concept that is rare in the pool may have no image in the sample. Its seed images stand in for those.
    """
    concept = fitted.seed_concept[leaders]
    return _reached_by_most(margins, ~fitted.seed_stray[leaders] / np.bincount(concept)[concept], SEED_RECALL)


def _reached_by_most(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    if not weights.any():
        return np.inf
    return float(np.quantile(values, 1 - share, weights=weights, method="inverted_cdf"))


def _mean_cosine(z: np.ndarray, base: np.ndarray, ivf: IvfIndex, k: int, is_own: np.ndarray | bool) -> np.ndarray:
    """To each row's `k` nearest in `base`, which has more than that. A row that `is_own` there skips itself."""
    cosines = nearest(z, base, k + 1, ivf)[0].astype(float)
    return np.where(is_own, cosines[:, 1:].mean(axis=1), cosines[:, :-1].mean(axis=1))
