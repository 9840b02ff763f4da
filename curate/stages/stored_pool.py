"""A run's pool as the strategies see it: scans are maps over its files."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from .. import storage
from ..hashing import id_numbers
from ..progress import progress
from ..selection.parts import Job
from ..selection.pool import Columns, Keep, Measure, survivors, take
from .embeddings import Part, ids_of, parts, vectors_of
from .folder import Run
from .score import scores_file
from .work import read_arrays, write_arrays
from .workers import Workers

PICKED_PARTS = ("work", "picking")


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

    def scan(self, keep: Keep, measure: Measure | None = None) -> Columns:
        def blocks() -> Iterator[Columns]:
            work = partial(_scan_part, self.run, self.steering, keep, measure)
            with progress("scan", sum(part.rows for part in self.parts)) as advance:
                for part, block in zip(self.parts, self.workers.map(work, enumerate(self.parts)), strict=True):
                    advance(part.rows)
                    yield block

        return survivors(blocks(), keep)

    def score_names(self) -> list[str]:
        names = storage.read_table(scores_file(self.run, self.parts[0])).column_names
        return [name for name in names if name not in ("id", "filtered")]

    def with_ids(self, ids: Sequence[str]) -> Columns:
        """The rows of a scan for those of `ids` that may be picked, sorted by id."""
        return self.scan(partial(_among, id_numbers(ids)))

    def rows(self, images: Columns, columns: Sequence[str]) -> pa.Table:
        """Columns of the embeddings files for rows of a scan, in their order."""
        order = np.argsort(images["part"], kind="stable")
        numbers, starts = np.unique(images["part"][order], return_index=True)
        jobs = zip([self.parts[n] for n in numbers], np.split(images["row"][order], starts[1:]), strict=False)
        tables = list(self.workers.map(partial(_read_rows, columns), jobs))
        if not tables:
            return self.parts[0].read(columns).slice(0, 0)
        return pa.concat_tables(tables).take(np.argsort(order))

    def embeddings(self, images: Columns) -> np.ndarray:
        return vectors_of(self.rows(images, ["embedding"]))

    def ecle(self, images: Columns) -> np.ndarray | None:
        if self.hardness is None:
            return None
        return self.hardness(images) if len(images["id"]) else np.empty(0, np.float32)

    def pick_parts(self, pick: Callable[[Job], np.ndarray], jobs: Iterable[Job]) -> Iterator[np.ndarray]:
        """The parts of a large budget, on the workers. A stopped stage does not pick a finished part again."""
        return self.workers.map(partial(_pick_once, self.run.path(*PICKED_PARTS), pick), jobs)


def _pick_once(folder: str, pick: Callable[[Job], np.ndarray], job: Job) -> np.ndarray:
    location = storage.join(folder, f"{hashlib.sha256(pickle.dumps(job)).hexdigest()}.safetensors")
    if not storage.exists(location):
        write_arrays(location, {"picks": pick(job)})
    return read_arrays(location)["picks"]


def _among(ids: np.ndarray, columns: Columns) -> np.ndarray:
    return np.flatnonzero(np.isin(columns["id"], ids))


def _scan_part(run: Run, steering: str | None, keep: Keep, measure: Measure | None, job: tuple[int, Part]) -> Columns:
    number, part = job
    table = storage.read_table(scores_file(run, part))
    columns = {name: table[name].to_numpy() for name in table.column_names if name != "id"}
    columns |= {"id": ids_of(table), "part": np.full(part.rows, number, np.int32), "row": np.arange(part.rows)}
    if steering:
        columns |= read_arrays(storage.join(steering, f"{part.name}.safetensors"))
    if measure:
        columns |= measure(vectors_of(part.read(["embedding"])))
    allowed = ~columns.pop("filtered") & columns.pop("allowed", True)
    columns = take(columns, allowed)
    return take(columns, keep(columns))


def _read_rows(columns: Sequence[str], job: tuple[Part, np.ndarray]) -> pa.Table:
    return job[0].read(columns).take(job[1])
