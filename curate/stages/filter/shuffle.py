"""Regrouping records between two maps, through one scratch file for each task of the first."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ... import storage
from ...scoring.neighbours.search import groups

RECEIPT = np.dtype([("box", np.int32), ("file", np.int32), ("start", np.int64), ("end", np.int64)])


def send(folder: str, file: int, parcels: Iterable[tuple[int, bytes]]) -> np.ndarray:
    """Write (box, bytes) pairs. Returns `RECEIPT` records that say where each lies."""
    receipts = []
    with storage.writing(storage.join(folder, str(file))) as out:
        for box, data in parcels:
            start = out.tell()
            receipts.append((box, file, start, start + out.write(data)))
    return np.array(receipts, RECEIPT)


def receive(folder: str, receipts: np.ndarray) -> Iterator[bytes]:
    for _, file, start, end in receipts.tolist():
        yield storage.read_bytes(storage.join(folder, str(file)), start, end)


def receive_records(folder: str, receipts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(b"".join(receive(folder, receipts)), dtype)


class Receipts:
    """The receipts of all senders, by box."""

    def __init__(self, sent: Sequence[np.ndarray]) -> None:
        receipts = np.concatenate([np.empty(0, RECEIPT), *sent])
        self._by_box = {box: receipts[index] for box, index in groups(receipts["box"])}

    @property
    def boxes(self) -> list[int]:
        return list(self._by_box)

    def of(self, *boxes: int) -> np.ndarray:
        return np.concatenate([self._by_box.get(box, np.empty(0, RECEIPT)) for box in boxes])
