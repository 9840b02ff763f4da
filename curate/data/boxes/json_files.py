"""COCO's and MegaDetector's files, each of which holds the boxes of many images."""

import json
import posixpath
from collections import defaultdict
from dataclasses import replace
from typing import Any

from globox import BoundingBox, BoxFormat

from ... import storage
from ...errors import InputError
from ...secrets import without_secrets
from ..fields import tidy
from ..locations import split
from .annotation import MAX_FRACTION, Annotation, BoxFile, Entry, ImageBoxes, annotation, stated_size

_HANDED_ON = ("iscrowd", "segmentation", "area")


def read_json(file: BoxFile, location: str) -> bool:
    """Add a file's boxes to `file`. Returns whether it is of either format."""
    data = storage.read_bytes(location)
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        if location == file.location and not data.strip():
            raise InputError(f"{location} is empty.") from error
        if b'"images"' in data and (b'"annotations"' in data or b'"detections"' in data):
            raise InputError(f"{location} is no whole JSON file in UTF-8: {error}.") from error
        return False
    if isinstance(content, list) and content and isinstance(content[0], dict) and "image_id" in content[0]:
        raise InputError(
            f"{location} holds COCO results, which name no image files. Put them under `annotations` in a copy of the "
            "COCO file that lists the images."
        )
    if not (isinstance(content, dict) and isinstance(content.get("images"), list)):
        return False
    try:
        if "detection_categories" in content or any("detections" in image for image in content["images"]):
            named = _megadetector(file, location, content)
        else:
            named = _coco(file, location, content)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"Cannot read the images and categories of {location}: {error!r}.") from error
    file.entries += _entries(location, named)
    return True


def _coco(file: BoxFile, location: str, content: dict[str, Any]) -> list[tuple[str, ImageBoxes]]:
    # Ids are compared as text, since converters write 7 in one place and "7" in another.
    labels = {str(category["id"]): category["name"] for category in content.get("categories", ())}
    file.classes |= {tidy(str(name)): int(number) for number, name in labels.items() if number.isdecimal()}
    images = {str(image["id"]): image for image in content["images"]}
    boxes = defaultdict(list)
    for number, item in enumerate(content.get("annotations", ()), 1):
        with file.leaving_out(f"{location}, annotation {number}"):
            image = str(item["image_id"])
            category = str(item.get("category_id", ""))
            if image not in images:
                raise ValueError(f"no image has the id {image}")
            if item.get("bbox"):  # camera-trap data sets also hold labels for whole images
                box = _box(item["bbox"], labels.get(category, category), item.get("score"))
                boxes[image].append(replace(box, coco={key: item[key] for key in _HANDED_ON if key in item}))
    in_pixels = any(max(box.corners) > MAX_FRACTION for found in boxes.values() for box in found)
    return [
        (image["file_name"], ImageBoxes(boxes[key], in_pixels, stated_size(image.get("width"), image.get("height"))))
        for key, image in images.items()
    ]


def _megadetector(file: BoxFile, location: str, content: dict[str, Any]) -> list[tuple[str, ImageBoxes]]:
    """A box's class is that of a classifier, where one has seen it, and otherwise the detector's."""
    labels = content.get("detection_categories", {})
    species = content.get("classification_categories", {})
    file.classes |= {tidy(name): int(number) for number, name in labels.items() if number.isdecimal()}
    named = []
    for image in content["images"]:
        if image.get("detections") is None:  # the detector failed on it, and so says nothing
            continue
        boxes = []
        for item in image["detections"]:
            with file.leaving_out(f"{location}, {image['file']}"):
                label = labels.get(str(item["category"]), item["category"])
                if guesses := item.get("classifications"):
                    label = species.get(str(max(guesses, key=lambda guess: guess[1])[0]), label)
                boxes.append(_box(item["bbox"], label, item.get("conf")))
        named.append((image["file"], ImageBoxes(boxes, in_pixels=False)))
    return named


def _box(numbers: list[Any], label: str, confidence: Any) -> Annotation:
    left, top, width, height = map(float, numbers)
    box = BoundingBox.create(label=label, coords=(left, top, width, height), box_format=BoxFormat.LTWH)
    return annotation(box.ltrb, label, None if confidence is None else float(confidence))


def _entries(location: str, named: list[tuple[str, ImageBoxes]]) -> list[Entry]:
    """Names lose the folders that they all share, which may be those of another machine."""
    paths = [without_secrets(str(name)).replace("\\", "/") for name, _ in named]
    shared = posixpath.commonprefix(paths).rfind("/") + 1
    folder = split(location)[0]
    entries = []
    for path, (_, found) in zip(paths, named, strict=True):
        places = (path, storage.join(folder, path), storage.join(folder, "images", path))
        entries.append(Entry(path[shared:], location, found, places))
    return entries
