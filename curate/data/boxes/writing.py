"""Images with their boxes as a COCO file and as YOLO's labels."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from ..decode import decode, extension
from ..formats import stem
from .annotation import Annotation

UNNAMED = "object"
"""The class of a box that came without one."""
_READ_EVERYWHERE = ("jpg", "png", "bmp", "webp", "tiff")


class Annotated(NamedTuple):
    name: str
    """The file's name in `images/`."""
    width: int
    height: int
    boxes: Sequence[Annotation]


def upright_file(name: str, data: bytes) -> tuple[str, bytes]:
    """The image's own bytes, unless loaders would disagree on them: some obey EXIF's rotation, and some do not."""
    kind = extension(data)
    if kind in _READ_EVERYWHERE and decode(data, 8).orientation == 1:
        return name, data
    file = io.BytesIO()
    is_photo = kind in ("jpg", "heic", "avif")
    decode(data).image.save(file, "JPEG" if is_photo else "PNG", quality=95, subsampling=0, exif=b"")
    return f"{stem(name)}.{'jpg' if is_photo else 'png'}", file.getvalue()


def with_unnamed(classes: Mapping[str, int], images: Sequence[Annotated]) -> dict[str, int]:
    """The classes in the order of their numbers, with one for boxes that have none."""
    numbers = dict(sorted(classes.items(), key=lambda item: item[1]))
    if not numbers or any(box.label is None for image in images for box in image.boxes):
        numbers.setdefault(UNNAMED, max(numbers.values(), default=0) + 1)
    return numbers


def coco_file(images: Sequence[Annotated], classes: Mapping[str, int]) -> bytes:
    annotations: list[dict[str, Any]] = []
    for number, image in enumerate(images, 1):
        for box in image.boxes:
            left, top, right, bottom = (
                edge * length for edge, length in zip(box.corners, (image.width, image.height) * 2, strict=True)
            )
            bbox = [round(value, 4) for value in (left, top, right - left, bottom - top)]
            item = {"id": len(annotations) + 1, "image_id": number, "category_id": classes[box.label or UNNAMED]}
            own = {"bbox": bbox, "area": round(bbox[2] * bbox[3], 4), "iscrowd": 0, **(box.coco or {})}
            annotations.append(item | own | ({} if box.confidence is None else {"score": box.confidence}))
    content = {
        "info": {"description": "Picked by curate"},
        "licenses": [],
        "images": [
            {"id": number, "file_name": image.name, "width": image.width, "height": image.height}
            for number, image in enumerate(images, 1)
        ],
        "annotations": annotations,
        "categories": [{"id": number, "name": name, "supercategory": ""} for name, number in classes.items()],
    }
    return json.dumps(content).encode() + b"\n"


def yolo_names(classes: Mapping[str, int]) -> list[str]:
    """YOLO numbers its classes from 0 without gaps. Classes that are known only by number keep theirs."""
    if all(name == str(number) and number < 10_000 for name, number in classes.items()):
        return [str(number) for number in range(max(classes.values()) + 1)]
    return list(classes)


def yolo_labels(image: Annotated, numbers: Mapping[str, int]) -> bytes:
    """One line for each box. The format has no place for a crowd."""
    lines = []
    for box in image.boxes:
        if not box.is_crowd:
            left, top, right, bottom = box.corners
            values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            lines.append(f"{numbers[box.label or UNNAMED]} {' '.join(f'{value:.8f}' for value in values)}\n")
    return "".join(lines).encode()


def yolo_config(names: Sequence[str]) -> bytes:
    """Ultralytics demands a `val`. With no `path`, it looks for both beside the file."""
    config = {"train": "images", "val": "images", "nc": len(names), "names": dict(enumerate(names))}
    note = "# Point `val` at a validation set of your own before you measure anything.\n"
    return (note + yaml.safe_dump(config, sort_keys=False)).encode()
