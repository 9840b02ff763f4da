"""Arrow files of images, as Hugging Face's `save_to_disk` and its cache hold them."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import pyarrow as pa

from ... import storage
from ...storage.inputs import expect, open_input
from ..files import UNIT_BYTES, UNIT_IMAGES, File, Locator, out_of_reach
from ..parquet import Batches, is_damage, rows_at
from ..samples import Skipped, Unit
from ..unread import unread
from .base import Content, Kind, Scan
from .cell_units import CellsUnit, content_of
from .image_cells import PEEK_ROWS, class_names, doubtful_columns, picture_columns, unread_columns

MAX_REMOTE_UNITS = 16
"""An Arrow stream has no index, so each unit of a remote one reads all that comes before it."""
_BATCH_BYTES = 8 << 20


@contextmanager
def _opened(location: str) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """A file in either of Arrow's two forms. A local one is mapped, so that passing over a batch reads none of it."""
    source: Any
    with open_input(location) if storage.is_remote(location) else pa.memory_map(os.fsencode(location)) as source:
        expect(source)
        has_index = source.read(6) == b"ARROW1"
        source.seek(0)
        if has_index:
            file = pa.ipc.open_file(source)
            yield file.schema, map(file.get_batch, range(file.num_record_batches))
        else:
            stream = pa.ipc.open_stream(source)
            yield stream.schema, iter(stream)


def _numbered(batches: Iterator[pa.RecordBatch]) -> Batches:
    first = 0
    for batch in batches:
        rows = max(1, _BATCH_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1))
        for start in range(0, len(batch), rows):
            yield first + start, batch.slice(start, rows)
        first += len(batch)


def _all_batches(location: str) -> Batches:
    with _opened(location) as (_, batches):
        yield from _numbered(batches)


def _batches_from(file: File, start: int, stop: int, columns: Sequence[str] | None) -> tuple[Batches, float]:
    return _all_batches(file.location), math.inf


def arrow_units(files: Sequence[File], scan: Scan) -> list[Unit | Skipped]:
    return scan.map(_file_units, files)


def _file_units(file: File) -> Sequence[Unit | Skipped]:
    try:
        with _opened(file.location) as (schema, batches):
            head = next(filter(len, batches), None)
            first_rows = [] if head is None else head.slice(0, PEEK_ROWS).select(doubtful_columns(schema)).to_pylist()
            columns = tuple(picture_columns(schema, first_rows))
            if head is None or not columns:
                return [unread(file.location, "", reason) for reason in unread_columns(schema, first_rows).values()]
            rows = len(head) + sum(map(len, batches))
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and not is_damage(error):
            return [out_of_reach(file.location, "", error)]
        return [unread(file.location, "", "the Arrow file is cut short or damaged")]
    parts = min(rows, max(math.ceil(rows / UNIT_IMAGES), math.ceil(file.size / UNIT_BYTES)))
    if storage.is_remote(file.location):
        parts = min(parts, MAX_REMOTE_UNITS)
    return [
        CellsUnit(_batches_from, file, rows, class_names(schema), start, stop, file.size // parts, "arrow", columns)
        for start, stop in pairwise(rows * part // parts for part in range(parts + 1))
    ]


def fetch_cells(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    """Images of one file, sorted by row, in one pass."""
    with _opened(locators[0].source) as (schema, batches):
        classes = class_names(schema)
        rows = rows_at(_numbered(batches), [locator.place[0][0] for locator in locators])
        for locator, row in zip(locators, rows, strict=True):
            yield content_of(row, locator, classes, fields)


ARROW_FILES = Kind(
    name="Arrow files",
    extensions=("arrow",),
    units=arrow_units,
    fetch_many={"arrow": fetch_cells},
    damage_errors=(pa.ArrowException,),
    has_rows=True,
)
