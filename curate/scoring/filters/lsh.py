"""Locality-sensitive hashing (LSH): groups of candidates, images that may be copies, found without comparing all pairs.

A SimHash code holds the signs of random projections, so the share of bits in which two codes differ measures an angle.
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
"""A code is this many 64-bit words long."""
MAX_DIFFERENT_BITS = 56
"""Codes that differ in at most this many of their 512 bits are candidates.

At cosine 0.97, 40 ± 6 bits differ; at cosine 0.9, 73 ± 8.
"""
ORDERS = 32
"""How many times the codes are sorted, each time from another starting bit."""
WINDOW = 12
"""A code is compared with this many neighbours on either side in each order."""

_IMAGE_FIELDS = [
    ("row", np.int64),  # a number unique among the pool and the references
    ("id", np.uint64),
    ("fingerprint", np.uint64),  # equal for exact copies
    ("quality", np.int64),  # of two copies, the higher stays
    ("tier", np.int8),  # 0 in the pool, and above for references: seed, earlier or excluded images
]
SIMHASH = np.dtype([*_IMAGE_FIELDS, ("code", np.uint64, (WORDS,))], align=True)
"""A SimHash record: an image's code, and what decides which of two copies stays."""
MEMBER = np.dtype([*_IMAGE_FIELDS, ("code_prefix", np.uint64), ("group", np.int64)])
"""A member of a group of candidates. `code_prefix` is its code's first word, `group` the group's lowest pool row."""


@dataclass(frozen=True)
class Groups:
    pool: np.ndarray
    """`MEMBER` records of the pool images that resemble another image, sorted by row."""
    references: np.ndarray
    """A `MEMBER` record for each reference and each group that it resembles. A reference never joins two groups."""


def codes_of(features: np.ndarray) -> np.ndarray:
    """The SimHash codes (N, WORDS), uint64, of float32 features (N, D)."""
    return np.packbits(features @ _planes(features.shape[1]) > 0, axis=1).view(np.uint64)


@functools.cache
def _planes(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, 64 * WORDS), np.float32)


@dataclass(frozen=True)
class Split:
    """Divides SimHash records into partitions by `bits` bits of their codes.

    That can separate two copies, so it is done in several `rounds`, each by other bits.
    """

    bits: int
    rounds: int

    @classmethod
    def of(cls, pool_rows: int, partition_rows: int) -> "Split":
        bits = min(16, max(0, math.ceil(math.log2(pool_rows / partition_rows))))
        if not bits:
            return cls(bits, rounds=1)
        separated = 1 - 0.936**bits  # the chance that one round separates a pair at cosine 0.98
        rounds = math.ceil(math.log(0.005) / math.log(separated))  # so that 0.5% are separated in every round
        return cls(bits, min(8, rounds))

    def partitions(self, codes: np.ndarray, round_number: int) -> np.ndarray:
        """Each code's partition (N,) in one round. No two rounds share a partition number."""
        top_bits = (codes[:, round_number] >> np.uint64(48)).astype(np.int64)
        return (round_number << self.bits) + (top_bits >> (16 - self.bits))

    def orders(self, partition: int) -> range:
        """The sort orders for a partition. They are divided among the rounds, so more rounds mean no more sorting."""
        return range(partition >> self.bits, ORDERS, self.rounds)


def link(records: np.ndarray, orders: Iterable[int]) -> Groups:
    """Group one partition's `SIMHASH` records. The references have no effect on how pool images are grouped."""
    pool = np.flatnonzero(records["tier"] == 0)
    # Ties keep this order in every sort, which puts exact copies side by side.
    pool = pool[np.lexsort((records["id"][pool], records["fingerprint"][pool]))]
    references = np.flatnonzero(records["tier"] > 0)
    if not len(pool):
        return Groups(np.empty(0, MEMBER), np.empty(0, MEMBER))
    codes = records["code"][pool]
    reference_codes = records["code"][references]
    labels = np.arange(len(pool), dtype=np.int32)
    index_bits = np.uint64(len(pool).bit_length())
    hits = np.empty(0, np.int64)  # reference * len(pool) + the pool image that it resembles
    for order in orders:
        # The low bits of each key are replaced by its index, so that a plain sort also gives the ranking.
        keys = np.sort(_key(codes, order) >> index_bits << index_bits | np.arange(len(pool), dtype=np.uint64))
        ranked = (keys & ((np.uint64(1) << index_bits) - np.uint64(1))).astype(np.int64)
        labels = _join_neighbours(codes, ranked, labels, order)
        # References are not sorted in: each is compared with the pool images around the place where it would stand.
        middle = np.searchsorted(keys, _key(reference_codes, order))
        near = [hits]
        for offset in range(-WINDOW, WINDOW):
            others = ranked[np.clip(middle + offset, 0, len(pool) - 1)]
            close = np.flatnonzero(_alike(reference_codes, codes[others]))
            near.append(close * len(pool) + others[close])
        hits = np.concatenate(near)
        # One hit is enough for each reference and group.
        pool_index = hits % len(pool)
        hits = hits[np.unique(hits - pool_index + labels[pool_index], return_index=True)[1]]

    which, resembled = np.divmod(hits, len(pool))
    wanted = np.bincount(labels) > 1
    wanted[labels[resembled]] = True
    linked = np.flatnonzero(wanted[labels])
    lowest = _lowest(records["row"][pool], labels)
    pool_members = _members(records, pool[linked], lowest[linked])
    reference_members = _members(records, references[which], lowest[resembled])
    return merge([Groups(pool_members, reference_members)])


def merge(found: Sequence[Groups]) -> Groups:
    """Join groups that share a pool image."""
    pool = np.concatenate([groups.pool for groups in found])
    references = np.concatenate([groups.references for groups in found])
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


def _members(records: np.ndarray, index: np.ndarray, groups: np.ndarray) -> np.ndarray:
    members = np.empty(len(index), MEMBER)
    for name, _ in _IMAGE_FIELDS:
        members[name] = records[name][index]
    members["code_prefix"] = records["code"][index, 0]
    members["group"] = groups
    return members
