"""Named arrays in safetensors files, which stages and workers hand each other."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import safetensors.numpy

from .. import storage


def write_arrays(location: str, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors silently scrambles an array that is not in C order.
    storage.write_bytes(location, safetensors.numpy.save({k: np.array(v, order="C") for k, v in arrays.items()}))


def read_arrays(location: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(storage.read_bytes(location))


@lru_cache(maxsize=2)
def shared_arrays(location: str) -> dict[str, np.ndarray]:
    """`read_arrays` with a cache, for files that never change under one name. Callers must not edit the arrays."""
    return read_arrays(location)
