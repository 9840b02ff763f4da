"""Arrays that are costly to compute, kept in the run folder so that no later command computes them again."""

from collections.abc import Callable, Mapping

import numpy as np

from ... import storage
from ...storage.arrays import write_arrays


def write_if_missing(location: str, compute: Callable[[], Mapping[str, np.ndarray]]) -> bool:
    """Write `compute()` to a safetensors file, unless the file is there. Returns whether it computed.

    The location must hold a hash of all that the arrays depend on. A file appears whole or not at all, so one that
    is there needs no check.
    """
    if storage.exists(location):
        return False
    write_arrays(location, compute())
    return True
