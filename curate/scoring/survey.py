"""Choose, one block at a time, the bounded set of pool images to fit on."""

import zlib
from dataclasses import dataclass

import numpy as np

from ..hashing import uniform_by_id
from .kmeans import cells_of
from .search import Cells, nearest, snap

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
leave each seed image on an island of its own lookalikes."""

_last_cells: dict[tuple, Cells] = {}


@dataclass(frozen=True)
class Survey:
    """The images kept so far. Group g holds neighbours of seed image g; group -1 is the uniform sample."""

    members: np.ndarray  # (M,) uint64 ids
    group: np.ndarray  # (M,)
    key: np.ndarray  # (M,) the lowest of each group are kept
    seeds: int

    @property
    def ids(self) -> np.ndarray:
        """The pool images to fit on, sorted."""
        return np.unique(self.members)


def uniform_count(seeds: int) -> int:
    return max(UNIFORM, UNIFORM_PER_SEED * seeds)


def survey(seed: np.ndarray, block: np.ndarray, ids: np.ndarray, rng_seed: int) -> Survey:
    """Survey one block (N, D) of the pool, whose ids are (N,), against the seed set (S, D)."""
    seed = snap(seed)
    similarity, rows = nearest(snap(block), seed, 1, _seed_cells(seed))
    distance = (1 - similarity[:, 0].astype(float)).clip(1e-3)
    return _trimmed(
        np.tile(ids.astype(np.uint64), 2),
        np.r_[np.full(len(ids), -1), rows[:, 0]],
        np.r_[uniform_by_id(ids, rng_seed, "sample"), uniform_by_id(ids, rng_seed, "neighbour") * distance**FALLOFF],
        len(seed),
    )


def merge(a: Survey, b: Survey) -> Survey:
    """The survey of two disjoint parts of the pool taken together."""
    return _trimmed(np.r_[a.members, b.members], np.r_[a.group, b.group], np.r_[a.key, b.key], a.seeds)


def place_in_group(group: np.ndarray) -> np.ndarray:
    """For each of (N,) codes, how many before it are the same."""
    order = np.argsort(group, kind="stable")
    place = np.empty(len(group), np.int64)
    place[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return place


def _seed_cells(seed: np.ndarray) -> Cells:
    """Every block meets the same seed set, so its cells are built once a process."""
    key = (seed.shape, zlib.crc32(np.ascontiguousarray(seed).data))
    if (cells := _last_cells.get(key)) is None:
        _last_cells.clear()
        cells = _last_cells[key] = cells_of(seed)
    return cells


def _trimmed(members: np.ndarray, group: np.ndarray, key: np.ndarray, seeds: int) -> Survey:
    uniform, per_seed = uniform_count(seeds), np.clip(NEIGHBOURS // seeds, *PER_SEED)
    order = np.argsort(key, kind="stable")  # nearly free on two sorted runs, which is what `merge` brings
    if (np.diff(key[order]) == 0).any():
        order = np.lexsort((group, members, key))
    kept = order[place_in_group(group[order]) < np.where(group[order] < 0, uniform, per_seed)]
    return Survey(members[kept], group[kept], key[kept], seeds)
