"""Parquet files: of images, as Hugging Face datasets and img2dataset write them, or else of embeddings."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...hashing import key_of
from ..fields import json_object, row_fields
from ..files import UNIT_BYTES, UNIT_IMAGES, File, Locator, make_ref, out_of_reach, skipped
from ..formats import IMAGES, refusal, sniff, stem, suffix
from ..parquet import cut_rows, failed_rows, group_batches, group_starts, is_damage, open_parquet, read_rows, row_span
from ..samples import Sample, Skipped, Unit
from .base import Content, Kind, Scan
from .embeddings import column_units, embedding_column

_IMAGE_COLUMNS = ("image", "img", *sorted(IMAGES), "image_bytes", "bytes", "photo", "content")


def _features(schema: pa.Schema) -> dict[str, Any]:
    """Hugging Face's description of each column."""
    about = json_object((schema.metadata or {}).get(b"huggingface")) or {}
    features = about.get("info", {}).get("features") or {}
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def image_column(schema: pa.Schema) -> str | None:
    """A binary column with a usual name, or a Hugging Face image column (a struct with `bytes`), if there is one."""
    features = _features(schema)
    names = [
        field.name
        for field in schema
        if (_is_binary(field.type) and field.name.lower() in _IMAGE_COLUMNS)
        or (
            pa.types.is_struct(field.type)
            and field.type.get_field_index("bytes") >= 0
            and features.get(field.name, {}).get("_type", "Image") == "Image"
        )
    ]
    return min(names, key=lambda name: name.lower() not in _IMAGE_COLUMNS, default=None)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    return {name: feature["names"] for name, feature in _features(schema).items() if "names" in feature}


def _image(cell: Any) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell


def _fields(row: dict[str, Any], column: str, class_names: dict[str, list[str]]) -> dict[str, bytes]:
    """The fields of a row whose image is in `column`: each other binary cell, and the rest as `json`."""
    cells = {}
    blobs = {}
    for name, value in row.items():
        if name == column:
            if isinstance(value, dict) and value.get("path") and "path" not in row:
                cells["path"] = value["path"]
        elif isinstance(value, bytes) or (isinstance(value, dict) and isinstance(value.get("bytes"), bytes)):
            blob = _image(value) or b""
            blobs[f"{name}.{sniff(blob) or 'bin'}"] = blob
        else:
            cells[name] = value
            if isinstance(value, int) and 0 <= value < len(class_names.get(name, ())) and f"{name}_name" not in row:
                cells[f"{name}_name"] = class_names[name][value]
    return row_fields(cells) | blobs


@dataclass(frozen=True)
class RowsUnit:
    """Rows `start` up to `stop` of a Parquet file of images."""

    file: File
    column: str
    class_names: dict[str, list[str]]
    start: int
    stop: int
    size: int
    stored: bool = False

    @property
    def key(self) -> str:
        return key_of(self.file, self.start, self.stop)

    @property
    def span(self) -> tuple[str, str]:
        return row_span(self.file, self.start, self.stop)

    def read(self) -> Iterator[Sample | Skipped]:
        try:
            for first, batch in read_rows(self.file, self.start, self.stop):
                for number, row in enumerate(batch.to_pylist(), first):
                    if item := self._sample(str(number), row):
                        yield item
        except (OSError, pa.ArrowException) as error:
            yield failed_rows(self.file, self.start, self.stop, error)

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
    # `0.parquet` beside `0.tar` or `0.npy` only describes that file's samples.
    described = {stem(file.location) for file in scan.containers if suffix(file.name) != "parquet"}
    return scan.map(_file_units, [file for file in files if stem(file.location) not in described])


def _file_units(file: File) -> Sequence[Unit | Skipped]:
    try:
        with open_parquet(file.location) as parquet:
            if column := image_column(parquet.schema_arrow):
                return _row_units(file, parquet, column)
            if column := embedding_column(parquet.schema_arrow):
                return column_units(file, parquet, column)
            return []
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and not is_damage(error):
            return [out_of_reach(file.location, "", error)]
        return [skipped(file.location, "", "the Parquet file is cut short or damaged")]


def is_plain_table(location: str) -> bool:
    """Whether a Parquet file holds neither images nor embeddings."""
    try:
        with open_parquet(location) as parquet:
            return not image_column(parquet.schema_arrow) and not embedding_column(parquet.schema_arrow)
    except (OSError, pa.ArrowException):
        return False  # taken as an input, it is reported like any other damaged file


def _row_units(file: File, parquet: pq.ParquetFile, column: str) -> list[RowsUnit]:
    class_names = _class_names(parquet.schema_arrow)
    pieces = cut_rows(parquet.metadata, UNIT_IMAGES, UNIT_BYTES)
    return [RowsUnit(file, column, class_names, *piece) for piece in pieces]


def fetch_rows(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    """Rows of one file, sorted by number, in one pass over each row group that holds any."""
    with open_parquet(locators[0].source) as parquet:
        column = image_column(parquet.schema_arrow)
        class_names = _class_names(parquet.schema_arrow)
        starts = group_starts(parquet.metadata)
        if column is None or locators[-1].place[0] >= starts[-1]:
            raise ValueError("the row is gone")
        numbers = (locator.place[0] for locator in locators)
        for group, wanted in groupby(numbers, key=lambda number: bisect_right(starts, number) - 1):
            batches = group_batches(parquet, group, starts[group], None if fields else [column])
            first, batch = next(batches)
            for number in wanted:
                while number >= first + len(batch):
                    first, batch = next(batches)
                (row,) = batch.slice(number - first, 1).to_pylist()
                yield _image(row[column]) or b"", _fields(row, column, class_names) if fields else {}


PARQUET_FILES = Kind(
    name="image Parquet files",
    extensions=("parquet",),
    units=parquet_units,
    fetch_many={"row": fetch_rows},
    damage_errors=(pa.ArrowException,),
    has_rows=True,
)
