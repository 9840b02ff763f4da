"""Reading users' inputs. From a store, they come ahead of need and through the command's cache.

A file that is read through comes in blocks at fixed offsets, so that readers which overlap share their downloads.
"""

import io
import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple, TypeVar, cast

from .. import storage
from ..hashing import key_of
from . import ahead, cache, s3_reads

T = TypeVar("T")

BLOCK = 2 << 20
PREFETCH_BYTES = 1 << 30
PREFETCH_ITEMS = 256
"""How far `prefetched` downloads into the cache ahead of the work."""
_LEAST_REQUEST = 1 << 16
_prefetch = ahead.Threads(16).ask


class Extent(NamedTuple):
    """Bytes `start` up to `end` of a file that holds `size`."""

    location: str
    size: int
    start: int
    end: int


def _request(location: str, start: int | None, end: int | None) -> bytes:
    return (s3_reads.read if location.startswith(("s3://", "s3a://")) else storage.read_bytes)(location, start, end)


def _cached(key: str, download: Callable[[], bytes]) -> bytes:
    kept = cache.current()
    data = kept.get(key) if kept else None
    if data is None:
        data = download()
        if kept:
            kept.put(key, data)
    return data


def read_input(location: str, start: int | None = None, end: int | None = None) -> bytes:
    """A whole file, or bytes `start` up to `end` of it. No more than that is downloaded."""
    if not storage.is_remote(location):
        return storage.read_bytes(location, start, end)
    if end is not None and (data := _from_blocks(location, start or 0, end)) is not None:
        return data
    return _cached(key_of(location, start, end), lambda: _request(location, start, end))


def _from_blocks(location: str, start: int, end: int) -> bytes | None:
    kept = cache.current()
    parts = []
    for first in _block_starts(start, end):
        begin = max(start, first)
        part = kept.get(key_of(location, first), begin - first, end - begin) if kept else None
        if part is None:
            return None
        parts.append(part)
    return b"".join(parts)


def _block_starts(start: int, end: int) -> range:
    return range(start - start % BLOCK, end, BLOCK) if end > start else range(0)


def _block(location: str, start: int, end: int) -> bytes:
    key = key_of(location, start)
    kept = cache.current()
    if not kept:
        return _request(location, start, end)
    if (data := kept.get(key)) is not None:
        return data
    with kept.turn(key):
        return _cached(key, lambda: _request(location, start, end))


class _RemoteInput(io.RawIOBase):
    """A remote file that is read in pieces: those that are expected, with the next ones ahead, or else as needed."""

    def __init__(self, location: str, size: int) -> None:
        self.location = location
        self.size = size
        self.position = 0
        self.expected: list[tuple[int, int]] = []
        """The start and end of each piece, in the order in which they will be read."""
        self.by_place: list[int] = []
        """Their numbers, in the order in which they lie."""
        self.asked: dict[tuple[int, int], ahead.Request[bytes]] = {}
        """The last used last. Some that were passed stay, since Parquet's columns are read in turns."""
        self.held = 0, b""
        self.ask = ahead.ask if storage.take_many_requests([location]) else ahead.Request

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, (0, self.position, self.size)[whence] + offset)
        return self.position

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self.position + size, self.size)
        parts = []
        while self.position < end:
            start, data = self.held
            if not start <= self.position < start + len(data):
                start, data = self.held = self._piece(end - self.position)
            part = data[self.position - start : end - start]
            if not part:  # the file has shrunk
                break
            parts.append(part)
            self.position += len(part)
        return b"".join(parts)

    def close(self) -> None:
        for request in self.asked.values():
            request.cancel()
        self.asked = {}
        super().close()

    def block_at(self, start: int) -> tuple[int, int]:
        return start, min(start + BLOCK, self.size)

    def _download(self, start: int, end: int) -> bytes:
        is_block = start % BLOCK == 0 and (start, end) == self.block_at(start)
        return (_block if is_block else read_input)(self.location, start, end)

    def _piece(self, wanted: int) -> tuple[int, bytes]:
        """The start and the bytes of a piece that holds the position."""
        before = bisect_right(self.by_place, self.position, key=lambda number: self.expected[number][0])
        if before and self.position < (piece := self.expected[self.by_place[before - 1]])[1]:
            self._ask_from(self.by_place[before - 1])
            return piece[0], self.asked[piece].result()
        if wanted >= BLOCK // 2 or self.size <= BLOCK:
            piece = self.block_at(self.position - self.position % BLOCK)
        else:
            piece = self.position, min(self.position + max(wanted, _LEAST_REQUEST), self.size)
        return piece[0], self._download(*piece)

    def _ask_from(self, number: int) -> None:
        room = ahead.AHEAD_BYTES
        for start, end in self.expected[number : number + ahead.REQUESTS]:
            request = self.asked.pop((start, end), None)
            self.asked[start, end] = request or self.ask(self._download, start, end)
            room -= end - start
            if room < BLOCK:
                break
        held = sum(end - start for start, end in self.asked)
        while held > 2 * ahead.AHEAD_BYTES or len(self.asked) > 2 * ahead.REQUESTS:
            start, end = next(iter(self.asked))
            self.asked.pop((start, end)).cancel()
            held -= end - start


def open_input(location: str, size: int | None = None) -> IO[bytes]:
    """A seekable binary file. Its `size`, if that is known, saves a request. Say with `expect` what will be read."""
    if not storage.is_remote(location):
        return storage.open_read(location)
    if size is None:
        size = int(_cached(key_of(location), lambda: b"%d" % storage.remote_size(location)))
    return cast(IO[bytes], _RemoteInput(location, size))


def expect(file: IO[bytes], ranges: Iterable[tuple[int, int]] | None = None, *, exact: bool = False) -> None:
    """Have a file from `open_input` read ahead in these ranges, each a start and an end; by default, in all of it.

    `exact` is for ranges that lie far apart, given in the order of reading. Others are widened to whole blocks.
    """
    if not isinstance(file, _RemoteInput):
        return
    within = [(start, min(end, file.size)) for start, end in ([(0, file.size)] if ranges is None else ranges)]
    if exact and file.size > BLOCK:
        file.expected = [(at, min(at + BLOCK, end)) for start, end in within for at in range(start, end, BLOCK)]
    else:
        file.expected = sorted({file.block_at(first) for start, end in within for first in _block_starts(start, end)})
    file.by_place = sorted(range(len(file.expected)), key=file.expected.__getitem__)


def prefetched(items: Iterable[T], extent_of: Callable[[T], Extent | None]) -> Iterator[T]:
    """The items, while the bytes of later ones are downloaded into the cache. So no work unit starts with a wait."""
    kept = cache.current()
    waiting: deque[tuple[T, list[ahead.Request]]] = deque()
    blocks = 0

    def keep(location: str, start: int, end: int) -> None:
        if kept and kept.limit:  # or else the command has ended
            _block(location, start, end)

    try:
        for item in items:
            extent = extent_of(item)
            requests = []
            most = 0
            if kept and kept.has_all_workers and extent and storage.take_many_requests([extent.location]):
                most = min(PREFETCH_BYTES, kept.limit // 4) // BLOCK
                starts = _block_starts(extent.start, min(extent.end, extent.size))[:most]
                requests = [_prefetch(keep, extent.location, at, min(at + BLOCK, extent.size)) for at in starts]
            waiting.append((item, requests))
            blocks += len(requests)
            while waiting and (not blocks or (requests and blocks > most) or len(waiting) > PREFETCH_ITEMS):
                blocks -= len(waiting[0][1])
                yield _hand_on(*waiting.popleft())
        while waiting:
            yield _hand_on(*waiting.popleft())
    finally:
        for each in waiting:
            _hand_on(*each)


def _hand_on(item: T, requests: list[ahead.Request]) -> T:
    """Leave to an item's reader what has not been asked for yet, and any error."""
    for request in requests:
        request.cancel()
    return item
