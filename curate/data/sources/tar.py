"""Images in tars, plain or gzip: WebDataset shards, or any archive of a folder."""

import functools
import gzip
import io
import math
import time
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import IO, cast

from ... import storage
from ...errors import InputError
from ...hashing import key_of
from ...storage import cache as downloads
from ...storage.inputs import Extent, expect, open_input, read_input
from ...storage.lock import locked
from ..fields import with_row
from ..files import UNIT_BYTES, UNIT_IMAGES, File, Locator, make_ref, out_of_reach, skipped
from ..formats import refusal
from ..samples import Sample, Skipped
from ..unread import tally
from .archives import ArchiveSample, Contents
from .base import Content, Kind, Scan
from .tar_index import GZIP_ERRORS, Damage, build_index, members

MANY_SHARDS = 100
"""With this many remote tars every worker has work, so a tar of up to a gigabyte stays a single unit."""
MAX_GZIP_UNITS = 16
"""Each unit of a gzip tar has to decompress all that comes before it, so more units mean more work."""
_DRIFT_BYTES = 1 << 29
"""Spans are widened by this much, so that they still overlap after edits have shifted an image within its tar."""
_PEEK_BYTES = 1 << 17
"""How much of a tar is read to estimate how many images it holds."""
_NEAR_BYTES = 1 << 16
"""Fields this close to their image come in the same ranged read."""
_WAIT_SECONDS = 0.2

Range = tuple[int, int]
"""Offset and size."""


@dataclass(frozen=True)
class TarUnit:
    """Number `part` of `parts` equal byte ranges of a tar. A worker indexes the tar, so listing need not read it."""

    file: File
    part: int
    parts: int
    cache: str | None
    stored: bool = False

    @property
    def key(self) -> str:
        return key_of(self.file, self.part, self.parts)

    @property
    def span(self) -> tuple[str, str]:
        first = max(self.part * self.size - _DRIFT_BYTES, 0)
        last = (self.part + 1) * self.size + _DRIFT_BYTES
        return f"{self.file.name}/{first:015d}", f"{self.file.name}/{last:015d}"

    @property
    def size(self) -> int:
        return self.file.size // self.parts

    @property
    def extent(self) -> Extent:
        return self.file.share(self.part, self.part + 1, self.parts)

    def read(self) -> Iterator[Sample | Skipped]:
        location = self.file.location
        is_whole = self.parts == 1
        try:
            # The pass for the index leaves a remote tar in the cache, where the pass for the images finds it.
            with downloads.at_hand(), _open(location, self.file.size, to_end=is_whole) as (kind, stream):
                if is_whole:
                    index = build_index(stream, location)
                else:
                    index = _shared_index(location, self.file.size, self.file.stamp, self.cache)
                yield from self._samples(kind, stream, index.samples)
        except GZIP_ERRORS:
            yield skipped(location, "", "the file changed while it was read", retry=True)
        except OSError as error:
            yield out_of_reach(location, "", error)
        else:
            if self.part == self.parts - 1:  # so that each problem is reported once
                yield from (skipped(location, *problem) for problem in index.problems)
                yield from tally(location, index.ignored)

    def _samples(self, kind: str, stream: IO[bytes], samples: list[ArchiveSample]) -> Iterator[Sample | Skipped]:
        end = samples[-1].offset + 1 if samples else 0
        offset_of = attrgetter("offset")
        start = bisect_left(samples, end * self.part // self.parts, key=offset_of)
        stop = bisect_left(samples, end * (self.part + 1) // self.parts, key=offset_of)
        wanted = []
        for sample in samples[start:stop]:
            if reason := refusal(sample.name, max([sample.size, *(size for _, size in sample.fields.values())])):
                yield skipped(self.file.location, sample.name, reason)
            else:
                wanted.append(sample)
        groups = [[(sample.offset, sample.size), *sample.fields.values()] for sample in wanted]
        expect(stream, ((offset, offset + size) for group in groups for offset, size in group))
        for sample, (image, *values) in zip(wanted, _read_forward(stream, groups), strict=True):
            # Where the image lies; then, if it has fields, where they lie relative to it, and their checksum;
            # and last its row of a metadata file, if it has one.
            place: list = [sample.offset, sample.size]
            if values or sample.row:
                relative = {name: (offset - sample.offset, size) for name, (offset, size) in sample.fields.items()}
                place += [relative, _checksum(values), *filter(None, [sample.row])]
            ref = make_ref(kind, self.file, sample.name, image, place, sample.repeat)
            yield Sample(ref, image, with_row(dict(zip(sample.fields, values, strict=True)), sample.row))


def tar_units(files: Sequence[File], scan: Scan) -> list[TarUnit]:
    many_remote = len(files) >= MANY_SHARDS and storage.is_remote(files[0].base)

    def units_of(file: File) -> list[TarUnit]:
        # An empty file is not looked into, because S3 refuses any byte range of an empty object.
        stays_whole = file.size == 0 or (many_remote and file.size <= 1 << 30)
        parts = 1 if stays_whole else _count_units(file)
        return [TarUnit(file, part, parts, scan.cache) for part in range(parts)]

    return scan.map(units_of, files)


def _count_units(file: File) -> int:
    """How many units a tar needs, from its size and from how many images its first bytes hold."""
    head = b""
    images = 0
    with suppress(OSError, Damage, *GZIP_ERRORS):
        with open_input(file.location, file.size) as stream:
            head = stream.read(_PEEK_BYTES)
        plain = head
        if _is_gzip(head):
            plain = zlib.decompressobj(wbits=31).decompress(head, 16 << 20)  # 31: expect a gzip header
        for member in members(io.BytesIO(plain)):
            is_hidden = member.name.rpartition("/")[2].startswith(".") or "__MACOSX/" in member.name
            images += member.is_image and not is_hidden
    estimated_images = images * file.size / max(len(head), 1)
    parts = max(1, math.ceil(file.size / UNIT_BYTES), math.ceil(estimated_images / UNIT_IMAGES))
    return min(parts, MAX_GZIP_UNITS) if _is_gzip(head) else parts


def _is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


@contextmanager
def _open(location: str, size: int | None = None, *, to_end: bool = False) -> Iterator[tuple[str, IO[bytes]]]:
    """Open a tar. Yields its locator kind (`tar`, or `tgz` if it is compressed) and its uncompressed stream."""
    with open_input(location, size) as file:
        if to_end:
            expect(file)
        packed = _is_gzip(file.read(2))
        file.seek(0)
        if packed:
            expect(file)
            yield "tgz", cast(IO[bytes], gzip.GzipFile(fileobj=file))
        else:
            yield "tar", file


@functools.lru_cache(maxsize=2)
def _shared_index(location: str, size: int, stamp: str, cache: str | None) -> Contents:
    """The index of a tar with several units. The first unit to need it saves it in `cache` for the others."""
    saved = cache and storage.join(cache, f"{key_of(location, size, stamp)}.json")
    with ExitStack() as stack:
        # Workers on several machines would each download all of the tar, so one does and the others wait for it.
        while saved and storage.is_remote(location) and not storage.exists(saved):
            try:
                stack.enter_context(locked(saved.removesuffix(".json")))
            except InputError:
                time.sleep(_WAIT_SECONDS)
                continue
            break
        if saved and storage.exists(saved):
            samples, *rest = storage.read_json(saved)
            return Contents([ArchiveSample(*sample) for sample in samples], *rest)
        with _open(location, size, to_end=True) as (_, stream):
            index = build_index(stream, location)
        if saved:
            with suppress(OSError):  # only time is lost, and a full disk must not pass for an unreadable tar
                storage.write_json(saved, index)
        return index


def _read_forward(stream: IO[bytes], groups: Sequence[Sequence[Range]]) -> Iterator[list[bytes]]:
    """The bytes of each group of ranges, in one forward pass: a gzip stream can only go back by starting over."""
    uses = Counter((offset, size) for group in groups for offset, size in group)
    ahead = iter(sorted(uses))
    held: dict[Range, bytes] = {}
    for group in groups:
        values = []
        for offset, size in group:
            while (offset, size) not in held:
                next_range = next(ahead)
                stream.seek(next_range[0])
                held[next_range] = stream.read(next_range[1])
            uses[offset, size] -= 1
            values.append(held[offset, size] if uses[offset, size] else held.pop((offset, size)))
        yield values


def _checksum(values: Sequence[bytes]) -> int:
    return zlib.crc32(b"".join(values))


def _ranges(locator: Locator, fields: bool) -> list[Range]:
    """Where a sample's image lies in its tar, followed by its fields if those are wanted."""
    offset, size, *rest = locator.place
    ranges = [(offset, size)]
    if rest and fields:
        ranges += [(offset + relative, length) for relative, length in rest[0].values()]
    return ranges


def _assemble(locator: Locator, fields: bool, values: list[bytes]) -> Content:
    """Name the bytes that were read from `_ranges`. Raises ValueError if the fields have changed."""
    image, *rest = values
    if not fields or len(locator.place) == 2:
        return image, {}
    if _checksum(rest) != locator.place[3]:
        raise ValueError("its fields differ")
    row = locator.place[4] if len(locator.place) > 4 else None
    return image, with_row(dict(zip(locator.place[2], rest, strict=True)), row)


def fetch_member(locator: Locator, fields: bool) -> Content:
    """One sample of a plain tar, by ranged reads."""
    ranges = _ranges(locator, fields)
    start = min(offset for offset, _ in ranges)
    end = max(offset + size for offset, size in ranges)
    if end - start <= sum(size for _, size in ranges) + _NEAR_BYTES:
        data = read_input(locator.source, start, end)
        return _assemble(locator, fields, [data[offset - start : offset - start + size] for offset, size in ranges])
    return _assemble(
        locator, fields, [read_input(locator.source, at, at + size) if size else b"" for at, size in ranges]
    )


def fetch_members(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    """Samples of one gzip tar, sorted by offset, in one pass."""
    with _open(locators[0].source) as (_, stream):
        groups = _read_forward(stream, [_ranges(locator, fields) for locator in locators])
        yield from (_assemble(locator, fields, values) for locator, values in zip(locators, groups, strict=True))


TARS = Kind(
    name="tars",
    extensions=("tar",),
    units=tar_units,
    fetch_one={"tar": fetch_member},
    fetch_many={"tgz": fetch_members},
    damage_errors=GZIP_ERRORS,
)
