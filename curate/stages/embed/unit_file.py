"""The embeddings file of one work unit: writing it, and reading what its footer says."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...data.decode import Box
from ...data.samples import Ref, Skipped, Unit, Vectors
from ...hashing import key_of
from ...runfolder.boxes import box_of
from ...runfolder.embeddings import FEATURE_COLUMNS, REF_COLUMNS, read_rows, schema
from ...runfolder.results import STORED
from ...scoring.neighbours.search import unit as unit_rows
from .objects import folded, known_objects
from .steps import Row


@dataclass(frozen=True)
class Summary:
    """What an embeddings file says of itself in its footer."""

    encoder: str
    span: tuple[str, str]
    rows: int
    width: int
    content: str
    skipped: list[Skipped]
    passes: int = 0
    """Images that went through the encoder just now."""


@dataclass(frozen=True)
class UnitJob:
    """A work unit to embed, and the location of its file."""

    unit: Unit
    location: str
    older_files: list[str]
    """Older files by the same encoder that may hold some of the unit's images."""
    same_file: str | None = None
    """This very unit's file in a reused run or under another role, which can be copied."""


def read_summary(location: str) -> Summary | None:
    """None if there is no such file, or it is damaged: either way it is made again."""
    try:
        with storage.open_read(location, read_ahead=1 << 16) as file:
            record = json.loads(pq.read_metadata(file).metadata[b"curate"])
    except (FileNotFoundError, pa.ArrowInvalid, KeyError, TypeError):
        return None
    return Summary(**record | {"span": tuple(record["span"]), "skipped": [Skipped(*s) for s in record["skipped"]]})


class Draft:
    """A unit's file in the making, and what older files hold of it."""

    def __init__(self, job: UnitJob) -> None:
        self.job = job
        self.finished: Summary | None = None
        """The file's summary, if a complete file was there already."""
        self.known: dict[tuple[str, Box | None], tuple[np.ndarray, bytes | None]] = {}
        """The embeddings and features in older files, by image id and box."""
        older_files = list(job.older_files)
        for location in filter(None, (job.location, job.same_file)):
            summary = read_summary(location)
            if summary is None:
                continue
            if any(skipped.retry for skipped in summary.skipped):  # read the unit again, but keep these embeddings
                older_files.append(location)
                continue
            if location != job.location:
                storage.write_bytes(job.location, storage.read_bytes(location))
            self.finished = summary
            return
        if job.unit.stored:
            return
        for older_file in older_files:
            old = read_rows(older_file, ["id", "metadata", "objects", *FEATURE_COLUMNS])
            self.known.update(known_objects(old))
            names = zip(old["id"].to_pylist(), map(box_of, old["metadata"].to_pylist()), strict=True)
            self.known.update(
                zip(names, zip(old["embedding"].to_numpy(), old["features"].to_pylist(), strict=True), strict=True)
            )

    def images(self) -> Iterable[Any]:
        """The unit's samples and skipped inputs; none if its file is finished or it holds stored embeddings."""
        return () if self.finished or self.job.unit.stored else self.job.unit.read()

    def finish(self, encoder: str, rows: list[Row], skipped: list[Skipped]) -> Summary:
        """Write the file of a unit of images, unless it was finished already. Rows without an embedding stay out."""
        if self.finished:
            return self.finished
        passes = sum(row.new for row in rows)
        rows = folded(rows)
        for before, row in pairwise(rows):
            if row.borrows:
                row.embedding = before.embedding
                row.cells["features"] = before.cells["features"]
        rows = [row for row in rows if row.embedding is not None]
        table = schema(1).empty_table()
        if rows:
            columns = {name: [row.cells[name] for row in rows] for name in rows[0].cells}
            table = _table([row.ref for row in rows], np.array([row.embedding for row in rows], np.float32), columns)
        summary = self._write(encoder, table, list(map(_seen_of, rows)), skipped)
        return replace(summary, passes=passes)

    def finish_stored(self) -> Summary:
        """Write the file of a unit of stored embeddings, unless it was finished already."""
        if self.finished:
            return self.finished
        items = list(self.job.unit.read())
        tables = [_stored_table(item) for item in items if isinstance(item, Vectors) and item.refs]
        table = pa.concat_tables(tables) if tables else schema(1).empty_table()
        values = hashlib.sha256(table["embedding"].combine_chunks().flatten().to_numpy()).hexdigest()
        return self._write(STORED, table, values, [item for item in items if isinstance(item, Skipped)])

    def _write(self, encoder: str, table: pa.Table, shaped_by: object, skipped: list[Skipped]) -> Summary:
        return _write(self.job.location, encoder, self.job.unit.span, table, shaped_by, skipped)


def write_rows(location: str, encoder: str, span: tuple[str, str], table: pa.Table) -> Summary:
    """Write a file of images that are embedded already, all of them from one unit with this span."""
    return _write(location, encoder, span, table, list(map(box_of, table["metadata"].to_pylist())), [])


def _write(
    location: str, encoder: str, span: tuple[str, str], table: pa.Table, shaped_by: object, skipped: list[Skipped]
) -> Summary:
    content = key_of(encoder, table["id"].to_pylist(), shaped_by)
    width = table["embedding"].type.list_size
    summary = Summary(encoder, span, len(table), width, content, skipped)
    footer = json.dumps(vars(summary) | {"skipped": [astuple(item) for item in skipped]})
    storage.write_table(
        location,
        table.replace_schema_metadata({"curate": footer}),
        use_dictionary=["source"],
        write_statistics=False,
        compression={name: "none" if name == "embedding" else "zstd" for name in table.column_names},
    )
    return summary


def _seen_of(row: Row) -> object:
    """What shapes an image's row besides its id."""
    box = box_of(row.cells["metadata"])
    annotations = row.cells.get("annotations")
    objects = [each["box"] for each in row.cells.get("objects") or ()]
    return (box, annotations, objects) if annotations or objects else box


def _table(refs: list[Ref], embeddings: np.ndarray, columns: dict[str, list[Any]]) -> pa.Table:
    layout = schema(embeddings.shape[1])
    values = columns | {name: [getattr(ref, name) for ref in refs] for name in REF_COLUMNS}
    flat = pa.array(embeddings.ravel()).cast(pa.float16())
    values["embedding"] = pa.FixedSizeListArray.from_arrays(flat, embeddings.shape[1])
    return pa.table([values.get(field.name, pa.nulls(len(refs), field.type)) for field in layout], schema=layout)


def _stored_table(block: Vectors) -> pa.Table:
    metadata = {"metadata": [json.dumps(row) for row in block.metadata]} if block.metadata else {}
    return _table(block.refs, unit_rows(block.embeddings), metadata)
