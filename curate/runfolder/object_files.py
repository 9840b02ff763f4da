"""Two ways to read the embeddings files of a pool whose images hold several objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from . import paths
from .embeddings import EmbeddingsFile, embeddings_files, read_rows
from .object_rows import all_objects, as_objects
from .record import Run


@dataclass(frozen=True)
class ObjectsFile(EmbeddingsFile):
    """It gives a row for each object, with the column `image` besides. `rows` still counts the images."""

    def read(self, columns: Sequence[str]) -> pa.Table:
        stored = [name for name in dict.fromkeys(["id", "objects", *columns]) if name != "image"]
        return all_objects(read_rows(self.location, stored)).select(list(dict.fromkeys([*columns, "image"])))


@dataclass(frozen=True)
class ScoredFile(EmbeddingsFile):
    """It gives a row for each image, with the embedding, features and box of the object that scored best."""

    scores: str = ""

    def read(self, columns: Sequence[str]) -> pa.Table:
        if {"embedding", "features", "metadata"}.isdisjoint(columns):
            return read_rows(self.location, columns)
        images = read_rows(self.location, list(dict.fromkeys([*columns, "objects"])))
        best = storage.read_table(self.scores, ["object"])["object"].to_numpy()
        table = as_objects(images, np.arange(len(images)), best)
        return table.append_column("objects", images["objects"]).select(list(columns))


def has_objects(run: Run) -> bool:
    """Whether any pool image has more than one."""
    return run.embedded.objects.get("pool", 0) > run.embedded.pool


def object_files(run: Run) -> list[EmbeddingsFile]:
    """The pool as the fit sees it."""
    files = embeddings_files(run, "pool")
    if not has_objects(run):
        return files
    per_row = run.embedded.objects["pool"] // run.embedded.pool
    return [replace(ObjectsFile(**vars(file)), per_row=per_row) for file in files]


def scored_files(run: Run) -> list[EmbeddingsFile]:
    """The pool as all that follows the score stage sees it."""
    files = embeddings_files(run, "pool")
    if not (run.is_done("score") and has_objects(run)):
        return files
    key = run.stages["score"].key
    return [ScoredFile(**vars(file), scores=run.path(paths.scores_file(key, file.name))) for file in files]


def listed_as_empty(run: Run, file: EmbeddingsFile) -> np.ndarray:
    """Which of a file's images (N,) hold no object by the user's boxes, in a run that compares boxes with boxes."""
    counts = run.embedded.boxes_by_class
    if run.settings.embed.tile or not (counts.get("seed") and counts.get("pool")):
        return np.zeros(file.rows, bool)
    return pc.equal(read_rows(file.location, ["annotations"])["annotations"], "[]").fill_null(False).to_numpy()
