"""Pascal VOC's and YOLO's folders, which hold a file for each image, under the image's name."""

import re
from contextlib import suppress
from typing import Any

import yaml
from defusedxml import ElementTree
from globox import BoundingBox

from ... import storage
from ...errors import InputError
from ..fields import tidy
from ..formats import stem, suffix
from ..locations import split
from .annotation import MAX_FRACTION, Annotation, BoxFile, Entry, ImageBoxes, annotation, stated_size

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_LEVELS_UP = 3
"""The names of YOLO's classes are sought in the labels' folder and those above it, in so many in all."""


def holds_voc(location: str) -> bool:
    return re.search(r"<annotation[\s>]", _text(storage.read_bytes(location))) is not None


def holds_yolo(location: str) -> bool:
    return _is_yolo_line(_text(storage.read_bytes(location)).split()[:3])


def read_voc(file: BoxFile, location: str) -> None:
    """The image is the one with the file's own name: `<filename>` is stale wherever images were renamed."""
    data = storage.read_bytes(location)
    with file.leaving_out(location):
        root = ElementTree.fromstring(_xml_text(data))  # which refuses entities
        if root.tag != "annotation":
            return
        boxes = []
        for node in root.findall("object"):
            with file.leaving_out(location):
                box = BoundingBox.from_xml(node)
                confidence = node.findtext("confidence") or node.findtext("score")
                boxes.append(annotation(box.ltrb, box.label, float(confidence) if confidence else None))
        size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
        file.entries.append(_entry(location, ImageBoxes(boxes, True, size), "annotations", ("JPEGImages", "images")))


def _xml_text(data: bytes) -> str:
    """By the declared encoding. Tools on Windows write the system's and declare none, mostly in an unused `<path>`."""
    declared = re.match(rb"\s*<\?xml[^>]*encoding=[\"']([\w-]+)", data)
    return (data.decode(declared[1].decode(), "replace") if declared else _text(data)).strip()


def _text(data: bytes) -> str:
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")


def read_yolo(file: BoxFile, locations: list[str], names_file: str | None) -> None:
    config = read_config(names_file) if names_file else {}
    listed = config.get("names") or []
    numbered = listed.items() if isinstance(listed, dict) else enumerate(listed)
    names = {str(number): tidy(str(name)) for number, name in numbered}
    for location in locations:
        lines = [line.split() for line in _text(storage.read_bytes(location)).splitlines()]
        if any(lines) and not any(map(_is_yolo_line, lines)):  # a README, or a list of images
            continue
        boxes = []
        for number, words in enumerate(lines, 1):
            if words:
                with file.leaving_out(f"{location}, line {number}"):
                    boxes.append(_yolo_box(words[:5] if "kpt_shape" in config else words, names))
        file.entries.append(_entry(location, ImageBoxes(boxes, in_pixels=False), "labels", ("images",)))
    unnamed = {box.label or "" for entry in file.entries for box in entry.found.boxes} - set(names.values())
    file.classes |= {label: int(label) for label in unnamed}
    file.classes |= {name: int(number) for number, name in names.items() if number.isdecimal()}


def _is_yolo_line(words: list[str]) -> bool:
    return len(words) >= 3 and all(re.fullmatch(r"[-+\d.,eE]+|nan", word) for word in words[:3])


def _yolo_box(words: list[str], names: dict[str, str]) -> Annotation:
    """A class, then a centre and size or else a polygon, then perhaps a confidence and a tracker's id."""
    if len(words) in (6, 7) and words[-1].isdecimal() and (len(words) == 7 or int(words[-1]) > 1):
        words = words[:-1]
    confidence = float(words.pop()) if len(words) % 2 == 0 else None
    if len(words) < 5:
        raise ValueError("a line needs a class and four numbers")
    parse = BoundingBox.from_yolo_darknet if len(words) == 5 else BoundingBox.from_yolo_seg
    box = parse(" ".join(words).replace(",", "."), image_size=(1, 1))
    if max(box.ltrb) > MAX_FRACTION:
        raise ValueError("YOLO's numbers are fractions of the image, not pixels")
    number = str(int(float(box.label)))
    return annotation(box.ltrb, names.get(number, number), confidence)


def read_config(location: str) -> dict[str, Any]:
    """A `data.yaml`, or a list of class names as if it were one. All values stay text, so `no` and `007` are names."""
    text = _text(storage.read_bytes(location))
    if suffix(location) not in ("yaml", "yml"):
        return {"names": text.strip().splitlines()}
    try:
        config = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {location} as YAML: {' '.join(str(error).split())}") from error
    names = config.get("names") if isinstance(config, dict) else None
    values = names.values() if isinstance(names, dict) else names
    is_listed = isinstance(names, dict | list) and all(isinstance(name, str) for name in values or ())
    return config if is_listed else {}


def names_file_for(folder: str) -> str | None:
    """The nearest file that names the classes of the labels in a folder."""
    for _ in range(_LEVELS_UP):
        with suppress(OSError):  # a folder above the user's may be closed to them
            names = storage.list_names(folder)
            for name in sorted(names, key=lambda name: (name != "data.yaml", name.lower() in NAME_LISTS)):
                may_have = name.lower() in NAME_LISTS or suffix(name) in ("yaml", "yml", "names")
                if may_have and _has_names(storage.join(folder, name)):
                    return storage.join(folder, name)
        folder = split(folder)[0]
    return None


def _has_names(location: str) -> bool:
    try:
        names = read_config(location).get("names")
    except InputError:
        if split(location)[1] == "data.yaml":
            raise
        return False  # some other program's settings
    return bool(names) and not any(_is_yolo_line(name.split()) for name in names or ())


def _entry(location: str, found: ImageBoxes, own_folder: str, image_folders: tuple[str, ...]) -> Entry:
    """The image lies beside the file, or at the same path with one of `image_folders` for `own_folder`."""
    folder, name = split(stem(location))
    places = [stem(location)]
    if match := re.fullmatch(f"(.*)/{own_folder}/(.*)", stem(location), re.I | re.S):
        places += [f"{match[1]}/{other}/{match[2]}" for other in image_folders]
    return Entry(name, folder, found, tuple(places))
