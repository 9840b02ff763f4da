"""Which image files are pictures of a set. Folders and archives follow the same rules, which go by names alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from .formats import stem, suffix

_HOUSEKEEPING = re.compile(
    r"""(?ix)
    \.(?!\.?$).*
    | __MACOSX | Network\ Trash\ Folder | Temporary\ Items | .*\.lrdata | .*\.thm
    | \$RECYCLE\.BIN | (?-i:RECYCLER) | System\ Volume\ Information | DfsrPrivate | FOUND\.\d{3} | AlbumArt.*\.jpg
    | lost\+found | [@\#]recycle | [\#~]snapsho?t | @Recently-Snapshot | @GMT-[\d.-]+
    | @eaDir | @__thumb | @tmp | @sharebin | @SynologyDrive | @Transcode | _vti_cnf
    | cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow
    """,
    re.S,
)

_PICTURE = r"images?|imgs?|rgb|colou?r|photos?|frames?|sat|jpegimages|leftimg8bit"
_DENSE = r"masks|segs?|segmaps?|segmentations?(?:class|object)?(?:aug)?|depths?|depth_?maps?|disparity|trimaps?"
_ANNOTATION = (
    rf"gt(?:fine|coarse)(?:_[a-z]+)?|{_DENSE}|mask|matte|disp|gt|ground_?truth|ann|annotations?|normals?|labels?|alpha"
)
_EVERYDAY_WORDS = ("mask", "normal", "label", "alpha")
"""These also name what a photograph shows, as in the class folders `face/` and `face_mask/`."""
_HINT = re.compile("mask|seg|depth|disp|trimap|matte|gt|truth|ann|normal|label|alpha")
"""A quick test, which most names fail."""
_ANNOTATION_AT_END = re.compile(rf"(?:(?P<rest>.+?)(?P<mark>[._ -]))?(?P<word>(?:{_ANNOTATION})(?:[_-]?\d{{1,2}})?)")
_ANNOTATION_AT_START = re.compile(rf"(?P<word>{_ANNOTATION})(?P<mark>[_-]?)(?P<rest>\d.*)")
_PICTURE_IN_STEM = re.compile(rf"(?:^|[._ -])(?:{_PICTURE})$"), re.compile(rf"^(?:{_PICTURE})[_-]?(?=\d)")


def is_housekeeping(name: str) -> bool:
    """Whether a file or folder, given by its last name, is hidden or was left by a system or a file server."""
    return _HOUSEKEEPING.fullmatch(name) is not None


def is_annotation_word(name: str) -> bool:
    """Whether a name, such as that of a column, says that it holds masks, depth maps or the like."""
    return re.search(rf"(?:^|[._ -])(?:{_ANNOTATION})(?:$|[._ -])", name.lower()) is not None


class Annotation(NamedTuple):
    """An image file that describes a picture, such as a mask or a depth map."""

    field: str
    """Its name as a field, such as `mask.png`."""
    pictures: list[str]
    """The pictures that it belongs to. There may be none for a file in a folder of masks."""


def annotations(names: Collection[str]) -> dict[str, Annotation]:
    """Those of a set's image files that annotate others, by name.

    `a_mask.png` annotates `a.jpg`, `7.depth.png` annotates `7.rgb.png`, and `masks/a.png` annotates `images/a.jpg`.
    """
    suspects = [name for name in names if _HINT.search(name.lower())]
    if not suspects:
        return {}
    pictures = _Pictures(names)
    found = {name: annotation for name in suspects if (annotation := pictures.annotated_by(name))}
    return {
        name: Annotation(field, [owner for owner in owners if owner not in found])
        for name, (field, owners) in found.items()
    }


class _Pictures:
    """Image files by folder and stem, both with and without words such as `images` and `rgb`."""

    def __init__(self, names: Collection[str]) -> None:
        self.by_place: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.in_picture_folder: dict[str, list[str]] = defaultdict(list)
        for name in names:
            folder, _, leaf = name.lower().rpartition("/")
            bare_folder, _ = _without(_PICTURE, folder)
            if bare_folder != folder:
                self.in_picture_folder[bare_folder].append(name)
            for each_folder in {folder, bare_folder}:
                for each_stem in {leaf, stem(leaf), *(word.sub("", stem(leaf)) for word in _PICTURE_IN_STEM)}:
                    self.by_place[each_folder, each_stem].append(name)

    def annotated_by(self, name: str) -> Annotation | None:
        folder, _, leaf = name.lower().rpartition("/")
        bare_folder, folder_word = _without(_ANNOTATION, folder)
        extension = suffix(leaf)
        for rest, word in _readings(leaf):
            for each_folder in (folder, bare_folder):
                if owners := self._others(each_folder, rest, name):
                    return Annotation(f"{word}.{extension}", owners)
        if not folder_word:
            return None
        field = f"{folder_word}.{extension}"
        neighbours = self.in_picture_folder.get(bare_folder, [])
        owners = [
            owner
            for owner in self._others(bare_folder, stem(leaf), name)
            if neighbours or folder_word not in _EVERYDAY_WORDS or suffix(owner) != extension
        ]
        if owners:
            return Annotation(field, owners)
        if neighbours and re.fullmatch(_DENSE, folder_word) and not _without(_PICTURE, folder.rpartition("/")[2])[1]:
            return Annotation(field, neighbours if len(neighbours) == 1 else [])
        return None

    def _others(self, folder: str, leaf_stem: str, name: str) -> list[str]:
        return [other for other in self.by_place.get((folder, leaf_stem), ()) if other != name]


def _readings(leaf: str) -> Iterator[tuple[str, str]]:
    """The ways to read a file name as a picture's stem and a word such as `mask`."""
    for pattern in (_ANNOTATION_AT_END, _ANNOTATION_AT_START):
        if match := pattern.fullmatch(stem(leaf)):
            # `bottle_label.jpg` and `normal_1.jpg` are photographs.
            is_everyday = (
                match["word"].startswith(("normal", "label", "alpha", "ann", "gt", "matte")) and match["mark"] != "."
            )
            if not (is_everyday and (suffix(leaf) in ("jpg", "jpeg") or pattern is _ANNOTATION_AT_START)):
                yield match["rest"] or "", match["word"]


@lru_cache(maxsize=4096)
def _without(words: str, folder: str) -> tuple[str, str]:
    """A folder's path without these words, and the last one that it had: `a/train` and `masks` for `a/train_masks`."""
    pattern = rf"(?:^|[_ -])({words})$|^({words})[_ -]"
    found = ["".join(groups) for step in folder.split("/") for groups in re.findall(pattern, step)]
    steps = (re.sub(pattern, "", step) for step in folder.split("/"))
    return "/".join(filter(None, steps)) if found else folder, found[-1] if found else ""


def free_name(field: str, taken: Collection[str]) -> str:
    """A field's name, numbered if a picture has such a field already: `mask.png`, then `mask_2.png`."""
    names = (field if n == 1 else f"{stem(field)}_{n}.{suffix(field)}" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
