"""A run as its student's teacher: where the fit places each training image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..runfolder.embeddings import FEATURE_COLUMNS, features_of
from ..runfolder.record import Run
from ..settings import Settings
from ..training.catalogue import network_of
from .common.held_out import rows_with_ids
from .common.images import Crop
from .score import SCORED_ROWS, fitted_of

if TYPE_CHECKING:
    import torch

    from ..training.teacher import Teacher


def places_of(run: Run, seed: Sequence[Crop], picks: Sequence[str]) -> np.ndarray:
    """(N, W) in the fitted space, of seed images and then of picks, which are given by id. No image is read."""
    space = fitted_of(run).space
    places = []
    for role, ids in (("seed", [ref.id for ref, _ in seed]), ("pool", picks)):
        rows = rows_with_ids(run, role, ids, ["id", *FEATURE_COLUMNS])
        rows = rows.take(pc.index_in(pa.array(ids, pa.string()), rows["id"].combine_chunks()))
        places += [space.project(features_of(rows.slice(at, SCORED_ROWS))) for at in range(0, len(rows), SCORED_ROWS)]
    return np.concatenate(places)


def teacher_of(run: Run, settings: Settings, device: "torch.device") -> "Teacher":
    from ..training.teacher import Teacher

    student = network_of(settings.retrain, settings.encoder)
    return Teacher.of(student, device, settings.retrain.precision, knows_start=student.model in run.embedded.features)
