"""Where a tar's images and their fields lie, from one forward pass over its headers.

`tarfile` parses each header block, but the loop over them and the PAX and GNU extensions are written here. The loop
of `tarfile` is no faster, and it hides damage: it takes a tar that is cut or damaged at a header for a whole one, and
may pass over a damaged PAX record, which renames the image.
"""

import gzip
import posixpath
import tarfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

from ..formats import HEAD_BYTES, IMAGES, NEVER_IMAGES, UNSUPPORTED_IMAGES, sniff, stem, suffix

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
_ANNOTATIONS = frozenset({"seg", "segmentation", "mask", "masks", "depth", "normal", "normals", "label", "alpha"})
"""`1.seg.png` is a field of `1.jpg`, whereas `1.edited.png` is an image of its own."""


class Member(NamedTuple):
    name: str
    offset: int
    """Where its data start in the tar; -1 for a sparse file, or a link to a file that the tar does not hold."""
    size: int
    is_image: bool


class TarSample(NamedTuple):
    """An image in a tar. Saved indexes hold these values in this order."""

    name: str
    repeat: int
    """How many earlier members have the same name."""
    offset: int
    size: int
    fields: dict[str, tuple[int, int]]
    """The offset and size of each field, by name."""


class TarIndex(NamedTuple):
    samples: list[TarSample]
    """In order of offset."""
    problems: list[tuple[str, str]]
    """The name of each member that cannot be read, and the reason. The name is empty for the tar as a whole."""


class Damage(Exception):
    """The tar cannot be read beyond this point."""

    def __init__(self, reason: str, member: str = "") -> None:
        self.reason = reason
        self.member = member


def build_index(file: IO[bytes]) -> TarIndex:
    found: list[Member] = []
    damage = None
    try:
        found.extend(members(file))
    except Damage as error:
        damage = error
    except GZIP_ERRORS as error:
        damage = Damage(f"the gzip file is cut short or damaged: {error}")
    samples = _group([member for member in found if member.offset >= 0])
    problems = [
        (member.name, "a link or sparse file whose data the tar does not hold")
        for member in found
        if member.offset < 0 and member.is_image
    ]
    if damage:
        if samples and _lacks_fields(samples, damage.member):
            problems.append((samples.pop().name, "the tar is cut short within this sample"))
        problems.append((damage.member, damage.reason))
    return TarIndex(sorted(samples, key=lambda sample: sample.offset), problems)


def _lacks_fields(samples: list[TarSample], cut_member: str) -> bool:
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
            reason = f"the tar is damaged at byte {position - BLOCK:,}" if position > BLOCK else "not a tar file"
            raise Damage(reason) from error
        name = extended.get("GNU.sparse.name", extended.get("path", header.name)).removeprefix("./")
        kind = suffix(name)
        start = position
        is_image = kind in IMAGES or kind in UNSUPPORTED_IMAGES
        member = Member(name, -1, 0, is_image)
        if header.islnk() or header.issym():
            folder = posixpath.dirname(name) if header.issym() else ""
            target = posixpath.normpath(posixpath.join(folder, extended.get("linkpath", header.linkname)))
            member = places.get(target, member)._replace(name=name)
        elif not header.isdir():
            head = file.read(min(size, HEAD_BYTES))
            position += _padded(size)
            if not _reaches(file, start + size):
                raise Damage("the tar is cut short in this member", name)
            file.read(position - start - size)
            if header.type in _REGULAR_TYPES and not any(key.startswith("GNU.sparse") for key in extended):
                is_image = is_image or (kind not in NEVER_IMAGES and sniff(head) is not None)
                member = places[name] = Member(name, start, size, is_image)
        extended = {}
        if not header.isdir() and not posixpath.basename(name).startswith(".") and "__MACOSX/" not in name:
            yield member
    if zero_blocks < 2:
        raise Damage("the tar is cut short: it has no end marker" if position or block else "the file is empty")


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


def webdataset_key(name: str) -> str:
    """A member's path up to the first dot of its base name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _group(found: list[Member]) -> list[TarSample]:
    """Make a sample of each image. The members that share its stem are its fields, wherever they lie in the tar."""
    stems = {stem(member.name) for member in found if member.is_image}
    samples = []
    others = []
    by_stem: dict[tuple[str, int], list[TarSample]] = defaultdict(list)
    by_key: dict[tuple[str, int], list[TarSample]] = defaultdict(list)
    repeats: Counter[str] = Counter()
    for member in found:
        repeat = repeats[member.name]
        own_stem = stem(member.name)
        repeats[member.name] += 1
        annotates_image = suffix(own_stem) in _ANNOTATIONS and stem(own_stem) in stems
        if member.is_image and not annotates_image:
            sample = TarSample(member.name, repeat, member.offset, member.size, {})
            samples.append(sample)
            for prefix in {member.name, own_stem}:
                by_stem[prefix, repeat].append(sample)
            by_key[webdataset_key(member.name), repeat].append(sample)
        else:
            others.append((member, repeat))
    for member, repeat in others:
        prefix = stem(member.name)
        while (prefix, repeat) not in by_stem and prefix != stem(prefix):
            prefix = stem(prefix)
        field = member.name[len(prefix) + 1 :].lower()
        if not field:
            continue
        described = by_stem.get((prefix, repeat), [])
        if not described and "." not in field:  # `1.json` belongs to both `1.left.jpg` and `1.right.jpg`
            described = by_key.get((prefix, repeat), [])
        for sample in described:
            sample.fields.setdefault(field, (member.offset, member.size))
    return samples
