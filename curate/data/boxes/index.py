"""Which boxes belong to an image. Sets that were annotated apart often use the same file names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from unicodedata import normalize

from ...errors import InputError
from ...storage import file_hash
from ..annotations.matching import Index
from ..formats import stem, suffix
from ..frame_sampling import is_video
from ..samples import Ref
from ..sources.kinds import CONTAINERS
from ..user_tables import Table, quoted
from .annotation import BoxFile, Entry, ImageBoxes
from .table import fits_only_as_centre

Homes = Mapping[str, Sequence[str]]
"""For each sheet whose names fit different images in several folders, the folders that it is about."""


@dataclass(frozen=True)
class Seen:
    """An embedded image."""

    ref: Ref
    digest: str
    width: int
    height: int
    boxes: int
    """How many of its boxes lie on it."""


@dataclass(frozen=True)
class Checked:
    unmatched: int
    """Entries that name no image."""
    notes: list[str]


class BoxIndex:
    """The boxes of several files, less those whose confidence is below the floor."""

    def __init__(self, files: Sequence[BoxFile], min_confidence: float) -> None:
        self.files = files
        self.min_confidence = min_confidence
        self._indexes = [file.index or _index_of(file) for file in files]
        self._by_place: dict[str, list[Entry]] = defaultdict(list)
        for entry in (entry for file in files for entry in file.entries):
            for place in entry.places:
                self._by_place[place].append(entry)
        self._spelling = _one_spelling(name for file in files for name in (*file.classes, *_labels_in(file)))

    @property
    def classes(self) -> dict[str, int]:
        """Every class with a number: its own, unless an earlier class has that."""
        numbers: dict[str, int] = {}
        labels = sorted(filter(None, self._spelling.values()))
        given = [pair for file in self.files for pair in file.classes.items()]
        for name, number in [*given, *((label, None) for label in labels)]:
            if number is None or number in numbers.values():
                number = max(numbers.values(), default=0) + 1
            numbers.setdefault(self._spelling[name] or name, number)
        return numbers

    def lookup(self, ref: Ref, homes: Homes) -> ImageBoxes | None:
        """None for an image that no file names. A name may fit several images, so `check` them all."""
        entries = self._entries(ref, homes)
        return self._joined(entries) if entries else None

    def homes(self, images: Iterable[tuple[Ref, int]]) -> dict[str, list[str]]:
        """From the images that are files of their own, each with its size. A copy has its original's boxes."""
        claims: dict[int, tuple[Entry, list[tuple[float, str, int]]]] = {}
        for ref, size in images:
            path = _path(ref)
            placed = self._at(path)
            for entry in placed or self._named(ref):
                closeness = float("inf") if placed else _closeness(entry.sheet, _folder(path))
                claims.setdefault(id(entry), (entry, []))[1].append((closeness, path, size))
        content = cache(file_hash)
        folders = defaultdict(set)
        disputed = set()
        for entry, claimants in claims.values():
            closest, path, size = max(claimants)
            for closeness, other, other_size in claimants:
                if other == path or (other_size == size and content(other) == content(path)):
                    folders[entry.sheet].add(_folder(other))
                elif closeness == closest:
                    raise _ambiguous(entry, other, path)
                else:
                    disputed.add(entry.sheet)
        return {sheet: sorted(folders[sheet]) for sheet in sorted(disputed)}

    def check(self, images: Iterable[Seen], homes: Homes, *, doubts_corners: bool = True) -> Checked:
        """Refuse a name that fits two images, a file that fits none, and centres that were taken for corners."""
        owners: dict[int, Seen] = {}
        doubtful = {file.location for file in self.files if file.may_give_centres and doubts_corners}
        lost = []
        for image in images:
            entries = self._entries(image.ref, homes)
            for entry in entries:
                owner = owners.setdefault(id(entry), image)
                if owner.digest != image.digest:
                    raise _ambiguous(entry, _path(owner.ref), _path(image.ref))
                if entry.sheet in doubtful and entry.found.in_pixels:
                    _refuse_centres(entry, image.width, image.height)
            if entries and owner is image:
                lost += [_path(image.ref)] * (len(self._joined(entries).boxes) - image.boxes)
        notes = []
        unmatched = 0
        for file in self.files:
            missing = [entry for entry in file.entries if id(entry) not in owners]
            if videos := [entry.name for entry in missing if is_video(entry.name)]:
                hint = f"{file.location} has boxes for whole videos, such as {quoted(videos[0])}. {_NAME_FRAMES}"
                if len(missing) == len(file.entries):
                    raise InputError(hint)
                notes.append(hint)
            if missing and len(missing) == len(file.entries):
                raise InputError(
                    f"No row of {file.location} names an image of this run (the first says "
                    f"{quoted(missing[0].name)}). Write ids, paths, file names or WebDataset keys."
                )
            unmatched += len(missing)
            if file.problems:
                notes.append(
                    f"Boxes that cannot be read were left out: {len(file.problems):,}, such as {file.problems[0]}"
                )
            if file.location in doubtful:
                notes.append(f"In {file.location}, x,y were read as top left corners. If they are centres, {_RENAME}")
        if lost:
            notes.append(
                f"Boxes that lie outside their image, or were drawn on one of another shape, were left out: "
                f"{len(lost):,}, such as one of {lost[0]}."
            )
        return Checked(unmatched, notes)

    def refuse_centres(self) -> None:
        """As far as it shows without the images' sizes."""
        for file in self.files:
            for entry in file.entries if file.may_give_centres else ():
                if not entry.found.in_pixels:
                    _refuse_centres(entry, 1, 1)

    def _joined(self, entries: list[Entry]) -> ImageBoxes:
        boxes = (box for entry in entries for box in entry.found.boxes)
        sure = [box for box in boxes if box.confidence is None or box.confidence >= self.min_confidence]
        return replace(entries[0].found, boxes=[replace(box, label=self._spelling[box.label]) for box in sure])

    def _entries(self, ref: Ref, homes: Homes) -> list[Entry]:
        """Those of the one sheet that is closest to the image."""
        path = _path(ref)
        folder = _folder(path)
        entries = self._at(path) or self._named(ref)
        if homes and suffix(ref.source) not in CONTAINERS:
            entries = [entry for entry in entries if entry.sheet not in homes or folder in homes[entry.sheet]]
        sheets = dict.fromkeys(entry.sheet for entry in entries)
        closest = max(sheets, key=lambda sheet: _closeness(sheet, folder), default=None)
        return [entry for entry in entries if entry.sheet == closest]

    def _at(self, path: str) -> list[Entry]:
        return self._by_place.get(path) or self._by_place.get(stem(path), [])

    def _named(self, ref: Ref) -> list[Entry]:
        """Where a file has both `a.jpg` and `night/a.jpg`, the longer name fits better."""
        named = []
        for file, index in zip(self.files, self._indexes, strict=True):
            entries = [file.entries[row] for row in index.lookup(ref)]
            depth = max((entry.name.count("/") for entry in entries), default=0)
            named += [entry for entry in entries if file.index or entry.name.count("/") == depth]
        return named


_NAME_FRAMES = "Those cannot be used: name each frame, as in walk.mp4#t=12.500, or use tiles."
_RENAME = "name the columns cx,cy. If they are corners, name them left,top."


def _refuse_centres(entry: Entry, width: float, height: float) -> None:
    if any(fits_only_as_centre(box.corners, width, height) for box in entry.found.boxes):
        raise InputError(
            f"In {entry.sheet}, a box of {quoted(entry.name)} runs out of its image, and would fit with x,y as its "
            f"centre. If they are centres, as YOLO's are, {_RENAME}"
        )


def _ambiguous(entry: Entry, one: str, other: str) -> InputError:
    return InputError(
        f"In {entry.sheet}, {quoted(entry.name)} could be {one} or {other}. Put the boxes into the folder of their "
        "images, or write enough of the path to tell them apart."
    )


def _labels_in(file: BoxFile) -> list[str]:
    return sorted({box.label for entry in file.entries for box in entry.found.boxes if box.label})


def _one_spelling(labels: Iterable[str]) -> dict[str | None, str | None]:
    """`Fox` in one file and `fox` in the next are one class, spelt as it is first. Single letters stay apart."""
    first: dict[str, str] = {}
    spelling: dict[str | None, str | None] = {None: None}
    for label in labels:
        spelling[label] = first.setdefault(normalize("NFKC", label).casefold(), label) if len(label) > 1 else label
    return spelling


def _index_of(file: BoxFile) -> Index:
    rows = [[entry.name] for entry in file.entries]
    return Index(Table(file.location, ["path"], rows, list(range(len(rows)))))


def _path(ref: Ref) -> str:
    return f"{ref.source.rstrip('/')}/{ref.member}"


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


@lru_cache(maxsize=1 << 16)
def _closeness(sheet: str, folder: str) -> int:
    """The number of words that two paths share, as `annotations/instances_val.json` and `images/val` do."""
    a, b = (Counter(re.findall(r"[^\W_]+", path.casefold())) for path in (sheet, folder))
    return (a & b).total()
