"""The filters' tasks keep their results in the scratch folder, so a stopped run repeats only unfinished ones."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import metadata
from typing import TypeVar

import numpy as np

from ... import storage
from ...hashing import key_of
from ...runfolder import paths
from ...runfolder.record import Run
from ...settings.keys import hashed
from ...workers import Workers
from .batches import Batch

T = TypeVar("T")
Arrays = tuple[np.ndarray, ...]

MARKER = "current"
"""Names the scratch folder that is whole. It is deleted before anything else, since a deletion too may be stopped."""


def scratch_for(run: Run, batches: list[Batch]) -> str:
    """The scratch folder for these images and settings. Any other is deleted.

    Its name settles every byte in it, so tasks that a killed client has left running on a cluster do no harm.
    """
    files = [(batch.tier, batch.number, file.name, file.content) for batch in batches for file in batch.files]
    name = key_of(files, hashed(run.settings.filter), metadata.version("open-world-curate"))
    marker = run.path(paths.FILTER_SCRATCH, MARKER)
    if not storage.exists(marker) or storage.read_bytes(marker) != name.encode():
        discard_scratch(run)
        storage.write_bytes(marker, name.encode())
    return run.path(paths.FILTER_SCRATCH, name)


def discard_scratch(run: Run) -> None:
    storage.remove(run.path(paths.FILTER_SCRATCH, MARKER))
    storage.remove(run.path(paths.FILTER_SCRATCH))


def map_once(folder: str, workers: Workers, function: Callable[[T], Arrays], items: Iterable[T]) -> Iterator[Arrays]:
    """`workers.map` with each result kept in `folder` under its number. The items must come in a fixed order."""
    return workers.map(partial(_once, folder, function), enumerate(items))


def _once(folder: str, function: Callable[[T], Arrays], task: tuple[int, T]) -> Arrays:
    number, item = task
    location = storage.join(folder, f"{number}.npz")  # safetensors cannot hold records
    if storage.exists(location):
        return tuple(np.load(io.BytesIO(storage.read_bytes(location)), allow_pickle=False).values())
    result = function(item)
    with storage.writing(location) as file:
        np.savez(file, *result)
    return result
