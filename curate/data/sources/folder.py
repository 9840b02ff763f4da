"""Images that are files of their own."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ... import storage
from ...hashing import key_of
from ...storage.ahead import map_ahead
from ...storage.inputs import read_input
from ..fields import with_row
from ..files import File, Locator, make_ref, out_of_reach, skipped
from ..formats import HEAD_BYTES, IMAGES, UNSUPPORTED_IMAGES, refusal, sniff, stem, suffix
from ..samples import Sample, Skipped
from ..unread import PEEK_BYTES, counted_as, needs_a_look, tally, unread, why_unread
from .base import Content, Kind, Scan

CUT_RADIUS = 350
"""Units hold at least this many files, and twice as many on average."""


def is_image(file: File) -> bool:
    """Whether a file is an image, by its extension or else by its first bytes."""
    if suffix(file.name) in IMAGES or suffix(file.name) in UNSUPPORTED_IMAGES:
        return True
    return file.size > 0 and sniff(storage.read_bytes(file.location, 0, HEAD_BYTES)) is not None


@dataclass(frozen=True)
class FilesUnit:
    """Loose files that are neighbours in order of name. Those that prove to be no images are reported or counted."""

    files: tuple[File, ...]
    stored: bool = False

    @cached_property
    def key(self) -> str:
        return key_of(self.files)

    @property
    def span(self) -> tuple[str, str]:
        return self.files[0].name, self.files[-1].name

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def read(self) -> Iterator[Sample | Skipped]:
        at_once = storage.take_many_requests(file.base for file in self.files)
        ignored = []
        for item in map_ahead(_examine, self.files, _bytes_read) if at_once else map(_examine, self.files):
            if isinstance(item, str):
                ignored.append(item)
            else:
                yield item
        yield from tally(self.files[0].base, ignored)


def _bytes_read(file: File) -> int:
    return file.size + sum(size for _, size, _ in file.sidecars)


def _examine(file: File) -> Sample | Skipped | str:
    """A file's sample, or why it has none. For one that is no picture, the kind that it is counted as."""
    try:
        if is_image(file):
            return _read(file)
        if reason := reason_to_report(file):
            return unread(file.base, file.name, reason)
    except OSError as error:
        return out_of_reach(file.base, file.name, error)
    return counted_as(file.name)


def reason_to_report(file: File) -> str | None:
    """Why a file that is not read as an image may hold some all the same. None if it does not."""
    head = storage.read_bytes(file.location, 0, PEEK_BYTES) if needs_a_look(file.name, file.size) else b""
    return why_unread(file.name, head)


def _read(file: File) -> Sample | Skipped:
    if reason := refusal(file.name, max([file.size, *(size for _, size, _ in file.sidecars)])):
        return skipped(file.base, file.name, reason)
    place: list = [ending for ending, _, _ in file.sidecars]
    if file.row:
        place.append(file.row)
    image = read_input(file.location)
    return Sample(make_ref("file", file, file.name, image, place), image, _fields(file.base, file.name, place))


def _fields(base: str, name: str, place: list) -> dict[str, bytes]:
    """Read an image's fields. `place` holds its sidecars as `File` names them, and then its row of a table, if any."""
    row = place[-1] if place and isinstance(place[-1], dict) else None
    sidecars = [(suffix(end), stem(name) + end) if isinstance(end, str) else end for end in place if end is not row]
    return with_row({field: read_input(storage.join(base, path)) for field, path in sidecars}, row)


def fetch_file(locator: Locator, fields: bool) -> Content:
    image = read_input(storage.join(locator.source, locator.member))
    return image, _fields(locator.source, locator.member, locator.place) if fields else {}


def _may_be_image(file: File) -> bool:
    try:
        return is_image(file)
    except OSError:
        return True  # its unit will report that it is out of reach


def file_units(files: Sequence[File], scan: Scan) -> list[FilesUnit]:
    """Runs of files in order of name; none if no file is an image."""
    if not any(map(_may_be_image, files)):
        return []
    return [FilesUnit(run) for run in in_runs(files, CUT_RADIUS)]


def in_runs(files: Sequence[File], radius: int) -> list[tuple[File, ...]]:
    files = sorted(files, key=lambda file: (file.name, file.base))
    bounds = [0, *_cuts(files, radius), len(files)]
    return [tuple(files[start:stop]) for start, stop in pairwise(bounds) if stop > start]


def _cuts(files: Sequence[File], radius: int) -> list[int]:
    """Content-defined chunking: a unit starts at each name whose hash is the least within `radius` names.

    With a fixed number of files a unit, one new file would shift every later unit and outdate its embeddings.
    """
    if len(files) <= 2 * radius:
        return []
    digests = (hashlib.blake2b(file.name.encode(errors="surrogateescape"), digest_size=4) for file in files)
    hashes = np.frombuffer(b"".join(each.digest() for each in digests), "<u4")
    least = np.lib.stride_tricks.sliding_window_view(hashes, 2 * radius + 1).min(axis=1)
    return (np.flatnonzero(least == hashes[radius:-radius]) + radius).tolist()


LOOSE_IMAGES = Kind(name="images", extensions=(), units=file_units, fetch_one={"file": fetch_file})
