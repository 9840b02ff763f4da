"""Heavy steps of the numeric core as jobs for the workers, whose results are kept until the stage is done."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ... import storage
from ...progress import progress
from ...scoring.neighbours.search import EXACT, IvfIndex, nearest
from ...selection.partitioned import Arrays
from ...storage.arrays import read_arrays, shared_arrays, write_arrays
from ...workers import Workers
from .array_cache import write_if_missing

T = TypeVar("T")

QUERIES = 65_536
"""Queries in one job of a search. A search that fits in one job runs in this process."""


@dataclass(frozen=True)
class JobCache:
    """Results lie in `folder` under a hash of their job, so a stopped stage repeats only what was unfinished."""

    workers: Workers
    folder: str

    def map(self, function: Callable[[T], Arrays], jobs: Iterable[T]) -> Iterator[Arrays]:
        """`Workers.map`, with each result cached. A job must name all that its result depends on."""
        return self.workers.map(partial(_once, self.folder, function), jobs)

    def nearest(
        self, queries: np.ndarray, base: np.ndarray, k: int, ivf: IvfIndex = EXACT
    ) -> tuple[np.ndarray, np.ndarray]:
        """`search.nearest`, split over the workers. The rows must be quantised, which makes them exact in float16."""
        if len(queries) <= QUERIES:
            return nearest(queries, base, k, ivf)
        index = self.hand_over({"base": base.astype(np.float16), **ivf._asdict()})
        blocks = (queries[start : start + QUERIES].astype(np.float16) for start in range(0, len(queries), QUERIES))
        jobs = ((self.hand_over({"rows": block}), index, k) for block in blocks)
        found = []
        with progress("Finding similar images", len(queries)) as advance:
            for result in self.map(_search, jobs):
                found.append(result)
                advance(len(result[0]))
        similarity, rows = map(np.concatenate, zip(*found, strict=True))
        return similarity, rows

    def discard(self) -> None:
        storage.remove(self.folder)

    def hand_over(self, arrays: Mapping[str, np.ndarray]) -> str:
        """Write `arrays` where workers can read them, and return that location."""
        location = _location(self.folder, arrays)
        write_if_missing(location, lambda: arrays)
        return location


def ivf_in(arrays: Mapping[str, np.ndarray]) -> IvfIndex:
    """The IVF index whose fields are among these named arrays."""
    return IvfIndex(*(arrays[name] for name in IvfIndex._fields))


def _location(folder: str, content: object) -> str:
    return storage.join(folder, f"{hashlib.sha256(pickle.dumps(content)).hexdigest()}.safetensors")


def _once(folder: str, function: Callable[[T], Arrays], job: T) -> Arrays:
    """The job's cached result, or else the one computed and cached now. This runs on a worker."""
    location = _location(folder, (function, job))
    if storage.exists(location):
        kept = read_arrays(location)
        return tuple(kept[str(place)] for place in range(len(kept)))
    result = function(job)
    write_arrays(location, {str(place): array for place, array in enumerate(result)})
    return result


def _search(job: tuple[str, str, int]) -> Arrays:
    queries_location, index_location, k = job
    queries = read_arrays(queries_location)["rows"]
    index = shared_arrays(index_location)
    return nearest(queries.astype(np.float32), index["base"].astype(np.float32), k, ivf_in(index))
