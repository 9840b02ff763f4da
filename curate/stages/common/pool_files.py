"""A run's whole pool, before any filter or score: scans of its embeddings files, and the rows that they name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from ...runfolder.embeddings import EmbeddingsFile, embeddings_files, ids_of, map_bundles, vectors_of
from ...runfolder.object_files import object_files
from ...runfolder.record import Run
from ...scoring.neighbours.search import groups
from ...selection.pool import Columns, Keep, Measure, survivors
from ...workers import Workers

Rows = tuple[EmbeddingsFile, np.ndarray]
"""An embeddings file, and some of its row numbers."""


@dataclass
class PoolFiles:
    """Its scans have the columns "file" and "row", where an image's embedding lies."""

    run: Run
    workers: Workers
    role: str = field(default="pool", kw_only=True)
    """`SCREEN` gives all of a screened pool, under the small encoder."""

    def __post_init__(self) -> None:
        self.files = embeddings_files(self.run, self.role)
        self.width = self.files[0].width

    @classmethod
    def of_objects(cls, run: Run, workers: Workers) -> "PoolFiles":
        """With a row for each object. Where images hold several, its scans also have the id of their "image"."""
        pool = cls(run, workers)
        pool.files = object_files(run)
        return pool

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        scan_bundle = partial(_scan_files, keep, measure)
        return survivors(map_bundles("Looking through the pool", self.workers, scan_bundle, self.files), keep)

    def rows(self, images: Columns, columns: Sequence[str]) -> pa.Table:
        """Columns of the embeddings files for rows of a scan, in their order."""
        order, bundles = self.by_file(images)
        tables = list(self.workers.map(partial(read_bundle, columns), bundles))
        if not tables:
            return self.files[0].read(columns).slice(0, 0)
        return pa.concat_tables(tables).take(np.argsort(order))

    def embeddings(self, images: Columns) -> np.ndarray:
        return vectors_of(self.rows(images, ["embedding"]))

    def by_file(self, images: Columns) -> tuple[np.ndarray, list[list[Rows]]]:
        """Bundles of the files that hold `images`, with their rows there, and the order (N,) in which they come."""
        found = groups(images["file"])
        wanted = [(self.files[number], images["row"][members]) for number, members in found]
        order = np.argsort(images["file"], kind="stable")
        return order, self.workers.bundles(wanted, [file.rows * file.per_row for file, _ in wanted])


def scanned(file: EmbeddingsFile, ids: np.ndarray, measure: Measure | None) -> Columns:
    """What every scan has of the images in one file."""
    columns = {"id": ids, "file": np.full(len(ids), file.number, np.int32), "row": np.arange(len(ids))}
    return columns | (measure(vectors_of(file.read(["embedding"]))) if measure else {})


def read_bundle(columns: Sequence[str], bundle: list[Rows]) -> pa.Table:
    return pa.concat_tables(file.read(columns).take(rows) for file, rows in bundle)


def _scan_files(keep: Keep, measure: Measure | None, bundle: list[EmbeddingsFile]) -> Columns:
    return survivors((_scan_file(file, measure) for file in bundle), keep)


def _scan_file(file: EmbeddingsFile, measure: Measure | None) -> Columns:
    table = file.read(["id"])
    image = {"image": ids_of(table, "image")} if "image" in table.column_names else {}
    return scanned(file, ids_of(table), measure) | image
