"""Examples, from the pool's own boxes, of the classes that the seed set lacks. The fit takes them as labelled."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from ...runfolder.embeddings import FEATURE_COLUMNS, EmbeddingsFile, ids_of, map_bundles, read_rows
from ...runfolder.object_files import ObjectsFile, object_files
from ...runfolder.object_rows import boxes_shown, rarest_label
from ...runfolder.record import Run
from ...runfolder.seed_labels import boxes_by_class, lacking_classes
from ...scoring.sample import place_in_group
from ...workers import Workers

EXAMPLES = 8
"""Of each class. They are the objects with the lowest ids, and so a random draw."""

Dropped = Callable[[Run, EmbeddingsFile], np.ndarray]
"""The ids of a file's images that the filters dropped."""


def examples_of_lacking(run: Run, workers: Workers, dropped: Dropped) -> pa.Table | None:
    """Rows with `id`, `label` and `FEATURE_COLUMNS`."""
    if not lacking_classes(run):
        return None
    tables = map_bundles("Reading the pool's classes", workers, partial(_examples_in, run, dropped), object_files(run))
    found = [table for some in tables for table in some]
    return _few(pa.concat_tables(found)) if found else None


def _examples_in(run: Run, dropped: Dropped, bundle: list[EmbeddingsFile]) -> list[pa.Table]:
    lacking = set(lacking_classes(run))
    sizes = boxes_by_class(run, "seed")
    tables = []
    for file in bundle:
        if read_rows(file.location, ["annotations"])["annotations"].null_count == file.rows:
            continue
        table = ObjectsFile(**vars(file)).read(["id", "metadata", "annotations", *FEATURE_COLUMNS])
        labels = [rarest_label(boxes, sizes) for boxes in boxes_shown(table)]
        usable = np.array([label in lacking for label in labels]) & ~np.isin(ids_of(table, "image"), dropped(run, file))
        if usable.any():
            labelled = table.select(["id", *FEATURE_COLUMNS]).append_column("label", pa.array(labels, pa.string()))
            tables.append(_few(labelled.filter(usable)))
    return tables


def _few(table: pa.Table) -> pa.Table:
    table = table.sort_by("id")
    classes = np.unique(table["label"].to_pylist(), return_inverse=True)[1]
    return table.filter(place_in_group(classes) < EXAMPLES)
