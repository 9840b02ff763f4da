"""The pool images that did not pass the screen. The filters have seen them too, but they have no scores."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import storage
from ...hashing import id_strings
from ...runfolder.embeddings import SCREEN, EmbeddingsFile, embeddings_files, ids_of
from ...runfolder.record import Run
from ...workers import Workers
from .output import dropped_ids


class ScreenedUnit(NamedTuple):
    """A work unit's file under the small encoder, and the file of its images that passed, if any did."""

    whole: EmbeddingsFile
    passed: EmbeddingsFile | None

    def screened_out(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """The ids (N,) of the other images, and which of them (N,) the filters dropped."""
        ids = ids_of(self.whole.read(["id"]))
        if self.passed:
            ids = ids[~np.isin(ids, ids_of(self.passed.read(["id"])))]
        return ids, np.isin(ids, dropped_ids(run, self.whole))


def screened_units(run: Run) -> list[ScreenedUnit]:
    """Empty for a run without a screen."""
    passed = {file.unit: file for file in embeddings_files(run, "pool")}
    return [ScreenedUnit(file, passed.get(file.name)) for file in embeddings_files(run, SCREEN)]


def count_screened_out(run: Run, workers: Workers) -> int:
    """Of those that the filters kept."""
    return sum(workers.map(partial(_count, run), screened_units(run)))


def write_screened_out(run: Run, workers: Workers, scores_file: Callable[[EmbeddingsFile], str]) -> None:
    """Give these images their rows in the table of scores: not on target, and otherwise null."""
    layout = storage.read_table(scores_file(embeddings_files(run, "pool")[0])).schema
    jobs = [(unit, scores_file(unit.whole)) for unit in screened_units(run)]
    list(workers.map(partial(_write, run, layout), jobs))


def _count(run: Run, unit: ScreenedUnit) -> int:
    _, dropped = unit.screened_out(run)
    return int((~dropped).sum())


def _write(run: Run, layout: pa.Schema, job: tuple[ScreenedUnit, str]) -> None:
    unit, location = job
    ids, dropped = unit.screened_out(run)
    known = {"id": id_strings(ids), "on_target": np.zeros(len(ids), bool), "filtered": dropped}
    columns = [known.get(field.name, pa.nulls(len(ids), field.type)) for field in layout]
    storage.write_table(location, pa.table(columns, schema=layout))
