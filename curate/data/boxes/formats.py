"""Which format a `--boxes` location has, and which files belong to it."""

import posixpath
import re

from ... import storage
from ...errors import InputError
from ...storage.tree import files_under
from ..formats import suffix
from ..locations import split
from .annotation import BoxFile
from .table import read_box_table

_CONFIGS = ("yaml", "yml")


def files_of(location: str) -> list[str]:
    """Every file that the location's boxes depend on. If there is a list of YOLO's classes, it comes last."""
    from . import folders

    if suffix(location) in _CONFIGS and storage.exists(location):
        return [*sorted({file for root in _label_folders(location) for file in _below(root)["txt"]}), location]
    if list(files_under(location)) == [""] or storage.is_web(location):
        return [location]
    below = _below(location)
    if not any(below.values()):
        if not storage.exists(location):
            raise InputError(f"There is no file {location}.")
        raise _no_boxes(location)
    # A data set may hold several formats, and each holds stray files with the others' extensions.
    if below["xml"]:
        return below["xml"]
    if below["json"] and len(below["txt"]) <= 2 + len(below["json"]) and not any(map(_holds_yolo, below["txt"])):
        return below["json"]
    names = folders.names_file_for(posixpath.dirname(posixpath.commonprefix(below["txt"])))
    return [file for file in below["txt"] if file != names] + ([names] if names else [])


def read_boxes(location: str) -> BoxFile:
    from . import folders, json_files

    files = files_of(location)
    file = BoxFile(location)
    if suffix(files[0]) == "xml":
        for each in files:
            folders.read_voc(file, each)
    elif suffix(files[0]) == "json":
        if not any([json_files.read_json(file, each) for each in files]) and files == [location]:  # noqa: C419
            file = read_box_table(location)
    elif files == [location] and suffix(location) not in _CONFIGS:
        file = read_box_table(location)
    else:
        has_names = suffix(files[-1]) != "txt" or split(files[-1])[1] in folders.NAME_LISTS
        folders.read_yolo(file, files[: len(files) - has_names], files[-1] if has_names else None)
    file.refuse_if_mostly_wrong()
    if not (file.entries or file.index):
        raise _no_boxes(location)
    return file


def _no_boxes(location: str) -> InputError:
    return InputError(
        f"{location} holds no boxes. Give a COCO or MegaDetector file, a folder of Pascal VOC or YOLO files, "
        "YOLO's data.yaml, or a table."
    )


def _holds_yolo(location: str) -> bool:
    from .folders import is_yolo_line

    return is_yolo_line(storage.read_bytes(location)[:100].decode("utf-8-sig", "replace").split())


def _below(folder: str) -> dict[str, list[str]]:
    """The files below a folder that may hold boxes, by extension. Hidden ones, such as macOS's `._a.xml`, do not."""
    names = sorted(name for name in files_under(folder) if "/." not in name)
    return {kind: [folder + name for name in names if suffix(name) == kind] for kind in ("xml", "txt", "json")}


def _label_folders(config_file: str) -> list[str]:
    """Where the labels of a `data.yaml` lie: beside its splits' images, or else anywhere below its own folder."""
    from .folders import read_config

    config = read_config(config_file)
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
