"""Parquet files with a column of text. A text's `member` is its row number, from 0."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ....hashing import key_of
from ...files import File, Locator, skipped
from ...parquet import (
    cut_rows,
    group_batches,
    group_starts,
    is_damage,
    numbered_rows,
    open_parquet,
    row_span,
    rows_at,
)
from ...samples import Sample, Skipped
from ..base import Content, Kind
from .rows import UNIT_BYTES, UNIT_TEXTS, content_of, sample_of, text_column


@dataclass(frozen=True)
class RowsUnit:
    """Rows `start` up to `stop`, of which the `columns` are read."""

    file: File
    column: str
    columns: tuple[str, ...]
    start: int
    stop: int
    size: int
    stored: bool = False

    @property
    def key(self) -> str:
        return key_of("text rows", self.file, self.column, self.start, self.stop)

    @property
    def span(self) -> tuple[str, str]:
        return row_span(self.file, self.start, self.stop)

    def read(self) -> Iterator[Sample | Skipped]:
        for item in numbered_rows(self.file, self.start, self.stop, self.columns):
            if isinstance(item, Skipped):
                yield item
            else:
                number, row = item
                yield sample_of("text row", self.file, number, [number, self.column], row, self.column)


def row_units(file: File, wanted: Sequence[str]) -> Iterator[RowsUnit | Skipped]:
    try:
        with open_parquet(file.location, file.size) as parquet:
            schema, metadata = parquet.schema_arrow, parquet.metadata
    except (OSError, pa.ArrowException) as error:
        if not is_damage(error):
            raise
        yield skipped(file.location, "", "the Parquet file is damaged")
        return
    column = text_column(file.location, [field.name for field in schema if _holds_text(field)], wanted)
    for start, stop, size in cut_rows(metadata, UNIT_TEXTS, UNIT_BYTES):
        yield RowsUnit(file, column, _travelling(schema), start, stop, size)


def _holds_text(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return kind in (pa.string(), pa.large_string(), pa.string_view()) and not _is_index(field)


def _is_index(field: pa.Field) -> bool:
    return field.name.startswith("__index_level_")  # as pandas writes it


def _travelling(schema: pa.Schema) -> tuple[str, ...]:
    """The columns that go into the shards. Bytes, such as an image's, have no place in JSON."""
    return tuple(field.name for field in schema if "binary" not in str(field.type) and not _is_index(field))


def _fetch(locators: Sequence[Locator], fields: bool) -> Iterator[Content]:
    location = locators[0].source
    numbers = [locator.place[0][0] for locator in locators]
    column = locators[0].place[0][1]
    with open_parquet(location) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    starts = group_starts(metadata)
    groups = sorted({bisect_right(starts, number) - 1 for number in numbers if number < starts[-1]})
    batches = group_batches(location, metadata, groups, _travelling(schema) if fields else [column], exact=True)
    return (content_of(row, column) for row in rows_at(batches, numbers))


TABLES = Kind(
    name="Parquet files",
    extensions=("parquet",),
    units=lambda files, scan: scan.map(lambda file: row_units(file, scan.text_columns), files),
    fetch_many={"text row": _fetch},
    damage_errors=(pa.ArrowException,),
    extension=lambda locator: "txt",
)
