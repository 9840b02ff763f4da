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
    features_of,
    ids_of,
    map_bundles,
)
from ...runfolder.object_files import scored_files
from ...runfolder.object_rows import all_objects
from ...runfolder.record import Run
from ...scoring.fitted import Fitted, Placed, place
from ...selection.objects import bounds_of, rows_between
from ...selection.pool import Columns, Keep, Measure, among, survivors, take
from ...storage.arrays import read_arrays, shared_arrays
from ..common.features import block_widths
from ..common.job_cache import JobCache
from ..common.pool_files import PoolFiles, Rows, read_bundle, scanned
from ..score import fitted_file, fitted_of, scores_file


@dataclass
class StoredPool(PoolFiles):
    """A `Pool` in the run folder. Its scans have the scores, and lack the images that are filtered or ruled out."""

    constraints: str | None = None
    """A folder with each embeddings file's `allowed` flags and cap columns."""
    ecle_of: Callable[[Columns], np.ndarray] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.files = scored_files(self.run)
        self._objects = PoolFiles.of_objects(self.run, self.workers)
        self.jobs = JobCache(self.workers, self.run.path(paths.PICK_JOBS))

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        scan_bundle = partial(_scan_files, self.run, self.constraints, keep, measure)
        return survivors(map_bundles("Looking through the pool", self.workers, scan_bundle, self.files), keep)

    def score_names(self) -> list[str]:
        names = storage.read_table(scores_file(self.run, self.files[0])).column_names
        return [name for name in names if name not in ("id", "filtered")]

    def with_ids(self, ids: Sequence[str]) -> Columns:
        """The rows of a scan for those of `ids` that may be picked, sorted by id."""
        return self.scan(partial(among, id_numbers(ids)))

    def features(self, images: Columns) -> np.ndarray:
        return self.features_in(self._objects.rows(_objects_in(images), FEATURE_COLUMNS))

    def features_in(self, rows: pa.Table) -> np.ndarray:
        """`features_of`, which is as wide as the run's features even if there are no rows.

        Rows with the column `objects` give the features of all their objects.
        """
        rows = all_objects(rows.select(["id", "objects", *FEATURE_COLUMNS])) if "objects" in rows.column_names else rows
        return features_of(rows) if len(rows) else np.empty((0, sum(block_widths(self.run))), np.float32)

    def placed(self, images: Columns) -> Placed:
        order, bundles = self._objects.by_file(_objects_in(images))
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
        if self.run.embedded.boxes_by_class:  # the scores also know which images are listed as empty
            counts = images.get("objects", 1)
            placed.on_target[np.repeat(~images["on_target"], counts)] = False
            placed.proximity[np.repeat(images["proximity"] == 0, counts)] = 0
        return placed

    def ecle(self, images: Columns) -> np.ndarray | None:
        if self.ecle_of is None:
            return None
        return self.ecle_of(images) if len(images["id"]) else np.empty(0, np.float32)


def _objects_in(images: Columns) -> Columns:
    """The "file" and "row" of each object of these images."""
    if "objects" not in images:
        return images
    first = images["first_object"]
    return {"file": np.repeat(images["file"], images["objects"]), "row": rows_between(first, first + images["objects"])}


def _scan_files(
    run: Run, constraints: str | None, keep: Keep, measure: Measure | None, bundle: list[EmbeddingsFile]
) -> Columns:
    return survivors((_scan_file(run, constraints, measure, file) for file in bundle), keep)


def _scan_file(run: Run, constraints: str | None, measure: Measure | None, file: EmbeddingsFile) -> Columns:
    table = storage.read_table(scores_file(run, file))
    columns = {name: table[name].to_numpy() for name in table.column_names if name != "id"}
    columns |= scanned(file, ids_of(table), measure)
    if "objects" in columns:
        columns["first_object"] = bounds_of(columns["objects"])[:-1]
    if constraints:
        columns |= read_arrays(storage.join(constraints, paths.constraints_name(file.name)))
    allowed = ~columns.pop("filtered") & columns.pop("allowed", True)
    return take(columns, allowed)


def _place_rows(fitted: str, bundle: list[Rows]) -> Placed:
    return place(Fitted.from_arrays(shared_arrays(fitted)), features_of(read_bundle(FEATURE_COLUMNS, bundle)))
