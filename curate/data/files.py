"""An input file, and what every kind of source derives from it: keys, ids and locators."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from .. import storage
from ..hashing import key_of
from ..storage.inputs import Extent
from .samples import Ref, Skipped, Unit

UNIT_BYTES = 64 << 20
UNIT_IMAGES = 2000
"""A container, such as a tar, is cut into work units of at most about this many images and UNIT_BYTES."""


class File(NamedTuple):
    """An input file as it was listed. Unit keys hash these values in this order."""

    base: str
    """The folder that the user gave, or the one that holds what they gave. Ids leave it out, so a pool can move."""
    name: str
    """Its exact path below `base`."""
    size: int
    stamp: str
    """Modification times or an ETag."""
    namesakes: int = 0
    """How many earlier files of its set have the same `name` under another `base`. It keeps their ids apart."""
    sidecars: tuple[tuple[str | tuple[str, str], int, str], ...] = ()
    """For a loose image: what follows its stem in each sidecar's name, with that file's size and stamp.

    A mask may lie elsewhere, and so has its name as a field and its path below `base` instead.
    """
    row: dict[str, Any] | None = None
    """The other cells of its row in a path list or a metadata file."""

    @property
    def location(self) -> str:
        return storage.join(self.base, self.name)

    def share(self, start: int, stop: int, whole: int) -> Extent:
        """About where the parts `start` up to `stop` lie, if the file is `whole` equal parts."""
        return Extent(self.location, self.size, self.size * start // whole, self.size * stop // whole)


def key_without_hub_stamps(unit: Unit) -> str | None:
    """For a unit on the Hugging Face hub: its key in the runs of up to 0.3.0, whose files there had no stamp."""

    def unstamped(file: File) -> File:
        if not file.base.startswith("hf://"):
            return file
        return file._replace(stamp="", sidecars=tuple((name, size, "") for name, size, _ in file.sidecars))

    fields = vars(unit)
    changed: dict[str, Any] = {name: unstamped(value) for name, value in fields.items() if isinstance(value, File)}
    if "files" in fields:
        changed["files"] = tuple(map(unstamped, fields["files"]))
    is_same = all(fields[name] == value for name, value in changed.items())
    return None if is_same else replace(cast(Any, unit), **changed).key


class Locator(NamedTuple):
    """A `Ref.locator`, unpacked."""

    kind: str
    """Chooses the function that reads the image again: `file`, `tar`, `tgz`, `row` and so on."""
    digest: str
    """A hash of the image's bytes."""
    place: Any
    """What that function needs to find the image and its fields, such as byte offsets. Any JSON value."""
    source: str
    """As in the ref, like `member`; but a name that is not UTF-8 is exact here and escaped there."""
    member: str

    @classmethod
    def of(cls, ref: Ref) -> "Locator":
        kind, image_digest, place, *exact = json.loads(ref.locator)
        return cls(kind, image_digest, place, *(exact or (ref.source, ref.member)))


def digest(data: bytes) -> str:
    """The hash of an image's bytes that ids and locators hold."""
    return hashlib.sha256(data).hexdigest()[:16]


def printable(name: str) -> str:
    r"""A name as valid UTF-8, with stray bytes written as `\xe9`."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def make_ref(kind: str, file: File, member: str, image: bytes, place: object, repeat: int = 0) -> Ref:
    """The id and locator of the image `member` of `file`. `kind` and `place` come back in its `Locator`.

    `repeat` counts the earlier members of the same name in that file, so that each gets an id of its own.
    """
    source = file.base if kind in ("file", "frame", "clip") else file.location
    image_digest = digest(image)
    shown = printable(source), printable(member)
    exact = () if shown == (source, member) else (source, member)
    locator = json.dumps([kind, image_digest, place, *exact], separators=(",", ":"))
    return Ref(key_of(file.name, member, image_digest, file.namesakes, repeat), *shown, locator)


def skipped(source: str, member: str, reason: str, *, retry: bool = False) -> Skipped:
    return Skipped(printable(source), printable(member), printable(reason), retry)


def out_of_reach(source: str, member: str, error: OSError) -> Skipped:
    """The record of a file that could not be read. A store that is down altogether stops the work instead."""
    if storage.is_remote(source) and not isinstance(error, FileNotFoundError | PermissionError):
        raise error
    return skipped(source, member, f"cannot be read: {error.strerror or type(error).__name__}", retry=True)


@dataclass(frozen=True)
class ProblemUnit:
    """A unit that only reports the inputs that could not be listed or opened."""

    problems: tuple[Skipped, ...]
    stored: bool
    span: tuple[str, str] = ("", "")
    size: int = 0

    @property
    def key(self) -> str:
        return key_of([(problem.source, problem.member, problem.reason) for problem in self.problems])

    def read(self) -> Iterator[Skipped]:
        yield from self.problems


class UnreadUnit(ProblemUnit):
    """Reports the files that listing left out for what they are. It has no embeddings file and enters no key."""
