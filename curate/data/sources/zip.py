"""Images in zip files.

A zip's directory is read once, when the inputs are listed. Work units and locators hold where their members lie, so
that no worker reads it again: that takes seconds for a million members.
"""

import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from ...errors import InputError
from ...hashing import key_of
from ...storage.inputs import Extent, expect, open_input
from ..fields import with_row
from ..files import UNIT_BYTES, UNIT_IMAGES, File, Locator, make_ref, out_of_reach, skipped
from ..formats import refusal
from ..samples import Sample, Skipped, Unit
from ..unread import PEEK_BYTES, by_content, needs_a_look, tally, unread
from .archives import ArchiveSample, Member, contents_of, has_image_name
from .base import Content, Kind, Scan

_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""What stands before a member's data: a signature, and last the lengths of its name and extra field."""
_EXTRA_BYTES = 64
"""Room for a usual extra field. A longer one costs another request to a store."""
_DENSE = 0.9
"""A unit whose members fill this share of the bytes from its first to its last is downloaded as one stretch."""
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)


class Entry(NamedTuple):
    """Where a member lies, and how it is packed. Locators hold these values in this order."""

    offset: int
    packed_size: int
    size: int
    method: int
    checksum: int

    def read(self, stream: IO[bytes], most: int | None = None) -> bytes:
        stream.seek(self.offset)
        signature, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
        if signature != b"PK\x03\x04":
            raise zipfile.BadZipFile("it is not where the zip's directory says")
        stream.seek(self.offset + _LOCAL_HEADER.size + sum(lengths))
        info = zipfile.ZipInfo("the member")
        _, info.compress_size, info.file_size, info.compress_type, info.CRC = self
        try:
            return zipfile.ZipExtFile(stream, "r", info).read(most or self.size + 1)
        except OSError as error:
            if str(error) == "Invalid data stream":  # how bz2 reports damage
                raise zipfile.BadZipFile(error) from error
            raise


class ZipSample(NamedTuple):
    name: str
    repeat: int
    place: list
    """The image's `Entry`, those of its fields by name, and its row in a metadata file or None."""

    @property
    def sizes(self) -> list[int]:
        return [self.place[0].size, *(entry.size for entry in self.place[1].values())]


@dataclass(frozen=True)
class ZipUnit:
    """Samples of one zip that are neighbours in order of name."""

    file: File
    samples: tuple[ZipSample, ...]
    stored: bool = False

    @property
    def key(self) -> str:
        return key_of(self.file, self.samples)

    @property
    def span(self) -> tuple[str, str]:
        return f"{self.file.name}/{self.samples[0].name}", f"{self.file.name}/{self.samples[-1].name}"

    @property
    def size(self) -> int:
        return sum(sum(sample.sizes) for sample in self.samples)

    @property
    def in_order_of_place(self) -> list[ZipSample]:
        return sorted(self.samples, key=lambda sample: sample.place[0])

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return [each for sample in self.in_order_of_place for each in _ranges(sample.name, sample.place, True)]

    @property
    def extent(self) -> Extent | None:
        """None if the members are scattered, as in a zip that was not written in order of name."""
        starts, ends = zip(*self.ranges, strict=True)
        is_dense = sum(ends) - sum(starts) >= _DENSE * (max(ends) - min(starts))
        return Extent(self.file.location, self.file.size, min(starts), max(ends)) if is_dense else None

    def read(self) -> Iterator[Sample | Skipped]:
        location = self.file.location
        try:
            with open_input(location, self.file.size) as stream:
                expect(stream, self.ranges, exact=not self.extent)
                for sample in self.in_order_of_place:
                    yield self._sample(stream, sample)
        except OSError as error:
            yield out_of_reach(location, "", error)

    def _sample(self, stream: IO[bytes], sample: ZipSample) -> Sample | Skipped:
        if reason := refusal(sample.name, max(sample.sizes)):
            return skipped(self.file.location, sample.name, reason)
        try:
            image, fields = _content(stream, sample.place, True)
        except _DAMAGE as error:
            return skipped(self.file.location, sample.name, f"the zip is damaged here: {error}")
        return Sample(make_ref("zip", self.file, sample.name, image, sample.place, sample.repeat), image, fields)


def _ranges(name: str, place: list, fields: bool) -> list[tuple[int, int]]:
    """About where an image and its fields start and end, with their headers."""
    header = _LOCAL_HEADER.size + len(name.encode(errors="replace")) + _EXTRA_BYTES
    entries = [place[0], *(place[1].values() if fields else ())]
    return [(offset, offset + header + packed_size) for offset, packed_size, *_ in entries]


def _content(stream: IO[bytes], place: list, fields: bool) -> Content:
    image, others, row = place
    data = Entry(*image).read(stream)
    if not fields:
        return data, {}
    return data, with_row({name: Entry(*entry).read(stream) for name, entry in others.items()}, row)


def fetch_member(locator: Locator, fields: bool) -> Content:
    with open_input(locator.source) as stream:
        expect(stream, _ranges(locator.member, locator.place, fields), exact=True)
        return _content(stream, locator.place, fields)


def zip_units(files: Sequence[File], scan: Scan) -> list[Unit | Skipped]:
    return scan.map(_file_units, files)


def _file_units(file: File) -> Sequence[Unit | Skipped]:
    try:
        with open_input(file.location, file.size) as stream:
            try:
                return _listed(file, stream)
            except (*_DAMAGE, ValueError, NotImplementedError) as error:
                if isinstance(error, InputError):
                    raise
                stream.seek(0)
                head = stream.read(PEEK_BYTES)
    except OSError as error:
        return [out_of_reach(file.location, "", error)]
    if head.startswith(b"PK"):
        return [unread(file.location, "", "the zip is cut short, damaged or one part of several")]
    return [unread(file.location, "", by_content(head) or "not a zip file")]


def _listed(file: File, stream: IO[bytes]) -> list[Unit | Skipped]:
    entries = {}
    members = []
    locked = {}
    for info in zipfile.ZipFile(stream).infolist():
        name = _name(info)
        if name.endswith("/"):
            continue
        if info.header_offset < 0 or info.volume:
            raise zipfile.BadZipFile
        entry = Entry(info.header_offset, info.compress_size, info.file_size, info.compress_type, info.CRC)
        entries[entry.offset] = entry
        head = b""
        if info.flag_bits & _ENCRYPTED:
            locked[name] = "the zip needs a password: unpack it"
        elif entry.method not in _METHODS:
            locked[name] = "packed by a method that is not read, such as Deflate64: unpack the zip"
        elif not has_image_name(name) and needs_a_look(name, entry.size):
            with suppress(*_DAMAGE):
                head = entry.read(stream, PEEK_BYTES)
        is_missing = name in locked or stat.S_ISLNK(info.external_attr >> 16)
        members.append(Member.of(name, -1 if is_missing else entry.offset, entry.size, head))
    contents = contents_of(file.location, members, lambda member: entries[member.offset].read(stream))
    samples = [_with_entries(sample, entries) for sample in sorted(contents.samples, key=lambda sample: sample[:2])]
    problems = [unread(file.location, name, locked.get(name, reason)) for name, reason in contents.problems]
    return [*_cut(file, samples), *problems, *tally(file.location, contents.ignored)]


def _name(info: zipfile.ZipInfo) -> str:
    """A member's path. macOS and Linux write UTF-8 without saying so, and some Windows programs write backslashes."""
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def _with_entries(sample: ArchiveSample, entries: dict[int, Entry]) -> ZipSample:
    fields = {name: entries[offset] for name, (offset, _) in sample.fields.items()}
    place: list[Any] = [entries[sample.offset], fields, sample.row]
    return ZipSample(sample.name, sample.repeat, place)


def _cut(file: File, samples: list[ZipSample]) -> Iterator[ZipUnit]:
    start = 0
    size = 0
    for stop, sample in enumerate(samples, 1):
        size += sum(sample.sizes)
        if size >= UNIT_BYTES or stop - start == UNIT_IMAGES or stop == len(samples):
            yield ZipUnit(file, tuple(samples[start:stop]))
            start = stop
            size = 0


ZIPS = Kind(name="zips", extensions=("zip",), units=zip_units, fetch_one={"zip": fetch_member}, damage_errors=_DAMAGE)
