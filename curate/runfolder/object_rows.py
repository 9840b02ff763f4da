"""From rows of images to rows of their objects.

An embeddings file has one row an image, so filters, caps, counts and exports meet each image once. Where an image has
several boxes or tiles, their embeddings lie in its `objects` cell, and the fit sees a row for each.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.boxes.annotation import Annotation
from ..data.boxes.tiles import shows
from ..data.decode import Box
from ..hashing import id_numbers, id_strings
from .boxes import annotations_of, box_of, box_text, rounded

OBJECTS = pa.list_(pa.struct({"box": pa.list_(pa.float64()), "embedding": pa.binary(), "features": pa.binary()}))
"""The type of the `objects` column. An embedding is in float16."""
_ID_STEP = np.uint64(0x9E3779B97F4A7C15)
"""An object's id is its image's plus this times its number there, so the first has the image's own."""


def object_counts(images: pa.Table) -> np.ndarray:
    """(N,). An image whose `objects` cell is null is its own one object."""
    return pc.list_value_length(images["objects"]).fill_null(1).to_numpy().astype(np.int64)


def object_ids(images: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The ids of the objects with these numbers in the images with these ids."""
    return images + numbers.astype(np.uint64) * _ID_STEP


def all_objects(images: pa.Table) -> pa.Table:
    """A row for each object, with its own `id` and its image's as `image`. `images` need `id` and `objects`."""
    counts = object_counts(images)
    rows = np.repeat(np.arange(len(images)), counts)
    numbers = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    table = as_objects(images, rows, numbers)
    ids = object_ids(id_numbers(images["id"].to_pylist())[rows], numbers)
    return _with(table.append_column("image", table["id"]), "id", pa.array(id_strings(ids), pa.string()))


def counts_by_image(objects: pa.Table) -> np.ndarray:
    """`object_counts`, from rows of `all_objects` with `id` and `image`."""
    firsts = np.flatnonzero(pc.equal(objects["id"], objects["image"]).to_numpy())
    return np.diff(firsts, append=len(objects))


def as_objects(images: pa.Table, rows: np.ndarray, numbers: np.ndarray) -> pa.Table:
    """These rows of `images`, each with the embedding, features and box of its object of that number."""
    cells = images["objects"].combine_chunks()
    table = images.drop_columns("objects").take(rows)
    has_objects = cells.is_valid().to_numpy(zero_copy_only=False)[rows]
    if not has_objects.any():
        return table
    found = cells.values.take(cells.offsets.to_numpy()[rows[has_objects]] + numbers[has_objects])
    place = np.where(has_objects, len(rows) + np.cumsum(has_objects) - 1, np.arange(len(rows)))
    for name in {"embedding", "features", "metadata"} & set(table.column_names):
        column = table[name]
        if name == "embedding":
            values = np.frombuffer(b"".join(found.field(name).to_pylist()), "<f2")
            own = pa.FixedSizeListArray.from_arrays(pa.array(values), type=column.type)
        elif name == "metadata":
            pairs = zip(column.filter(has_objects).to_pylist(), found.field("box").to_pylist(), strict=True)
            own = pa.array([json.dumps(json.loads(cell) | box_text(box)) for cell, box in pairs], pa.string())
        else:
            own = found.field(name)
        table = _with(table, name, pa.chunked_array([*column.chunks, own]).take(place))
    return table


def shown_by(images: pa.Table, boxes: Mapping[str, str | None]) -> pa.Table:
    """Rows of an embeddings file, in which some images, by id, are seen as their object with this `object_box`."""
    numbers = {}
    for row in np.flatnonzero(np.isin(images["id"].to_pylist(), list(boxes))).tolist():
        own = [rounded(each["box"]) for each in images["objects"][row].as_py() or ()]
        if (box := boxes[images["id"][row].as_py()]) in own:
            numbers[row] = own.index(box)
    if not numbers:
        return images
    rows = np.array(list(numbers))
    changed = as_objects(images, rows, np.array(list(numbers.values())))
    changed = changed.append_column("objects", images["objects"].take(rows)).select(images.column_names)
    places = np.arange(len(images))
    places[rows] = len(images) + np.arange(len(rows))
    return pa.concat_tables([images, changed]).take(places)


def _with(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def boxes_shown(objects: pa.Table) -> list[list[Annotation] | None]:
    """For rows with `metadata` and `annotations`: the box that each is, or else those that it shows, as a tile does.

    None where no file names the image.
    """
    cells = objects["annotations"].to_pylist()
    parsed = {cell: annotations_of(cell) for cell in set(cells) if cell}
    shown: list[list[Annotation] | None] = []
    for cell, metadata in zip(cells, objects["metadata"].to_pylist(), strict=True):
        shown.append(_shown(box_of(metadata) or (0, 0, 1, 1), parsed[cell]) if cell else None)
    return shown


def _shown(own: Box, boxes: list[Annotation]) -> list[Annotation]:
    return [box for box in boxes if box.corners == own] or [box for box in boxes if shows(own, box.corners)]


def rarest_label(boxes: Sequence[Annotation] | None, sizes: Mapping[str, int]) -> str | None:
    """Of a tile that shows several classes, the one with the fewest boxes in the seed set."""
    return min(((sizes.get(box.label, 0), box.label) for box in boxes or () if box.label), default=(0, None))[1]


def seed_objects(images: pa.Table, *, keep_empty: bool) -> pa.Table:
    """`all_objects` with each one's class as `label`, less what the annotations show to be background.

    That is a tile without a box and, unless it is to `keep_empty` ones, an image without any.
    """
    if images["annotations"].null_count == images["objects"].null_count == len(images):
        return images.append_column("image", images["id"]).append_column("label", pa.nulls(len(images), pa.string()))
    table = all_objects(images)
    shown = boxes_shown(table)
    sizes = Counter(box.label or "" for cell in images["annotations"].to_pylist() for box in annotations_of(cell))
    table = table.append_column("label", pa.array([rarest_label(boxes, sizes) for boxes in shown], pa.string()))
    is_empty = pc.equal(table["annotations"], "[]").fill_null(False).to_numpy()
    kept = np.array([boxes != [] for boxes in shown], bool) | (is_empty & keep_empty)
    return table.filter(kept) if kept.any() else table
