"""Stable hashes: of settings, for cache keys, and of image ids, for random draws that belong to an image."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np


def key_of(*parts: object) -> str:
    """Sixteen hexadecimal digits that change when any of the JSON-like `parts` does."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()


def id_numbers(ids: Iterable[str]) -> np.ndarray:
    """Image ids (sixteen hexadecimal digits each) as (N,) uint64, which sort in the same order."""
    return np.frombuffer(bytes.fromhex("".join(ids)), ">u8").astype(np.uint64)


def id_strings(numbers: np.ndarray) -> list[str]:
    """The inverse of `id_numbers`."""
    return [f"{number:016x}" for number in numbers.tolist()]


def uniform_by_id(ids: np.ndarray, rng_seed: int, purpose: str) -> np.ndarray:
    """One draw in [0, 1) for each uint64 id, which depends on no other id. Each `purpose` draws anew."""
    x = ids.astype(np.uint64) + np.uint64(int(key_of(rng_seed, purpose), 16))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # the SplitMix64 finaliser
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return ((x ^ (x >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
