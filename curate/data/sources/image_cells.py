"""Images in the cells of a Parquet or Arrow table: which column holds them, and what else of a row travels along."""

import base64
import binascii
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from ..fields import json_object, row_fields
from ..formats import IMAGES, sniff
from ..membership import is_annotation_word
from ..unread import PEEK_BYTES, by_content

PEEK_ROWS = 16
"""How many rows are looked at to tell what a column holds."""
_IMAGE_COLUMNS = ("image", "img", *sorted(IMAGES), "image_bytes", "bytes", "photo", "content")
_PIXEL_COLUMNS = ("image", "images", "img", "pixels", "pixel_values")

Found = tuple[bytes | None, str | None]
"""An image's bytes and its own name. A Hugging Face cell may lack either."""


def _features(schema: pa.Schema) -> dict[str, Any]:
    """Hugging Face's description of each column."""
    about = json_object((schema.metadata or {}).get(b"huggingface")) or {}
    features = about.get("info", {}).get("features") or {}
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    return {name: feature["names"] for name, feature in _features(schema).items() if "names" in feature}


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _declared_columns(schema: pa.Schema) -> list[str]:
    features = _features(schema)
    return [
        field.name
        for field in schema
        if (_is_binary(field.type) and field.name.lower() in _IMAGE_COLUMNS)
        or (
            pa.types.is_struct(field.type)
            and field.type.get_field_index("bytes") >= 0
            and features.get(field.name, {}).get("_type", "Image") == "Image"
        )
    ]


def image_column(schema: pa.Schema) -> str | None:
    """A binary column with a usual name, or a Hugging Face image column (a struct with `bytes`), if there is one."""
    return min(_declared_columns(schema), key=lambda name: name.lower() not in _IMAGE_COLUMNS, default=None)


def images_in(cell: Any) -> Iterator[Found]:
    """A cell's images: bytes, base64 text, Hugging Face's pairs of bytes and path, or lists and records of those."""
    if isinstance(cell, bytes):
        yield cell, None
    elif isinstance(cell, str):
        if sniff(_from_base64(cell[:256], whole=False)):
            yield _from_base64(cell), None
    elif isinstance(cell, dict) and isinstance(cell.get("bytes", 0), bytes | None):
        if cell["bytes"] is not None or cell.get("path"):
            yield cell["bytes"], cell.get("path")
    elif isinstance(cell, dict | list) and not (isinstance(cell, list) and cell and isinstance(cell[0], int | float)):
        for item in cell.values() if isinstance(cell, dict) else cell:
            yield from images_in(item)


def _from_base64(text: str, whole: bool = True) -> bytes:
    """The bytes that text spells, perhaps as a `data:` URL; or none. Unless `whole`, the text may be cut short."""
    text = "".join(text.rpartition("base64,")[2].split())
    try:
        return base64.urlsafe_b64decode(text + "==" if whole else text[: len(text) // 4 * 4])
    except (binascii.Error, ValueError):
        return b""


def doubtful_columns(schema: pa.Schema) -> list[str]:
    """The columns whose type does not rule out images."""
    return [field.name for field in schema if re.search("binary|string|list|tensor", str(field.type))]


def picture_columns(schema: pa.Schema, rows: list[dict[str, Any]]) -> list[str]:
    """The columns that hold images, by their type or by these first `rows`. Masks count only if there is no other."""
    declared = _declared_columns(schema)
    features = _features(schema)
    names = [
        field.name
        for field in schema
        if field.name in declared
        or any(sniff(data or b"") for row in rows for data, _ in images_in(row.get(field.name)))
        # A list of images may be empty in all of the first rows.
        or ("'_type': 'Image'" in str(features.get(field.name)) and "binary" in str(field.type))
        or (field.name.lower() == "images" and "binary" in str(field.type))
    ]
    return [name for name in names if not is_annotation_word(name)] or names


def unread_columns(schema: pa.Schema, rows: list[dict[str, Any]]) -> dict[str, str]:
    """Of a table in which no images were found: the columns that may hold some all the same, each with the reason."""
    reasons = {}
    for field in schema:
        heads = [data[:PEEK_BYTES] for row in rows for data, _ in images_in(row.get(field.name)) if data]
        if reason := next(filter(None, map(by_content, heads)), None):
            reasons[field.name] = reason
        elif field.name.lower() in _PIXEL_COLUMNS and any(_is_array(row.get(field.name)) for row in rows):
            reasons[field.name] = "arrays of numbers, which are not read: store encoded images, such as PNG"
    return {name: f"the column {name!r} holds {reason}" for name, reason in reasons.items()}


def _is_array(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and (isinstance(cell[0], int | float) or _is_array(cell[0]))


def fields_of(row: dict[str, Any], paths: Mapping[str, str | None], classes: dict[str, list[str]]) -> dict[str, bytes]:
    """A row's fields: each binary cell, and the rest as `json`. Of the pictures' columns only `paths` are kept."""
    cells: dict[str, Any] = {}
    blobs = {}
    for name, value in row.items():
        if name in paths:
            if paths[name] and "path" not in row:
                cells["path"] = paths[name]
        elif isinstance(value, bytes) or (isinstance(value, dict) and isinstance(value.get("bytes"), bytes)):
            blob = value["bytes"] if isinstance(value, dict) else value
            blobs[f"{name}.{sniff(blob) or 'bin'}"] = blob
        else:
            cells[name] = value
            if isinstance(value, int) and 0 <= value < len(classes.get(name, ())) and f"{name}_name" not in row:
                cells[f"{name}_name"] = classes[name][value]
    return row_fields(cells) | blobs
