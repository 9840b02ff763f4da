"""A run's pool as the strategies see it: scans are maps over its files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ... import storage
from ...hashing import id_numbers
from ...progress import progress
from ...runfolder import paths
from ...runfolder.embeddings import (
    FEATURE_COLUMNS,
    EmbeddingsFile,
    embeddings_files,
    features_of,
    ids_of,
    map_bundles,
    vectors_of,
)
from ...runfolder.record import Run
from ...scoring.fitted import Fitted, Placed, place
from ...scoring.neighbours.search import groups
from ...selection.pool import Columns, Keep, Measure, survivors, take
from ...storage.arrays import read_arrays, shared_arrays
from ...workers import Workers
from ..common.features import block_widths
from ..common.job_cache import JobCache
from ..score import fitted_file, fitted_of, scores_file

Rows = tuple[EmbeddingsFile, np.ndarray]
"""An embeddings file, and some of its row numbers."""


@dataclass
class StoredPool:
    """A `Pool` in the run folder. Its scans add the columns "file" and "row", where an image's embedding lies."""

    run: Run
    workers: Workers
    constraints: str | None = None
    """A folder with each embeddings file's `allowed` flags and cap columns."""
    ecle_of: Callable[[Columns], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.files = embeddings_files(self.run, "pool")
        self.width = self.files[0].width
        self.jobs = JobCache(self.workers, self.run.path(paths.PICK_JOBS))

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        scan_bundle = partial(_scan_files, self.run, self.constraints, keep, measure)
        return survivors(map_bundles("Looking through the pool", self.workers, scan_bundle, self.files), keep)

    def score_names(self) -> list[str]:
        names = storage.read_table(scores_file(self.run, self.files[0])).column_names
        return [name for name in names if name not in ("id", "filtered")]

    def with_ids(self, ids: Sequence[str]) -> Columns:
        """The rows of a scan for those of `ids` that may be picked, sorted by id."""
        return self.scan(partial(_among, id_numbers(ids)))

    def rows(self, images: Columns, columns: Sequence[str]) -> pa.Table:
        """Columns of the embeddings files for rows of a scan, in their order."""
        order, bundles = self._by_file(images)
        tables = list(self.workers.map(partial(_read_rows, columns), bundles))
        if not tables:
            return self.files[0].read(columns).slice(0, 0)
        return pa.concat_tables(tables).take(np.argsort(order))

    def embeddings(self, images: Columns) -> np.ndarray:
        return vectors_of(self.rows(images, ["embedding"]))

    def features(self, images: Columns) -> np.ndarray:
        return self.features_in(self.rows(images, FEATURE_COLUMNS))

    def features_in(self, rows: pa.Table) -> np.ndarray:
        """`features_of`, which is as wide as the run's features even if there are no rows."""
        return features_of(rows) if len(rows) else np.empty((0, sum(block_widths(self.run))), np.float32)

    def placed(self, images: Columns) -> Placed:
        order, bundles = self._by_file(images)
        fitted = fitted_file(self.run)
        # Placing no images gives the shapes and types of the arrays to fill.
        nothing = place(fitted_of(self.run), self.features(take(images, slice(0))))
        placed = Placed(*(np.empty((len(order), *each.shape[1:]), each.dtype) for each in nothing))
        done = 0
        with progress("Reading the candidates", len(order)) as advance:
            for some in self.jobs.map(partial(_place_rows, fitted), bundles):
                for whole, values in zip(placed, some, strict=True):
                    whole[order[done : done + len(values)]] = values
                done += len(some[0])
                advance(len(some[0]))
        return placed

    def ecle(self, images: Columns) -> np.ndarray | None:
        if self.ecle_of is None:
            return None
        return self.ecle_of(images) if len(images["id"]) else np.empty(0, np.float32)

    def _by_file(self, images: Columns) -> tuple[np.ndarray, list[list[Rows]]]:
        """Bundles of the files that hold `images`, with their rows there, and the order (N,) in which they come."""
        found = groups(images["file"])
        wanted = [(self.files[number], images["row"][members]) for number, members in found]
        order = np.argsort(images["file"], kind="stable")
        return order, self.workers.bundles(wanted, [file.rows for file, _ in wanted])


def _among(ids: np.ndarray, columns: Columns) -> np.ndarray:
    return np.flatnonzero(np.isin(columns["id"], ids))


def _scan_files(
    run: Run, constraints: str | None, keep: Keep, measure: Measure | None, bundle: list[EmbeddingsFile]
) -> Columns:
    return survivors((_scan_file(run, constraints, measure, file) for file in bundle), keep)


def _scan_file(run: Run, constraints: str | None, measure: Measure | None, file: EmbeddingsFile) -> Columns:
    table = storage.read_table(scores_file(run, file))
    columns = {name: table[name].to_numpy() for name in table.column_names if name != "id"}
    columns |= {"id": ids_of(table), "file": np.full(file.rows, file.number, np.int32), "row": np.arange(file.rows)}
    if constraints:
        columns |= read_arrays(storage.join(constraints, paths.constraints_name(file.name)))
    if measure:
        columns |= measure(vectors_of(file.read(["embedding"])))
    allowed = ~columns.pop("filtered") & columns.pop("allowed", True)
    return take(columns, allowed)


def _read_rows(columns: Sequence[str], bundle: list[Rows]) -> pa.Table:
    return pa.concat_tables(file.read(columns).take(rows) for file, rows in bundle)


def _place_rows(fitted: str, bundle: list[Rows]) -> Placed:
    return place(Fitted.from_arrays(shared_arrays(fitted)), features_of(_read_rows(FEATURE_COLUMNS, bundle)))
