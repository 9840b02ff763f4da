"""Choose, one block at a time, the bounded set of pool images to fit on."""

from dataclasses import dataclass

import numpy as np

from curate.hashing import uniform_by_id
from curate.scoring.search import nearest, snap

UNIFORM = 16_384
NEIGHBOURS = 32_768


@dataclass(frozen=True)
class Survey:
    """The images kept so far. Group g holds neighbours of seed image g; group -1 is the uniform sample."""

    members: np.ndarray  # (M,) uint64 ids
    group: np.ndarray  # (M,)
    key: np.ndarray  # (M,) the lowest of each group are kept
    per_seed: int

    @property
    def ids(self) -> np.ndarray:
        """The pool images to fit on, sorted."""
        return np.unique(self.members)


def survey(seed: np.ndarray, block: np.ndarray, ids: np.ndarray, rng_seed: int) -> Survey:
    """Survey one block (N, D) of the pool, whose ids are (N,), against the seed set (S, D)."""
    similarity, rows = nearest(snap(block), snap(seed), 1)
    return _trimmed(
        np.tile(ids.astype(np.uint64), 2),
        np.concatenate([np.full(len(ids), -1), rows[:, 0]]),
        np.concatenate([uniform_by_id(ids, rng_seed, "survey"), -similarity[:, 0]]),
        max(1, NEIGHBOURS // len(seed)),
    )


def merge(a: Survey, b: Survey) -> Survey:
    """The survey of two disjoint parts of the pool taken together."""
    return _trimmed(np.r_[a.members, b.members], np.r_[a.group, b.group], np.r_[a.key, b.key], a.per_seed)


def _trimmed(members: np.ndarray, group: np.ndarray, key: np.ndarray, per_seed: int) -> Survey:
    order = np.lexsort((members, key, group))
    groups = group[order]
    place = np.arange(len(order)) - np.searchsorted(groups, groups)
    kept = order[place < np.where(groups < 0, UNIFORM, per_seed)]
    return Survey(members[kept], group[kept], key[kept], per_seed)
