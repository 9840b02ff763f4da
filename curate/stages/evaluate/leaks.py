"""Leaks: test images of which a model has learnt a copy. They occur when it was trained before they were named."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...data.sources import fetch
from ...runfolder.record import Run
from ...workers import Workers
from ..classifier.examples import Examples
from ..classifier.saved import label_names
from ..common.held_out import SEED_MODEL, held_out, held_out_seed, left_out_by, rows_with_ids
from ..common.images import Crop
from ..common.signed import SIGNED_COLUMNS, originals_in, signed
from ..retrain import held_out_candidates


def learnt_from(run: Run, test: Sequence[Crop], *, retrained: bool) -> np.ndarray:
    """Whether the starting encoder, or else the `retrained` one, was trained on a copy of each test image."""
    examples = Examples(run, Workers())
    ids = set()
    if retrained:
        ids = examples.held_out if label_names(run) else held_out(run) | held_out_candidates(run)
        ids -= left_out_by(run, "retrain")
    if not run.settings.encoder.pretrained:
        ids |= held_out_seed(run) - left_out_by(run, SEED_MODEL)
    if not ids:
        return np.zeros(len(test), bool)
    tables = rows_with_ids(run, "seed", ids, SIGNED_COLUMNS), examples.rows(ids, SIGNED_COLUMNS)
    learnt = pa.concat_tables(table.select(SIGNED_COLUMNS) for table in tables).drop_null()
    tested = signed(fetch([ref for ref, _ in test], fields=False))
    # Either may be the edit of the other.
    return (originals_in(learnt, tested) >= 0) | np.isin(np.arange(len(test)), originals_in(tested, learnt))
