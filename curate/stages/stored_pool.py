"""A run's pool as the strategies see it: scans are maps over its files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import id_numbers
from ..progress import progress
from ..scoring.fit import Fitted, Placed, place
from ..scoring.search import groups
from ..selection.pool import Columns, Keep, Measure, survivors, take
from .embeddings import Part, ids_of, over_parts, parts, vectors_of
from .folder import Run
from .kept_work import KeptWork
from .score import fitted_file, scores_file
from .work import read_arrays, shared_arrays
from .workers import Workers

Rows = tuple[Part, np.ndarray]


@dataclass
class StoredPool:
    """Its scans add the columns "part" and "row", which say where an image's embedding lies."""

    run: Run
    workers: Workers
    steering: str | None = None
    """A folder with each part's `allowed` flags and cap columns."""
    hardness: Callable[[Columns], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.parts = parts(self.run, "pool")
        self.width = self.parts[0].width
        self.work = KeptWork(self.workers, self.run.path("work", "picking"))

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        work = partial(_scan_parts, self.run, self.steering, keep, measure)
        return survivors(over_parts("scan", self.workers, work, self.parts), keep)

    def score_names(self) -> list[str]:
        names = storage.read_table(scores_file(self.run, self.parts[0])).column_names
        return [name for name in names if name not in ("id", "filtered")]

    def with_ids(self, ids: Sequence[str]) -> Columns:
        """The rows of a scan for those of `ids` that may be picked, sorted by id."""
        return self.scan(partial(_among, id_numbers(ids)))

    def rows(self, images: Columns, columns: Sequence[str]) -> pa.Table:
        """Columns of the embeddings files for rows of a scan, in their order."""
        order, bundles = self._by_part(images)
        tables = list(self.workers.map(partial(_read_rows, columns), bundles))
        if not tables:
            return self.parts[0].read(columns).slice(0, 0)
        return pa.concat_tables(tables).take(np.argsort(order))

    def embeddings(self, images: Columns) -> np.ndarray:
        return vectors_of(self.rows(images, ["embedding"]))

    def placed(self, images: Columns) -> Placed:
        (order, bundles), fitted = self._by_part(images), fitted_file(self.run)
        nothing = place(Fitted(**shared_arrays(fitted)), np.empty((0, self.width), np.float32))
        placed, done = Placed(*(np.empty((len(order), *each.shape[1:]), each.dtype) for each in nothing)), 0
        with progress("candidates", len(order)) as advance:
            for some in self.work.map(partial(_place_rows, fitted), bundles):
                for whole, values in zip(placed, some, strict=True):
                    whole[order[done : done + len(values)]] = values
                done += len(some[0])
                advance(len(some[0]))
        return placed

    def ecle(self, images: Columns) -> np.ndarray | None:
        if self.hardness is None:
            return None
        return self.hardness(images) if len(images["id"]) else np.empty(0, np.float32)

    def _by_part(self, images: Columns) -> tuple[np.ndarray, list[list[Rows]]]:
        """Bundles of the files that hold `images`, with their rows there, and the order (N,) in which they come."""
        found = groups(images["part"])
        wanted = [(self.parts[number], images["row"][members]) for number, members in found]
        order = np.argsort(images["part"], kind="stable")
        return order, self.workers.bundles(wanted, [part.rows for part, _ in wanted])


def _among(ids: np.ndarray, columns: Columns) -> np.ndarray:
    return np.flatnonzero(np.isin(columns["id"], ids))


def _scan_parts(run: Run, steering: str | None, keep: Keep, measure: Measure | None, bundle: list[Part]) -> Columns:
    return survivors((_scan_part(run, steering, measure, part) for part in bundle), keep)


def _scan_part(run: Run, steering: str | None, measure: Measure | None, part: Part) -> Columns:
    table = storage.read_table(scores_file(run, part))
    columns = {name: table[name].to_numpy() for name in table.column_names if name != "id"}
    columns |= {"id": ids_of(table), "part": np.full(part.rows, part.number, np.int32), "row": np.arange(part.rows)}
    if steering:
        columns |= read_arrays(storage.join(steering, f"{part.name}.safetensors"))
    if measure:
        columns |= measure(vectors_of(part.read(["embedding"])))
    allowed = ~columns.pop("filtered") & columns.pop("allowed", True)
    return take(columns, allowed)


def _read_rows(columns: Sequence[str], bundle: list[Rows]) -> pa.Table:
    return pa.concat_tables(part.read(columns).take(rows) for part, rows in bundle)


def _place_rows(fitted: str, bundle: list[Rows]) -> Placed:
    return place(Fitted(**shared_arrays(fitted)), vectors_of(_read_rows(["embedding"], bundle)))
