"""Leaks: test images of which a copy was picked. They occur when the test set was not excluded from the pool."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.decode import decode
from ...runfolder.embeddings import embeddings_files
from ...runfolder.record import Run
from ...scoring.filters.copies import ByPixels, find_originals
from ...scoring.filters.signature import DECODE_SIDE, signature
from ..common.images import Crop, read_crops
from ..filter.batches import image_columns, images_of


def copies_of_picks(run: Run, test: Sequence[Crop], picks: Collection[str]) -> np.ndarray:
    """Whether each test image is a copy of one of the pool images with these ids."""
    images = np.concatenate([_test_images(test), *_picked_images(run, picks)])
    # The picks are given as references (tier 1), so only the test images (tier 0) can be found to be copies.
    tiers = np.ones(len(images), int)
    tiers[: len(test)] = 0
    originals = find_originals(images, tiers, ByPixels(), among_pool=False)
    return originals[: len(test)] >= 0


def _test_images(test: Sequence[Crop]) -> np.ndarray:
    """The test images' signatures and sizes, as the records that the copy filter compares."""
    columns: dict[str, list] = {name: [] for name in image_columns(pixels=True)}
    for data, _ in read_crops(test):
        decoded = decode(data, DECODE_SIDE)
        columns["signature"].append(signature(decoded.image))
        columns["width"].append(decoded.width)
        columns["height"].append(decoded.height)
    return images_of(pa.table(columns))


def _picked_images(run: Run, picks: Collection[str]) -> Iterator[np.ndarray]:
    """The same records for the picks, file by file. Picks that came as stored embeddings have none."""
    wanted = pa.array(picks, pa.string())
    for file in embeddings_files(run, "pool"):
        rows = file.read(["id", *image_columns(pixels=True)])
        yield images_of(rows.filter(pc.is_in(rows["id"], wanted)).drop_null())
