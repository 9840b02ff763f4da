"""Files that stages and workers hand each other, and telling whether one has changed."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import safetensors.numpy

from .. import storage
from ..errors import InputError


def file_key(location: str) -> str:
    """A hash of a file's content."""
    try:
        with storage.open_read(location) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no file {location}.") from None


def write_arrays(location: str, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors silently scrambles an array that is not in C order.
    storage.write_bytes(location, safetensors.numpy.save({k: np.array(v, order="C") for k, v in arrays.items()}))


def read_arrays(location: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(storage.read_bytes(location))


@lru_cache(maxsize=2)
def shared_arrays(location: str) -> dict[str, np.ndarray]:
    """`read_arrays`, once a process, for a file whose location holds the hash of its content. Do not change them."""
    return read_arrays(location)
