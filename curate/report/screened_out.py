"""The images on a page that did not pass the screen. They have no scores, and no seed images beside them."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..hashing import id_numbers
from ..runfolder.embeddings import NAMED_COLUMNS, ids_of
from ..runfolder.record import Run
from ..stages.filter.screened_out import ScreenedUnit, screened_units
from ..workers import Workers
from .gallery import Gallery
from .outcomes import SCREENED_OUT, filtered_reason
from .pool_stats import EXAMPLES


def add_screened_out(run: Run, workers: Workers, gallery: Gallery, filtered: list[dict[str, Any]]) -> list[str]:
    """Give cards to a random few, whose keys are returned, and to those among `filtered` and their originals."""
    dropped = {row["id"]: row["reason"] for row in filtered}
    asked_for = id_numbers([*dropped, *(row["copy_of"] for row in filtered if row["copy_of"])])
    lowest: list[dict[str, Any]] = []
    for examples, asked in workers.map(partial(_rows, run, asked_for), screened_units(run)):
        lowest = sorted(lowest + examples.to_pylist(), key=lambda row: row["id"])[:EXAMPLES]
        for row in asked.to_pylist():
            reason = filtered_reason(dropped[row["id"]]) if row["id"] in dropped else SCREENED_OUT
            gallery.add("pool", row, {"reason": reason})
    return [gallery.add("pool", row, {"reason": SCREENED_OUT}) for row in lowest]


def _rows(run: Run, asked_for: np.ndarray, unit: ScreenedUnit) -> tuple[pa.Table, pa.Table]:
    """A unit's eligible images with the lowest ids, which are hashes, and those that are `asked_for`."""
    ids, is_dropped = unit.screened_out(run)
    table = unit.whole.read(NAMED_COLUMNS)
    own = ids_of(table)
    lowest = np.sort(ids[~is_dropped])[:EXAMPLES]
    return table.filter(np.isin(own, lowest)), table.filter(np.isin(own, np.intersect1d(ids, asked_for)))
