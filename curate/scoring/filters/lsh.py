"""Groups of images that may hold copies, found from short codes without comparing all pairs.

A code holds the signs of random projections, so the share of bits in which two codes differ measures an angle.
Codes are sorted in many orders, and compared with their neighbours in each (Charikar 2002).
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

WORDS = 8
"""Of 64 bits, in a code."""
MAX_DIFFERENT_BITS = 56
"""Of 512. At cosine 0.97, 40 ± 6 differ; at cosine 0.9, 73 ± 8."""
ORDERS = 32
WINDOW = 12

_FACTS = [
    ("row", np.int64),  # a number unique among the pool and the references
    ("id", np.uint64),
    ("fingerprint", np.uint64),  # equal for exact copies
    ("quality", np.int64),  # of two copies, the higher stays
    ("tier", np.int8),  # 0 in the pool, and above for references
]
SKETCH = np.dtype([*_FACTS, ("code", np.uint64, (WORDS,))], align=True)
MEMBER = np.dtype([*_FACTS, ("place", np.uint64), ("group", np.int64)])
"""`place` is the start of the code, and `group` the lowest pool row of the group."""


@dataclass(frozen=True)
class Groups:
    pool: np.ndarray
    """`MEMBER` records of the pool images that have a look-alike, sorted by row."""
    references: np.ndarray
    """One for each reference and each group that it resembles. A reference never joins two groups into one."""


def codes_of(outlines: np.ndarray) -> np.ndarray:
    """(N, WORDS) uint64 for (N, D) float32."""
    return np.packbits(outlines @ _planes(outlines.shape[1]) > 0, axis=1).view(np.uint64)


@functools.cache
def _planes(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, 64 * WORDS), np.float32)


@dataclass(frozen=True)
class Split:
    """Cuts sketches into partitions by some bits of their codes, in several rounds since a cut can part two copies."""

    bits: int
    rounds: int

    @classmethod
    def of(cls, pool_rows: int, partition_rows: int) -> "Split":
        bits = min(16, max(0, math.ceil(math.log2(pool_rows / partition_rows))))
        parted = 1 - 0.936**bits  # the chance that one round parts a pair at cosine 0.98
        return cls(bits, min(8, math.ceil(math.log(0.005) / math.log(parted))) if bits else 1)

    def partitions(self, codes: np.ndarray, turn: int) -> np.ndarray:
        """(N,) numbers, which no other turn shares."""
        quarter = (codes[:, turn] >> np.uint64(48)).astype(np.int64)
        return (turn << self.bits) + (quarter >> (16 - self.bits))

    def orders(self, partition: int) -> range:
        """The rounds share the orders out, so the work for each image does not grow with the pool."""
        return range(partition >> self.bits, ORDERS, self.rounds)


def link(sketches: np.ndarray, orders: Iterable[int]) -> Groups:
    """Group one partition's `SKETCH` records. The references have no effect on how pool images are grouped."""
    pool = np.flatnonzero(sketches["tier"] == 0)
    # Ties keep this order in every sort, which puts exact copies side by side.
    pool = pool[np.lexsort((sketches["id"][pool], sketches["fingerprint"][pool]))]
    references = np.flatnonzero(sketches["tier"] > 0)
    if not len(pool):
        return Groups(np.empty(0, MEMBER), np.empty(0, MEMBER))
    codes = sketches["code"][pool]
    reference_codes = sketches["code"][references]
    labels = np.arange(len(pool), dtype=np.int32)
    index_bits = np.uint64(len(pool).bit_length())
    hits = np.empty(0, np.int64)  # reference * len(pool) + the pool image that it resembles
    for order in orders:
        keys = np.sort(_key(codes, order) >> index_bits << index_bits | np.arange(len(pool), dtype=np.uint64))
        ranked = (keys & ((np.uint64(1) << index_bits) - np.uint64(1))).astype(np.int64)
        labels = _join_neighbours(codes, ranked, labels, order)
        middle = np.searchsorted(keys, _key(reference_codes, order))
        near = [hits]
        for offset in range(-WINDOW, WINDOW):
            others = ranked[np.clip(middle + offset, 0, len(pool) - 1)]
            close = np.flatnonzero(_alike(reference_codes, codes[others]))
            near.append(close * len(pool) + others[close])
        hits = np.concatenate(near)
        hits = hits[np.unique(hits - hits % len(pool) + labels[hits % len(pool)], return_index=True)[1]]

    which, resembled = np.divmod(hits, len(pool))
    wanted = np.bincount(labels) > 1
    wanted[labels[resembled]] = True
    linked = np.flatnonzero(wanted[labels])
    lowest = _lowest(sketches["row"][pool], labels)
    found = _members(sketches, pool[linked], lowest[linked]), _members(sketches, references[which], lowest[resembled])
    return merge([Groups(*found)])


def merge(parts: Sequence[Groups]) -> Groups:
    """Join groups that share a pool image."""
    pool = np.concatenate([p.pool for p in parts])
    references = np.concatenate([p.references for p in parts])
    rows, first, index = np.unique(pool["row"], return_index=True, return_inverse=True)
    lowest = _lowest(rows, _components(len(rows), index, np.searchsorted(rows, pool["group"])))
    pool = pool[first]
    pool["group"] = lowest
    references["group"] = lowest[np.searchsorted(rows, references["group"])]
    pairs = np.stack([references["group"], references["row"]], axis=1)
    return Groups(pool, references[np.unique(pairs, axis=0, return_index=True)[1]])


def _key(codes: np.ndarray, order: int) -> np.ndarray:
    """The 64 bits that start at bit 16 * `order` of each code."""
    word = order // 4
    shift = np.uint64(order % 4 * 16)
    return codes[:, word] << shift | codes[:, (word + 1) % WORDS] >> np.uint64(1) >> (np.uint64(63) - shift)


def _join_neighbours(codes: np.ndarray, ranked: np.ndarray, labels: np.ndarray, order: int) -> np.ndarray:
    """The labels after joining the codes that are alike and within `WINDOW` of each other in `ranked`."""
    # Two words that the sort did not use rule out most pairs, without a look-up at a random address.
    a, b = (codes[:, (order // 4 + step) % WORDS][ranked] for step in (3, 4))
    current = labels[ranked]
    pairs: list[np.ndarray] = []
    for offset in range(1, WINDOW + 1):
        differ = np.bitwise_count(a[offset:] ^ a[:-offset]) + np.bitwise_count(b[offset:] ^ b[:-offset])
        at = np.flatnonzero((differ <= MAX_DIFFERENT_BITS // 3) & (current[offset:] != current[:-offset]))
        at = at[_alike(codes[ranked[at]], codes[ranked[at + offset]])]
        pairs.append(np.stack([current[at], current[at + offset]]))
        # Joining early spares a crowd of near-identical images from being compared again at every offset.
        if offset == WINDOW or len(at) > len(ranked) // 16:
            labels = _components(len(labels), *np.hstack(pairs))[labels]
            current = labels[ranked]
            pairs = []
    return labels


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first ^ second).sum(axis=1, dtype=np.uint16) <= MAX_DIFFERENT_BITS


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _lowest(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, the lowest with its label."""
    lowest = np.full(len(rows), np.iinfo(np.int64).max)
    np.minimum.at(lowest, labels, rows)
    return lowest[labels]


def _members(sketches: np.ndarray, index: np.ndarray, groups: np.ndarray) -> np.ndarray:
    members = np.empty(len(index), MEMBER)
    for name, _ in _FACTS:
        members[name] = sketches[name][index]
    members["place"] = sketches["code"][index, 0]
    members["group"] = groups
    return members
