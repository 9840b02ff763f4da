"""The fit for boxes without classes. Where it meets a new kind of object in familiar scenes, it is made again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ...runfolder.embeddings import FEATURE_COLUMNS, EmbeddingsFile, features_of, ids_of, map_bundles
from ...runfolder.object_files import has_objects, object_files
from ...runfolder.object_rows import counts_by_image
from ...runfolder.record import Run
from ...runfolder.seed_labels import boxes_by_class, tell_apart
from ...scoring.fitted import Fitted
from ...scoring.landmarks import NOT_MINE, Answers
from ...scoring.new_kinds import are_on_target, in_familiar_scenes, of_new_kinds
from ...workers import Workers
from .lacking_classes import EXAMPLES

MOST_SCENES = 64
"""The other objects of at most so many images are looked at."""

Fit = Callable[[np.ndarray, np.ndarray, Answers | None], Fitted]
"""From a sample's rows, their ids and the answers."""


def with_new_kinds(
    run: Run,
    workers: Workers,
    fit: Fit,
    sample: np.ndarray,
    ids: np.ndarray,
    answers: Answers | None,
    avoid: np.ndarray | None,
) -> Fitted:
    """`fit`, in which a few objects of new kinds count as a class of their own. That class has no name."""
    fitted = fit(sample, ids, answers)
    if not _has_unnamed_objects(run):
        return fitted
    answers = answers or Answers(sample[:0], np.empty(0, int))
    unwanted = np.concatenate([answers.rows[answers.labels == NOT_MINE], sample[:0] if avoid is None else avoid])
    rows = of_new_kinds(fitted, sample, unwanted)[:MOST_SCENES]
    if len(rows):
        rows = rows[np.isin(ids[rows], _in_familiar_scenes(run, workers, fitted, ids[rows]))][:EXAMPLES]
    if not len(rows):
        return fitted
    run.stages["score"].note("Objects of a kind that the seed set lacks lie among familiar ones, and count as rare.")
    labels = np.concatenate([answers.labels, np.full(len(rows), fitted.classes[0])])
    answers = Answers(np.concatenate([answers.rows, sample[rows]]), labels)
    return replace(fit(np.delete(sample, rows, axis=0), np.delete(ids, rows), answers), classes=fitted.classes)


def _has_unnamed_objects(run: Run) -> bool:
    """Whether boxes are compared with boxes, and those of the pool do not say what they hold."""
    if run.settings.embed.tile or not has_objects(run) or not run.embedded.boxes_by_class.get("seed"):
        return False
    return not tell_apart(boxes_by_class(run, "pool").keys())


def _in_familiar_scenes(run: Run, workers: Workers, fitted: Fitted, ids: np.ndarray) -> np.ndarray:
    """The ids of the objects of all familiar scenes that hold one of these."""
    tables = map_bundles("Looking for new kinds", workers, partial(_scenes_with, ids), object_files(run))
    scenes = pa.concat_tables(table for some in tables for table in some)
    counts = counts_by_image(scenes)
    return ids_of(scenes)[np.repeat(in_familiar_scenes(are_on_target(fitted, features_of(scenes)), counts), counts)]


def _scenes_with(ids: np.ndarray, bundle: list[EmbeddingsFile]) -> list[pa.Table]:
    scenes = []
    for file in bundle:
        table = file.read(["id", *FEATURE_COLUMNS])
        images = ids_of(table, "image")
        scenes.append(table.filter(np.isin(images, images[np.isin(ids_of(table), ids)])))
    return scenes
