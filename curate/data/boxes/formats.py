"""Which format a `--boxes` location has, and which files belong to it."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from ... import storage
from ...errors import InputError
from ...storage.tree import files_under
from ..formats import suffix
from ..locations import split
from . import folders
from .annotation import BoxFile
from .json_files import read_json
from .table import read_box_table

_CONFIGS = ("yaml", "yml")


class Listing(NamedTuple):
    """The files that a location's boxes depend on."""

    location: str
    files: list[str]
    is_yolo: bool = False
    names_file: str | None = None
    """Where YOLO's classes are named."""


def listed(location: str) -> Listing:
    if suffix(location) in _CONFIGS and storage.exists(location):
        labels = {file for root in _label_folders(location) for file in _below(root)["txt"]}
        return Listing(location, sorted(labels), True, location)
    if storage.is_web(location) or list(files_under(location)) == [""]:
        return Listing(location, [location])
    if not storage.exists(location):
        raise InputError(f"There is no file {location}.")
    # A data set may come in several formats, and each has stray files with the others' extensions.
    below = _below(location)
    if any(map(folders.holds_voc, below["xml"])):
        return Listing(location, below["xml"])
    if not any(map(folders.holds_yolo, below["txt"])) and (below["json"] or not below["txt"]):
        return Listing(location, below["json"])
    names_file = folders.names_file_for(posixpath.dirname(posixpath.commonprefix(below["txt"])))
    return Listing(location, [file for file in below["txt"] if file != names_file], True, names_file)


def read_boxes(locations: Sequence[str]) -> list[BoxFile]:
    """A YOLO detector writes no names beside its boxes. They are then those of another location."""
    listings = list(map(listed, locations))
    names_file = next(filter(None, (each.names_file for each in listings)), None)
    return [_read(each._replace(names_file=each.names_file or names_file)) for each in listings]


def _read(listing: Listing) -> BoxFile:
    file = BoxFile(listing.location)
    if listing.is_yolo:
        folders.read_yolo(file, listing.files, listing.names_file)
    for each in () if listing.is_yolo else listing.files:
        if suffix(each) == "xml":
            folders.read_voc(file, each)
        elif not (suffix(each) == "json" and read_json(file, each)) and each == listing.location:
            file = read_box_table(each)
    file.refuse_if_mostly_wrong()
    if not (file.entries or file.index):
        raise InputError(
            f"{listing.location} holds no boxes. Give a COCO or MegaDetector file, a folder of Pascal VOC or YOLO "
            "files, YOLO's data.yaml, or a table."
        )
    return file


def _below(folder: str) -> dict[str, list[str]]:
    """The files below a folder, by extension. Hidden ones, such as macOS's `._a.xml`, and run folders are left out."""
    names = sorted(name for name in files_under(folder) if "/." not in name)
    runs = tuple(name.removesuffix("run.json") for name in names if name.endswith("/run.json") and name != "/run.json")
    names = [name for name in names if not name.startswith(runs)]
    return {kind: [folder + name for name in names if suffix(name) == kind] for kind in ("xml", "txt", "json")}


def _label_folders(config_file: str) -> list[str]:
    """Where the labels of a `data.yaml` lie: beside its splits' images, or else anywhere below its own folder."""
    config = folders.read_config(config_file)
    folder = split(config_file)[0]
    roots = [folder, _resolved(folder, str(config.get("path", ".")))]
    found = []
    for part in (config.get(name, []) for name in ("train", "val", "test")):
        for images in part if isinstance(part, list) else [part]:
            labels = re.sub(r"(.*/|)images(?=/|$)", r"\1labels", str(images).replace("\\", "/"), count=1)
            # Roboflow writes `../train/images` for a folder that lies beside the file.
            guesses = [_resolved(root, path) for path in (labels.removeprefix("../"), labels) for root in roots]
            found += [guess for guess in guesses if suffix(guess) != "txt" and storage.exists(guess)][:1]
    return found or [folder]


def _resolved(folder: str, path: str) -> str:
    """A path from a file, on that file's own store."""
    protocol, mark, rest = folder.rpartition("://")
    return protocol + mark + posixpath.normpath(storage.join(rest, path) if mark else posixpath.join(rest, path))
