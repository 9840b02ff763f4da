"""Choose, one block at a time, the bounded set of pool images to fit on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..hashing import uniform_by_id
from .neighbours.search import IvfIndex, nearest, quantise

UNIFORM = 20_000
"""Images drawn evenly, which show what else is in the pool. A pool no larger is fitted on whole."""
UNIFORM_PER_SEED = 2
"""A larger seed set tells finer concepts apart, and unrelated ones of that size must form clusters of their own."""
NEIGHBOURS = 60_000
"""Images drawn near seed images, in all. A uniform sample of a huge pool would hold almost nothing on target."""
PER_SEED = (2, 32)
"""The fewest and most of those for one seed image."""
FALLOFF = 10
"""A neighbour's chance falls with this power of its distance. Taking just the nearest ones would, in a huge pool,
leave each seed image with near copies of itself alone, cut off from the rest of the graph."""


@dataclass(frozen=True)
class Survey:
    """The images kept so far. Group g holds neighbours of seed image g; group -1 is the uniform sample."""

    members: np.ndarray  # (M,) uint64 ids
    group: np.ndarray  # (M,)
    key: np.ndarray  # (M,) random priorities: the lowest of each group are kept
    seeds: int  # the size of the seed set

    @property
    def ids(self) -> np.ndarray:
        """The pool images to fit on, sorted."""
        return np.unique(self.members)


def uniform_count(seeds: int) -> int:
    """The size of the uniform sample, for a seed set of this size."""
    return max(UNIFORM, UNIFORM_PER_SEED * seeds)


def sample_keys(ids: np.ndarray, rng_seed: int) -> np.ndarray:
    """Each image's draw (N,) in [0, 1). The uniform sample is the images with the lowest."""
    return uniform_by_id(ids, rng_seed, "sample")


def survey(seed: np.ndarray, ivf: IvfIndex, block: np.ndarray, ids: np.ndarray, rng_seed: int) -> Survey:
    """Survey one block (N, D) of the pool, whose ids are (N,). `seed` (S, D) is quantised, and `ivf` is its index.

    Each image enters two draws: the uniform sample's, and that among the neighbours of its nearest seed image.
    """
    similarity, rows = nearest(quantise(block), seed, 1, ivf)
    distance = (1 - similarity[:, 0].astype(float)).clip(1e-3)
    uniform_key = sample_keys(ids, rng_seed)
    neighbour_key = uniform_by_id(ids, rng_seed, "neighbour") * distance**FALLOFF
    return _trimmed(
        members=np.tile(ids.astype(np.uint64), 2),
        group=np.r_[np.full(len(ids), -1), rows[:, 0]],
        key=np.r_[uniform_key, neighbour_key],
        seeds=len(seed),
    )


def merge(surveys: Iterable[Survey]) -> Survey:
    """The survey of one or more disjoint blocks taken together. It needs memory for about twice its result."""
    held: list[Survey] = []
    held_rows = 0
    for found in surveys:
        held.append(found)
        held_rows += len(found.key)
        if held_rows > 2 * len(held[0].key):
            held = [_joined(held)]
            held_rows = len(held[0].key)
    return _joined(held)


def place_in_group(group: np.ndarray) -> np.ndarray:
    """For each of (N,) codes, how many before it are the same."""
    order = np.argsort(group, kind="stable")
    place = np.empty(len(group), np.int64)
    place[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return place


def _joined(surveys: list[Survey]) -> Survey:
    members = np.concatenate([found.members for found in surveys])
    group = np.concatenate([found.group for found in surveys])
    key = np.concatenate([found.key for found in surveys])
    return _trimmed(members, group, key, surveys[0].seeds)


def _trimmed(members: np.ndarray, group: np.ndarray, key: np.ndarray, seeds: int) -> Survey:
    """Keep as many of each group's lowest keys as its quota allows."""
    uniform = uniform_count(seeds)
    per_seed = np.clip(NEIGHBOURS // seeds, *PER_SEED)
    order = np.argsort(key, kind="stable")  # nearly free on a few sorted runs, which is what `merge` brings
    if (np.diff(key[order]) == 0).any():  # ties must not be settled by the order of the blocks
        order = np.lexsort((group, members, key))
    quota = np.where(group[order] < 0, uniform, per_seed)
    kept = order[place_in_group(group[order]) < quota]
    return Survey(members[kept], group[kept], key[kept], seeds)
