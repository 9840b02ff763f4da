"""Parquet files: of images, as Hugging Face datasets and img2dataset write them, or else of embeddings."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...hashing import key_of
from ..files import UNIT_BYTES, UNIT_IMAGES, File, Locator, make_ref, out_of_reach, skipped
from ..formats import refusal, stem, suffix
from ..parquet import (
    cut_rows,
    group_batches,
    group_starts,
    is_damage,
    open_parquet,
    parquet_batches,
    rows_at,
)
from ..samples import Sample, Skipped, Unit
from ..unread import POINTER, by_content, unread
from .base import Content, Kind, Scan
from .cell_units import CellsUnit, TableUnit, content_of
from .embeddings import column_units, embedding_column
from .image_cells import (
    PEEK_ROWS,
    class_names,
    doubtful_columns,
    fields_of,
    image_column,
    picture_columns,
    unread_columns,
)


def _image(cell: Any) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell


def _fields(row: dict[str, Any], column: str, classes: dict[str, list[str]]) -> dict[str, bytes]:
    return fields_of(row, {column: row[column].get("path") if isinstance(row[column], dict) else None}, classes)


@dataclass(frozen=True)
class RowsUnit(TableUnit):
    """Rows of a Parquet file with one image each, in `column`."""

    column: str

    @property
    def key(self) -> str:
        return key_of(self.file, self.start, self.stop)

    def _samples(self, number: int, row: dict[str, Any]) -> Iterator[Sample | Skipped]:
        if item := self._sample(str(number), row):
            yield item

    def _sample(self, member: str, row: dict[str, Any]) -> Sample | Skipped | None:
        cell = row[self.column]
        path = cell.get("path") if isinstance(cell, dict) else None
        image = _image(cell)
        if image is None:
            if str(row.get("status")).startswith("failed"):
                return None  # img2dataset's note of a download that gave no image
            reason = "the row holds no image" + (f", only the path {path}: give that folder instead" if path else "")
            return skipped(self.file.location, member, reason)
        if refused := refusal("", len(image)):
            return skipped(self.file.location, member, refused)
        name = path or row.get("key")
        place = [int(member), name] if isinstance(name, str) else [int(member)]
        ref = make_ref("row", self.file, member, image, place)
        return Sample(ref, image, _fields(row, self.column, self.class_names))


def parquet_units(files: Sequence[File], scan: Scan) -> list[Unit | Skipped]:
    # `0.parquet` beside `0.npy` or `0.tar` describes that file's samples. Beside a tar it may also hold other images.
    beside = {stem(file.location): suffix(file.name) for file in scan.containers if suffix(file.name) in ("tar", "npy")}

    def units_of(file: File) -> Sequence[Unit | Skipped]:
        neighbour = beside.get(stem(file.location))
        found = [] if neighbour == "npy" else _file_units(file, beside_tar=neighbour == "tar")
        return [item for item in found if not (neighbour and isinstance(item, Skipped))]

    return scan.map(units_of, files)


def _file_units(file: File, beside_tar: bool = False) -> Sequence[Unit | Skipped]:
    try:
        with open_parquet(file.location, file.size) as parquet:
            if image_column(parquet.schema_arrow):
                return _image_units(file, parquet)
            if beside_tar:
                return []
            if column := embedding_column(parquet.schema_arrow):
                return column_units(file, parquet, column)
            return _image_units(file, parquet)
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and not is_damage(error):
            return [out_of_reach(file.location, "", error)]
        return [
            skipped(file.location, "", POINTER if _is_pointer(file) else "the Parquet file is cut short or damaged")
        ]


def _is_pointer(file: File) -> bool:
    return 0 < file.size < 1024 and by_content(storage.read_bytes(file.location)) == POINTER


def is_plain_table(location: str) -> bool:
    """Whether a Parquet file holds neither images nor embeddings."""
    try:
        with open_parquet(location) as parquet:
            schema = parquet.schema_arrow
            if image_column(schema) or embedding_column(schema):
                return False
            rows = _first_rows(parquet, doubtful_columns(schema))
            return not picture_columns(schema, rows) and not unread_columns(schema, rows)
    except (OSError, pa.ArrowException):
        return False  # taken as an input, it is reported like any other damaged file


def _first_rows(parquet: pq.ParquetFile, columns: list[str]) -> list[dict[str, Any]]:
    batch = next(parquet.iter_batches(PEEK_ROWS, columns=columns, use_threads=False), None) if columns else None
    return [] if batch is None else batch.to_pylist()


def _image_units(file: File, parquet: pq.ParquetFile) -> Sequence[Unit | Skipped]:
    schema = parquet.schema_arrow
    plain = image_column(schema)
    # Where the schema names an image column, only other binary columns are looked into. Most files have none.
    binary = [field.name for field in schema if field.name != plain and "binary" in str(field.type)]
    rows = _first_rows(parquet, binary if plain else doubtful_columns(schema))
    columns = picture_columns(schema, rows)
    if not columns:
        return [unread(file.location, "", reason) for reason in unread_columns(schema, rows).values()]
    table = parquet_batches, file, parquet.metadata.num_rows, class_names(schema)
    pieces = cut_rows(parquet.metadata, UNIT_IMAGES, UNIT_BYTES)
    if plain not in columns:
        return [CellsUnit(*table, *piece, "cell", tuple(columns)) for piece in pieces]
    reason = f"holds images too, which only travel as fields of those in {plain!r}: give it a file of its own"
    others = [unread(file.location, "", f"the column {name!r} {reason}") for name in columns if name != plain]
    return [*(RowsUnit(*table, *piece, plain) for piece in pieces), *others]


def _rows(
    location: str, parquet: pq.ParquetFile, numbers: list[int], columns: list[str] | None
) -> Iterator[dict[str, Any]]:
    """Rows, sorted by number, in one pass over each row group that holds any."""
    starts = group_starts(parquet.metadata)
    if numbers[-1] >= starts[-1]:
        raise ValueError("the row is gone")
    groups = sorted({bisect_right(starts, number) - 1 for number in numbers})
    return rows_at(group_batches(location, parquet.metadata, groups, columns, exact=True), numbers)


def fetch_rows(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    with open_parquet(locators[0].source) as parquet:
        column = image_column(parquet.schema_arrow)
        classes = class_names(parquet.schema_arrow)
        if column is None:
            raise ValueError("the column is gone")
        numbers = [locator.place[0] for locator in locators]
        for row in _rows(locators[0].source, parquet, numbers, None if fields else [column]):
            yield _image(row[column]) or b"", _fields(row, column, classes) if fields else {}


def fetch_cells(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    with open_parquet(locators[0].source) as parquet:
        classes = class_names(parquet.schema_arrow)
        rows = _rows(locators[0].source, parquet, [locator.place[0][0] for locator in locators], None)
        for locator, row in zip(locators, rows, strict=True):
            yield content_of(row, locator, classes, fields)


PARQUET_FILES = Kind(
    name="Parquet files",
    extensions=("parquet",),
    units=parquet_units,
    fetch_many={"row": fetch_rows, "cell": fetch_cells},
    damage_errors=(pa.ArrowException,),
    has_rows=True,
)
