"""A run's images as training and evaluation see them: decoded, and cut to their boxes."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from PIL import Image

from ... import storage
from ...data.annotations.boxes import Region
from ...data.decode import BadImage, Box, decode, square
from ...data.samples import Ref, Sample
from ...data.sources import fetch, find_units
from ...data.writers.webdataset import RECORD_KEY
from ...errors import CurateError, InputError
from ...progress import progress
from ...runfolder import paths
from ...runfolder.boxes import Boxes, box_of
from ...runfolder.embeddings import NAMED_COLUMNS, read_all, refs_of
from ...runfolder.record import Run

if TYPE_CHECKING:
    from ...training.batches import TrainingSet

Crop = tuple[Ref, Box | None]
"""An image, and the part of it that the encoder sees."""
CropBytes = tuple[bytes, Box | None]
"""The same, with the image's file read."""


def crops_of(table: pa.Table) -> list[Crop]:
    """From rows of the embeddings files."""
    return list(zip(refs_of(table), map(box_of, table["metadata"].to_pylist()), strict=True))


def seed_crops(run: Run) -> list[Crop]:
    """In the order of the seed rows."""
    shown = crops_of(read_all(run, "seed", NAMED_COLUMNS))
    if not all(ref.locator for ref, _ in shown):
        raise InputError("Training needs images, and the seed set was given as stored embeddings.")
    return shown


def readable(run: Run, refs: Sequence[Ref]) -> list[Crop]:
    """Those of the images that decode, with their boxes: for images that have not been embedded."""
    table = Boxes.checked(run.inputs.boxes).table() if run.inputs.boxes else None
    shown = []
    for sample in fetch(refs, fields=False):
        try:
            region = table.lookup(sample.ref) if table else None
            _, box = region.decode(sample.image, 8) if region else (decode(sample.image, 8), None)
        except BadImage:
            continue
        shown.append((sample.ref, box))
    return shown


def read_crops(shown: Sequence[Crop]) -> Iterator[CropBytes]:
    samples = fetch([ref for ref, _ in shown], fields=False)
    return ((sample.image, box) for sample, (_, box) in zip(samples, shown, strict=True))


def exported_picks(run: Run) -> Iterator[tuple[dict[str, Any], CropBytes]]:
    """The pool images in the run's shards, each with its record. Seed images among them are left out."""

    index = storage.read_json(run.path(paths.SHARD_INDEX))
    count = 0
    for shard in index["shards"]:
        for unit in find_units({"picks": [run.path(paths.SHARDS, shard["name"])]})["picks"]:
            for sample in (item for item in unit.read() if isinstance(item, Sample)):
                record = json.loads(sample.fields["json"])[RECORD_KEY]
                count = count + 1
                if record["set"] == "pool":
                    yield record, (sample.image, tuple(record["box"]) if "box" in record else None)
    if count != index["count"]:
        raise CurateError(
            f"The shards hold {count:,} images of the {index['count']:,} that were exported. "
            f"Delete {run.path(paths.SHARDS)} and run: curate export {run.root}"
        )


def picture(data: bytes, box: Box | None, size: int) -> Image.Image:
    """What views of `size` are cut from. They are crops, which need more pixels than the clean view."""
    if box is None:
        return decode(data, 2 * size).image
    return square(Region(box, in_pixels=False).decode(data, 2 * size)[0].image, 2 * size, box)


@contextmanager
def training_set(
    size: int, seed: Sequence[Crop], picks: Iterable[CropBytes] = (), count: int = 0, labels: np.ndarray | None = None
) -> Iterator["TrainingSet"]:
    """The seed set, with its class numbers if any, and then `count` picks, in a temporary file."""
    from ...models.inference import on_every_core
    from ...training.batches import Spool, TrainingSet

    with tempfile.TemporaryDirectory(prefix="curate-") as folder:
        spool = Spool(os.path.join(folder, "images"), size)
        with progress("read", len(seed) + count) as advance:
            for data in on_every_core(lambda item: spool.pack(picture(*item, size)), chain(read_crops(seed), picks)):
                spool.append(data)
                advance(1)
        classes = np.full(len(spool), -1)
        if labels is not None:
            classes[: len(seed)] = labels
        yield TrainingSet(spool, np.arange(len(spool)) >= len(seed), classes)
