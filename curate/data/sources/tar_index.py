"""Where a tar's images and their fields lie, from one forward pass over its headers.

`tarfile` parses each header block, but the loop over them and the PAX and GNU extensions are written here. The loop
of `tarfile` is no faster, and it hides damage: it takes a tar that is cut or damaged at a header for a whole one, and
may pass over a damaged PAX record, which renames the image.
"""

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO

from ..formats import IMAGES, stem, suffix
from ..unread import PEEK_BYTES, by_content, needs_a_look
from .archives import ArchiveSample, Contents, Member, contents_of, has_image_name

BLOCK = tarfile.BLOCKSIZE
GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_MAX_HEADER_BYTES = 16 << 20
_EXTENSION_TYPES = (
    tarfile.XHDTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
"""Headers that describe the next member, such as its long name."""
_REGULAR_TYPES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)


class Damage(Exception):
    """The tar cannot be read beyond this point."""

    def __init__(self, reason: str, member: str = "") -> None:
        self.reason = reason
        self.member = member


def build_index(file: IO[bytes], location: str) -> Contents:
    """The samples are in order of offset."""
    found: list[Member] = []
    damage = None
    try:
        found.extend(members(file))
    except Damage as error:
        damage = error
    except GZIP_ERRORS as error:
        damage = Damage(f"the gzip file is cut short or damaged: {error}")

    def read(member: Member) -> bytes:
        file.seek(member.offset)
        return file.read(member.size)

    samples, problems, ignored = contents_of(location, found, read)
    if damage:
        if samples and _lacks_fields(samples, damage.member):
            problems.append((samples.pop().name, "the tar is cut short within this sample"))
        problems.append((damage.member, damage.reason))
    return Contents(sorted(samples, key=lambda sample: sample.offset), problems, ignored)


def _lacks_fields(samples: list[ArchiveSample], cut_member: str) -> bool:
    """Whether the cut took a field of the last sample: it fell in one, or the sample before has more fields."""
    last = samples[-1]
    if cut_member:
        return suffix(cut_member) not in IMAGES and cut_member.startswith(stem(last.name) + ".")
    return len(samples) > 1 and last.fields.keys() < samples[-2].fields.keys()


def members(file: IO[bytes]) -> Iterator[Member]:
    """The whole files of a tar, or of several tars joined end to end. Raises `Damage` unless it ends properly."""
    position = 0
    zero_blocks = 0
    extended: dict[str, str] = {}
    places: dict[str, Member] = {}
    while len(block := file.read(BLOCK)) == BLOCK:
        position += BLOCK
        if not block.strip(b"\0"):
            zero_blocks += 1
            continue
        zero_blocks = 0
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            size = int(extended.get("size", header.size))
            if size < 0:
                raise ValueError
            if header.type in _EXTENSION_TYPES:
                extended |= _extension(header, file)
                position += _padded(header.size)
                continue
        except (tarfile.HeaderError, ValueError) as error:
            if position > BLOCK:
                raise Damage(f"the tar is damaged at byte {position - BLOCK:,}") from error
            raise Damage(_what_else(block) or "not a tar file") from error
        name = extended.get("GNU.sparse.name", extended.get("path", header.name)).removeprefix("./")
        start = position
        member = Member.of(name, -1, 0, b"")
        if header.islnk() or header.issym():
            folder = posixpath.dirname(name) if header.issym() else ""
            target = posixpath.normpath(posixpath.join(folder, extended.get("linkpath", header.linkname)))
            member = places.get(target, member)._replace(name=name)
        elif not header.isdir():
            head = file.read(min(size, PEEK_BYTES)) if not has_image_name(name) and needs_a_look(name, size) else b""
            position += _padded(size)
            if not _reaches(file, start + size):
                raise Damage("the tar is cut short in this member", name)
            file.read(position - start - size)
            if header.type in _REGULAR_TYPES and not any(key.startswith("GNU.sparse") for key in extended):
                member = places[name] = Member.of(name, start, size, head)
        extended = {}
        if not header.isdir():
            yield member
    if not position and (other := _what_else(block)):
        raise Damage(other)
    if zero_blocks < 2:
        raise Damage("the tar is cut short: it has no end marker" if position or block else "the file is empty")


def _what_else(first_block: bytes) -> str | None:
    """What a file that is called a tar really is, if its first bytes show that."""
    return None if first_block[257:262] == b"ustar" else by_content(first_block)


def _padded(size: int) -> int:
    """A size rounded up to whole blocks."""
    return size + -size % BLOCK


def _reaches(file: IO[bytes], end: int) -> bool:
    """Move forward to `end`. Returns False if the file is shorter."""
    if end > 1 << 43:  # a damaged size, which the system would refuse to seek to
        return False
    if file.tell() < end:
        file.seek(end - 1)
        return len(file.read(1)) == 1
    return True


def _extension(header: tarfile.TarInfo, file: IO[bytes]) -> dict[str, str]:
    """What a PAX or GNU extension header says about the next member."""
    if not 0 <= header.size <= _MAX_HEADER_BYTES:
        raise ValueError
    data = file.read(_padded(header.size))[: header.size]
    if len(data) < header.size or header.type == tarfile.XGLTYPE:
        return {}
    if header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
        key = "path" if header.type == tarfile.GNUTYPE_LONGNAME else "linkpath"
        return {key: data.rstrip(b"\0").decode(errors="surrogateescape")}
    records = {}  # each is written as "LENGTH KEY=VALUE\n"
    start = 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if end <= space:
            raise ValueError
        key, _, value = data[space + 1 : end - 1].decode(errors="surrogateescape").partition("=")
        records[key] = value
        start = end
    return records
