"""Work units of a table's rows. `CellsUnit` is for Arrow files, and for Parquet files without a plain image column."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...hashing import key_of
from ...storage.inputs import Extent
from ..files import File, Locator, make_ref, skipped
from ..formats import refusal
from ..parquet import BatchReader, numbered_rows, row_span
from ..samples import Sample, Skipped
from .base import Content
from .image_cells import fields_of, images_in


@dataclass(frozen=True)
class TableUnit(ABC):
    """Rows `start` up to `stop` of a file that has `rows`."""

    reader: BatchReader
    file: File
    rows: int
    class_names: dict[str, list[str]]
    start: int
    stop: int
    size: int
    stored: ClassVar[bool] = False

    @property
    def extent(self) -> Extent:
        return self.file.share(self.start, self.stop, self.rows)

    @property
    def span(self) -> tuple[str, str]:
        return row_span(self.file, self.start, self.stop)

    def read(self) -> Iterator[Sample | Skipped]:
        for item in numbered_rows(self.file, self.start, self.stop, reader=self.reader):
            yield from [item] if isinstance(item, Skipped) else self._samples(*item)

    @abstractmethod
    def _samples(self, number: int, row: dict[str, Any]) -> Iterator[Sample | Skipped]: ...


@dataclass(frozen=True)
class CellsUnit(TableUnit):
    """Rows with any number of images in `columns`. Those of row 7 are the members `7`, `7-1`, `7-2`."""

    kind: str
    """As in `Locator.kind`."""
    columns: tuple[str, ...]

    @property
    def key(self) -> str:
        return key_of(self.file, self.columns, self.start, self.stop)

    def _samples(self, number: int, row: dict[str, Any]) -> Iterator[Sample | Skipped]:
        location = self.file.location
        found = _images(row, self.columns)
        if not found and any(isinstance(row[column], str) and row[column] for column in self.columns):
            yield skipped(location, str(number), "the row holds text that is no image in base64")
        for index, (image, path) in enumerate(found):
            member = f"{number}-{index}" if index else str(number)
            if image is None:
                yield skipped(
                    location, member, f"the row holds no image, only the path {path}: give that folder instead"
                )
            elif reason := refusal("", len(image)):
                yield skipped(location, member, reason)
            else:
                ref = make_ref(self.kind, self.file, member, image, [[number, index, *self.columns], path or member])
                yield Sample(ref, image, fields_of(row, dict.fromkeys(self.columns, path), self.class_names))


def _images(row: dict[str, Any], columns: Sequence[str]) -> list[tuple[bytes | None, str | None]]:
    return [found for column in columns for found in images_in(row.get(column))]


def content_of(row: dict[str, Any], locator: Locator, class_names: dict[str, list[str]], fields: bool) -> Content:
    """The image of a row that a locator names. Raises ValueError if it is gone."""
    _, index, *columns = locator.place[0]
    found = _images(row, columns)
    if index >= len(found):
        raise ValueError("the image is gone")
    image, path = found[index]
    return image or b"", fields_of(row, dict.fromkeys(columns, path), class_names) if fields else {}
