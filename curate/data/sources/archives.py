"""The samples of a tar or a zip, from the list of its members."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ..formats import IMAGES, MAX_BYTES, NEVER_IMAGES, UNSUPPORTED_IMAGES, sniff, stem, suffix
from ..membership import Annotation, annotations, free_name, is_housekeeping
from ..unread import ARCHIVE, HIDDEN, MASKS, PACKED, VIDEO, counted_as, why_unread
from .metadata_files import is_metadata_file, rows_by_image


class Member(NamedTuple):
    name: str
    offset: int
    """Where it starts in the archive; -1 for a sparse file, or a link to a file that the archive does not hold."""
    size: int
    is_image: bool
    unread_for: str | None = None
    """Why it is not read, if it is no image but may hold some."""

    @classmethod
    def of(cls, name: str, offset: int, size: int, head: bytes) -> "Member":
        """A member as its name and its first bytes show it."""
        is_image = has_image_name(name) or (suffix(name) not in NEVER_IMAGES and sniff(head) is not None)
        return cls(name, offset, size, is_image, None if is_image else why_unread(name, head))


def has_image_name(name: str) -> bool:
    return suffix(name) in IMAGES or suffix(name) in UNSUPPORTED_IMAGES


class ArchiveSample(NamedTuple):
    """An image in an archive. Saved indexes hold these values in this order."""

    name: str
    repeat: int
    """How many earlier members have the same name."""
    offset: int
    size: int
    fields: dict[str, tuple[int, int]]
    """The offset and size of each field, by name."""
    row: dict[str, Any] | None = None
    """The other cells of its row in a metadata file."""


class Contents(NamedTuple):
    """What an archive holds. Saved indexes hold these values in this order."""

    samples: list[ArchiveSample]
    problems: list[tuple[str, str]]
    """The name of each member that cannot be read, and the reason. The name is empty for the archive as a whole."""
    ignored: dict[str, int] = {}
    """How many members are not pictures of the set, by kind."""


def contents_of(location: str, members: Sequence[Member], read: Callable[[Member], bytes]) -> Contents:
    """Make a sample of each picture. The members that share its stem are its fields, wherever they lie."""
    visible = _visible(members)
    problems = [
        (member.name, "a link or sparse file whose data the archive does not hold")
        for member in visible
        if member.offset < 0 and (member.is_image or member.unread_for)
    ]
    whole = [member for member in visible if member.offset >= 0]
    samples, others, masks = _samples(whole)
    ignored = Counter({HIDDEN: len(members) - len(visible), MASKS: masks})
    names = {sample.name for sample in samples}
    rows: dict[str, dict[str, Any]] = {}
    for member, is_field in others:
        found = None
        if is_metadata_file(member.name) and member.size <= MAX_BYTES:
            found = rows_by_image(location, member.name, read(member), names)
        if found is not None:
            rows |= found
        # Arrays and documents may describe an image. A video or an archive that shares its name holds other ones.
        elif member.unread_for and (not is_field or member.unread_for in (VIDEO, ARCHIVE, PACKED)):
            problems.append((member.name, member.unread_for))
        elif not is_field:
            ignored[counted_as(member.name)] += 1
    if rows:
        samples = [sample._replace(row=rows.get(sample.name)) for sample in samples]
    return Contents(samples, problems, dict(+ignored))


def _visible(members: Sequence[Member]) -> list[Member]:
    """Without hidden and system files. The folder that holds all the others may have any name, as a location may."""
    paths = [(member, member.name.split("/")) for member in members]
    paths = [(member, steps) for member, steps in paths if not is_housekeeping(steps[-1]) and "__MACOSX" not in steps]
    top = len(posixpath.commonprefix([steps[:-1] for _, steps in paths]))
    return [member for member, steps in paths if not any(map(is_housekeeping, steps[top:-1]))]


def _exported_keys(members: Sequence[Member]) -> dict[str, str]:
    """The picture under each key of a shard that curate wrote. Any other image under that key is a field."""
    return {
        stem(first.name): first.name
        for first, second in pairwise(members)
        if first.is_image and re.fullmatch(r"[0-9a-f]{16}\.\w+", first.name)
        if second.name == f"{stem(first.name)}.json"
    }


def _webdataset_key(name: str) -> str:
    """A member's path up to the first dot of its base name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _samples(members: Sequence[Member]) -> tuple[list[ArchiveSample], list[tuple[Member, bool]], int]:
    """The samples; each member that is no image, with whether it became a field; and the number of annotations."""
    masks = annotations(dict.fromkeys(member.name for member in members if member.is_image))
    if exported := _exported_keys(members):
        for member in members:
            key = _webdataset_key(member.name)
            if member.is_image and exported.get(key, member.name) != member.name:
                masks[member.name] = Annotation(member.name[len(key) + 1 :], [exported[key]])
    samples = []
    rest = []
    by_stem: dict[tuple[str, int], list[ArchiveSample]] = defaultdict(list)
    by_key: dict[tuple[str, int], list[ArchiveSample]] = defaultdict(list)
    repeats: Counter[str] = Counter()
    for member in members:
        repeat = repeats[member.name]
        repeats[member.name] += 1
        if member.is_image and member.name not in masks:
            sample = ArchiveSample(member.name, repeat, member.offset, member.size, {})
            samples.append(sample)
            for prefix in {member.name, stem(member.name)}:
                by_stem[prefix, repeat].append(sample)
            by_key[_webdataset_key(member.name), repeat].append(sample)
        else:
            rest.append((member, repeat))
    others = []
    for member, repeat in rest:
        if mask := masks.get(member.name):
            for sample in (sample for name in mask.pictures for sample in by_stem.get((name, repeat), ())):
                sample.fields[free_name(mask.field, sample.fields)] = member.offset, member.size
            continue
        prefix = stem(member.name)
        while (prefix, repeat) not in by_stem and prefix != stem(prefix):
            prefix = stem(prefix)
        field = member.name[len(prefix) + 1 :].lower()
        described = by_stem.get((prefix, repeat), []) if field else []
        if field and not described and "." not in field:  # `1.json` belongs to both `1.left.jpg` and `1.right.jpg`
            described = by_key.get((prefix, repeat), [])
        for sample in described:
            sample.fields.setdefault(field, (member.offset, member.size))
        others.append((member, bool(described)))
    return samples, others, len(rest) - len(others)
