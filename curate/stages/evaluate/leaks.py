"""Test images that were picked: what a test set needs when it was not excluded from the pool."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.decode import decode
from ...runfolder.embeddings import embeddings_files
from ...runfolder.record import Run
from ...scoring.filters.copies import ByPixels, find_originals
from ...scoring.filters.signature import DECODE_SIDE, SIGNATURE_BYTES, signature
from ..common.images import Crop, read_crops

RECORD = np.dtype([("data", np.uint8, SIGNATURE_BYTES), ("size", np.int32, 2)])


def copies_of_picks(run: Run, test: Sequence[Crop], picks: Collection[str]) -> np.ndarray:
    """Whether each test image is a copy of one of the pool images with these ids."""
    wanted = pa.array(picks, pa.string())
    found = []
    for data, _ in read_crops(test):
        decoded = decode(data, DECODE_SIDE)
        found.append((signature(decoded.image), decoded.width, decoded.height))
    for file in embeddings_files(run, "pool"):
        rows = file.read(["id", "signature", "width", "height"])
        rows = rows.filter(pc.is_in(rows["id"], wanted)).drop_columns("id").drop_null()
        found += zip(*rows.to_pydict().values(), strict=True)
    images = np.array([(np.frombuffer(data, np.uint8), size) for data, *size in found], RECORD)
    tiers = (np.arange(len(images)) >= len(test)).astype(int)
    return find_originals(images, tiers, ByPixels(), among_pool=False)[: len(test)] >= 0
