"""The graph that the fit works on: the seed set, the part of the pool that matters to it, and who is near whom.

Its nodes are the seed images without strays and with one image a burst, then the images with an answer, then pool
images that are within the seed set's reach.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .neighbours.graph import neighbours, spread, tight_walk, wide_walk
from .neighbours.kmeans import build_ivf
from .neighbours.search import Search, nearest, quantise, unit
from .sample import sample_keys, uniform_count
from .seed_set import POOL_NEIGHBOURS, burst_leaders, burst_means, strays_among, within_reach
from .space import Space, in_slices, learn_space, main_block

NEIGHBOURS = 20
"""Walks step among this many neighbours."""
COVERED = 30
"""An image covers this many neighbours."""
POOL_PER_SEED = 6
LEAST_POOL = 1500
"""The graph holds that many pool images for each seed image, or this many if it is more. With far more, a neighbourhood
would seldom hold a seed image, whatever its concept."""

UNKNOWN = -1
NOT_MINE = -2
"""Labels besides the class numbers."""


class Answers(NamedTuple):
    """Pool images that the user has looked at."""

    rows: np.ndarray  # (A, D)
    labels: np.ndarray  # (A,) a class number, or `NOT_MINE`


@dataclass(frozen=True)
class Graph:
    """N nodes, of which the first `seeds` are seed images."""

    space: Space
    z: np.ndarray  # (N, W)
    seeds: int
    embeddings: np.ndarray  # (N, D) under the main encoder
    labels: np.ndarray  # (N,) a class number, `UNKNOWN` or `NOT_MINE`
    near: np.ndarray  # (N, COVERED) nearest first
    radius: np.ndarray  # (N,) the distance to the last neighbour that a walk steps to
    to_seeds: np.ndarray  # (N, 10) distances to the nearest other seed images
    tight: sp.csr_array  # a walk that seldom leaves a concept
    wide: sp.csr_array  # a walk that also reaches its fringe
    smooth: np.ndarray  # (N, W) each row averaged with its neighbours, as a quantised unit row
    coherence: np.ndarray  # (N,) the length of that average: near 1 where the neighbours agree
    evenness: float
    """The share of the pool nodes that were drawn evenly, and not for being near a seed image."""
    pool_size: int
    rng_seed: int
    seed_embeddings: np.ndarray  # (S, D) the whole seed set under the main encoder, quantised
    seed_z: np.ndarray  # (S, W)
    seed_rows: np.ndarray  # (seeds,) each seed node's row in the seed set
    seed_leader: np.ndarray  # (S,) for each row of the seed set, the first row of its burst
    seed_stray: np.ndarray  # (S,)
    unrelated: np.ndarray  # (U, W) the sample's images that are out of the seed set's reach

    @property
    def is_mine(self) -> np.ndarray:
        """(N,) whether a node is a seed image, or a pool image that the user has labelled."""
        return (np.arange(len(self.z)) < self.seeds) | (self.labels >= 0)

    @property
    def classes(self) -> int:
        """The number of classes that the labels name."""
        return max(0, int(self.labels.max()) + 1)


def landmark_graph(
    seed: np.ndarray,
    sample: np.ndarray,
    sample_ids: np.ndarray,
    *,
    pool_size: int,
    rng_seed: int,
    blocks: Sequence[int] = (),
    seed_labels: np.ndarray | None = None,
    answers: Answers | None = None,
    search: Search = nearest,
) -> Graph:
    """For the seed set (S, D) and the surveyed sample (M, D) of a pool, whose ids are (M,).

    Rows are of unit length, and join `blocks` of these widths, the main encoder's first. `seed_labels` (S,) are class
    numbers or `UNKNOWN`. The large searches go through `search`.
    """
    blocks = blocks or [seed.shape[1]]
    answers = answers or Answers(seed[:0], np.empty(0, int))
    seed_labels = np.full(len(seed), UNKNOWN) if seed_labels is None else seed_labels
    main_seed = quantise(main_block(seed, blocks[0]))
    keys = sample_keys(sample_ids, rng_seed)
    rows, main_sample = _distinct(sample, np.lexsort((sample_ids, keys)), blocks[0])

    similarity, around = search(main_seed, main_sample, POOL_NEIGHBOURS, build_ivf(main_sample, len(seed), search))
    leader, stray = _bursts_and_strays(main_seed, 1 - similarity, around, seed_labels, search)
    kept = np.unique(leader[~stray])
    related = within_reach(main_seed[kept], main_sample, 1 - similarity[kept], search)
    related[around[kept]] = True
    labelled = quantise(main_block(answers.rows[answers.labels >= 0], blocks[0]))
    related[search(labelled, main_sample, POOL_NEIGHBOURS, build_ivf(main_sample, len(labelled), search))[1]] = True
    del main_sample
    # The rows are in the order of their draws, so the first are an even sample as far as the survey's one goes.
    nodes = rows[related][: max(LEAST_POOL, POOL_PER_SEED * len(kept))]
    drawn_evenly = np.isin(nodes, np.argsort(keys, kind="stable")[: uniform_count(len(seed))])
    evenness = max(drawn_evenly.sum() / max(len(nodes), 1), len(sample) / max(pool_size, len(sample), 1))

    pool = np.concatenate([answers.rows, sample[nodes]])
    labels = np.concatenate([seed_labels[kept], answers.labels, np.full(len(nodes), UNKNOWN)])
    bursts = burst_means(seed, leader)[kept]
    space = learn_space(bursts, pool, blocks, labels)
    z = np.concatenate([space.project(bursts), space.project(pool)])
    similarity, near = neighbours(z, COVERED, search=search)
    tight = tight_walk(near[:, :NEIGHBOURS])
    smooth = spread(tight, z, 2)
    return Graph(
        space=space,
        z=z,
        seeds=len(kept),
        embeddings=np.concatenate([main_seed[kept], quantise(main_block(pool, blocks[0]))]),
        labels=labels,
        near=near,
        radius=(1 - similarity[:, :NEIGHBOURS][:, -1]).clip(1e-3),
        to_seeds=_seed_distances(z, len(kept), search),
        tight=tight,
        wide=wide_walk(near[:, :NEIGHBOURS]),
        smooth=quantise(unit(smooth)),
        coherence=np.linalg.norm(smooth, axis=1).clip(1e-2),
        evenness=float(evenness),
        pool_size=pool_size,
        rng_seed=rng_seed,
        seed_embeddings=main_seed,
        seed_z=space.project(seed),
        seed_rows=kept,
        seed_leader=leader,
        seed_stray=stray,
        unrelated=space.project(sample, rows[~related][: uniform_count(len(seed))]),
    )


def _distinct(sample: np.ndarray, order: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """`order` without the rows that repeat an earlier one, and those rows under the main encoder, quantised.

    A crowd of copies would pass for a concept.
    """
    x = in_slices(lambda rows: quantise(main_block(rows, width)), sample, order)
    kept = sorted({hash(x[place].tobytes()): place for place in reversed(range(len(x)))}.values())
    for new, old in enumerate(kept):  # in place, since a second copy would set the run's peak memory
        x[new] = x[old]
    return order[kept], x[: len(kept)]


def _bursts_and_strays(
    seed: np.ndarray, to_pool: np.ndarray, around: np.ndarray, labels: np.ndarray, search: Search
) -> tuple[np.ndarray, np.ndarray]:
    """Each seed image's leader (S,), and whether it is a stray (S,). A label overrules both guesses."""
    leader = burst_leaders(seed, to_pool, search)
    differs = np.flatnonzero((labels >= 0) & (labels != labels[leader]))
    first = np.unique(np.column_stack([leader, labels])[differs], axis=0, return_index=True, return_inverse=True)
    leader[differs] = differs[first[1]][first[2]]
    leaders = np.unique(leader)
    stray = np.zeros(len(seed), bool)
    stray[leaders] = strays_among(seed[leaders], to_pool[leaders], around[leaders], search) & (labels[leaders] < 0)
    return leader, stray[leader]


def _seed_distances(z: np.ndarray, seed_count: int, search: Search) -> np.ndarray:
    """Cosine distances (N, 10) to the nearest other seed images. Missing ones count as strangers, at 1."""
    found = neighbours(z, 10, seed_count, search)[0].clip(0, 1)
    if seed_count == 1:
        found[0] = 0
    return 1 - np.pad(found, ((0, 0), (0, 10 - found.shape[1])))
