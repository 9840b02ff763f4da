"""A run as its student's teacher: where the fit places each training image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..runfolder.answers import rows_of
from ..runfolder.embeddings import FEATURE_COLUMNS, features_of
from ..runfolder.record import Run
from ..scoring.fitted import steadied
from ..settings import Settings
from .common.held_out import rows_with_ids
from .common.images import Crop
from .score import SCORED_ROWS, fitted_of

if TYPE_CHECKING:
    import torch

    from ..training.teacher import Teacher


def places_of(run: Run, seed: Sequence[Crop], picks: Sequence[str]) -> np.ndarray:
    """(N, W) in the fitted space, of seed images and then of picks, which are given by id. No image is read."""
    fitted = fitted_of(run)
    seed_ids = [ref.id for ref, _ in seed]
    tables = [rows_with_ids(run, "seed", seed_ids, ["id", *FEATURE_COLUMNS]), rows_of(run, picks, FEATURE_COLUMNS)]
    places = []
    for ids, found in zip((seed_ids, picks), tables, strict=True):
        if found:
            rows = found.take(pc.index_in(pa.array(ids, pa.string()), found["id"].combine_chunks()))
            slices = (rows.slice(start, SCORED_ROWS) for start in range(0, len(rows), SCORED_ROWS))
            places += [steadied(fitted, fitted.space.project(features_of(some))) for some in slices]
    return np.concatenate(places)


def teacher_of(settings: Settings, device: "torch.device") -> "Teacher":
    from ..training.teacher import Teacher

    return Teacher.of(settings.retrain, settings.encoder, device)
