"""Images that are files of their own."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ... import storage
from ...hashing import key_of
from ..fields import row_fields
from ..files import File, Locator, make_ref, out_of_reach, skipped
from ..formats import HEAD_BYTES, IMAGES, UNSUPPORTED_IMAGES, refusal, sniff, stem, suffix
from ..samples import Sample, Skipped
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
    """Loose files that are neighbours in order of name. Those that prove to be no images are passed over."""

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
        for file in self.files:
            try:
                if item := _read(file):
                    yield item
            except OSError as error:
                yield out_of_reach(file.base, file.name, error)


def _read(file: File) -> Sample | Skipped | None:
    if not is_image(file):
        return None
    if reason := refusal(file.name, max([file.size, *(size for _, size, _ in file.sidecars)])):
        return skipped(file.base, file.name, reason)
    place: list = [ending for ending, _, _ in file.sidecars]
    if file.row:
        place.append(file.row)
    image = storage.read_bytes(file.location)
    return Sample(make_ref("file", file, file.name, image, place), image, _fields(file.location, place))


def _fields(location: str, place: list) -> dict[str, bytes]:
    """Read an image's fields. `place` holds its sidecars' endings, then its row of a path list if it has one."""
    fields = {suffix(end): storage.read_bytes(stem(location) + end) for end in place if isinstance(end, str)}
    row = place[-1] if place else None
    if isinstance(row, dict):
        if "json" in fields:
            fields["row.json"] = json.dumps(row).encode()
        fields = row_fields(row) | fields
    return fields


def fetch_file(locator: Locator, fields: bool) -> Content:
    location = storage.join(locator.source, locator.member)
    return storage.read_bytes(location), _fields(location, locator.place) if fields else {}


def _may_be_image(file: File) -> bool:
    try:
        return is_image(file)
    except OSError:
        return True  # its unit will report that it is out of reach


def file_units(files: Sequence[File], scan: Scan) -> list[FilesUnit]:
    """Runs of files in order of name; none if no file is an image."""
    if not any(map(_may_be_image, files)):
        return []
    files = sorted(files, key=lambda file: (file.name, file.base))
    bounds = [0, *_cuts(files), len(files)]
    return [FilesUnit(tuple(files[start:stop])) for start, stop in pairwise(bounds) if stop > start]


def _cuts(files: Sequence[File]) -> list[int]:
    """Content-defined chunking: a unit starts at each name whose hash is the least within CUT_RADIUS names.

    With a fixed number of files a unit, one new file would shift every later unit and outdate its embeddings.
    """
    if len(files) <= 2 * CUT_RADIUS:
        return []
    digests = (hashlib.blake2b(file.name.encode(errors="surrogateescape"), digest_size=4) for file in files)
    hashes = np.frombuffer(b"".join(each.digest() for each in digests), "<u4")
    least = np.lib.stride_tricks.sliding_window_view(hashes, 2 * CUT_RADIUS + 1).min(axis=1)
    return (np.flatnonzero(least == hashes[CUT_RADIUS:-CUT_RADIUS]) + CUT_RADIUS).tolist()


LOOSE_IMAGES = Kind(name="images", extensions=(), units=file_units, fetch_one={"file": fetch_file})
