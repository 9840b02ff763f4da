"""A shuffle: records are regrouped by partition between two maps over the workers.

Each task of the first map writes one scratch file, with one payload for each partition, and returns where each payload
lies. Each task of the second map reads the byte ranges of its own partitions from all of those files.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ... import storage
from ...scoring.neighbours.search import groups

BYTE_RANGE = np.dtype([("partition", np.int32), ("file", np.int32), ("start", np.int64), ("end", np.int64)])
"""Where one task's payload for one partition lies."""


def send(folder: str, file: int, payloads: Iterable[tuple[int, bytes]]) -> np.ndarray:
    """Write (partition, payload) pairs to the scratch file numbered `file`. Returns a `BYTE_RANGE` for each."""
    ranges = []
    with storage.writing(storage.join(folder, str(file))) as out:
        for partition, payload in payloads:
            start = out.tell()
            length = out.write(payload)
            ranges.append((partition, file, start, start + length))
    return np.array(ranges, BYTE_RANGE)


def receive(folder: str, ranges: np.ndarray) -> Iterator[bytes]:
    """The payload at each of these `BYTE_RANGE` records."""
    for _, file, start, end in ranges.tolist():
        yield storage.read_bytes(storage.join(folder, str(file)), start, end)


def receive_records(folder: str, ranges: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Payloads that hold records of `dtype`, as one array."""
    return np.frombuffer(b"".join(receive(folder, ranges)), dtype)


class Index:
    """The byte ranges that all tasks wrote, by partition."""

    def __init__(self, sent: Sequence[np.ndarray]) -> None:
        ranges = np.concatenate([np.empty(0, BYTE_RANGE), *sent])
        self._by_partition = {partition: ranges[index] for partition, index in groups(ranges["partition"])}

    @property
    def partitions(self) -> list[int]:
        """Those that were sent anything."""
        return list(self._by_partition)

    def of(self, *partitions: int) -> np.ndarray:
        """The `BYTE_RANGE` records of these partitions."""
        nothing = np.empty(0, BYTE_RANGE)
        return np.concatenate([self._by_partition.get(partition, nothing) for partition in partitions])
