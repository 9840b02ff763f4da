"""A run's images as training and evaluation see them: decoded, and cut to their boxes."""

import json
import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, compress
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
from ...runfolder.embeddings import NAMED_COLUMNS, read_images, refs_of
from ...runfolder.record import Run
from ...training.crops import Cuts, packed
from ...workers.feeders import feeders
from .held_out import held_out_picks, held_out_seed

if TYPE_CHECKING:
    from ...training.batches import TrainingSet

TASK_IMAGES = 4
"""Images in one call of a function that decodes."""
MANY_IMAGES = 4096
"""A training set of this size is worth the start of feeders."""

Crop = tuple[Ref, Box | None]
"""An image, and the box in it that the encoder sees. None is the whole image."""
CropBytes = tuple[bytes, Box | None]
"""The same, with the image's file read."""


def crops_of(table: pa.Table) -> list[Crop]:
    """The crop of each row of an embeddings file. The table needs `NAMED_COLUMNS`."""
    return list(zip(refs_of(table), map(box_of, table["metadata"].to_pylist()), strict=True))


def seed_crops(run: Run) -> list[Crop]:
    """One for each seed image, sorted by id."""
    crops = crops_of(read_images(run, "seed", NAMED_COLUMNS))
    if not all(ref.locator for ref, _ in crops):
        raise InputError("Training needs images, and the seed set was given as stored embeddings.")
    return crops


def training_seed(run: Run, labels: np.ndarray | None) -> tuple[list[Crop], np.ndarray | None]:
    """The seed crops that may be trained on, and their part of `labels`, which has an entry for each seed image."""
    crops = seed_crops(run)
    kept = not_among([ref for ref, _ in crops], held_out_seed(run))
    return list(compress(crops, kept)), None if labels is None else labels[kept]


def not_among(seed: Sequence[Ref], held_out: set[str]) -> np.ndarray:
    """Which seed images are not held out. A seed set with none is refused."""
    kept = np.array([ref.id not in held_out for ref in seed], bool)
    if held_out and not kept.any():
        raise InputError(
            "Every seed image is an excluded or test image, or a copy of one, and those are never trained on. "
            "Give separate sets. Copies of seed images are not picked even without --exclude."
        )
    return kept


def readable(run: Run, refs: Sequence[Ref]) -> list[Crop]:
    """The crops of those images that decode. It is for images that have no row in an embeddings file yet."""
    boxes = Boxes.of(run)
    if boxes and run.is_done("embed"):
        boxes = replace(boxes, homes=run.embedded.box_homes)
    crops = []
    for sample in fetch(refs, fields=False):
        try:
            region = boxes.lookup(sample.ref) if boxes and not boxes.tile else None
            _, box = region.decode(sample.image, 8) if region else (decode(sample.image, 8), None)
        except BadImage:
            continue
        crops.append((sample.ref, box))
    return crops


def read_crops(crops: Sequence[Crop]) -> Iterator[CropBytes]:
    samples = fetch([ref for ref, _ in crops], fields=False)
    return ((sample.image, box) for sample, (_, box) in zip(samples, crops, strict=True))


def exported_picks(run: Run) -> Iterator[tuple[dict[str, Any], CropBytes]]:
    """The pool images in the run's shards, each with its record. Seed and held-out images are left out."""
    held_out = held_out_picks(run)
    index = storage.read_json(run.path(paths.SHARD_INDEX))
    count = 0
    for shard in index["shards"]:
        for unit in find_units({"picks": [run.path(paths.SHARDS, shard["name"])]})["picks"]:
            for sample in (item for item in unit.read() if isinstance(item, Sample)):
                record = json.loads(sample.fields["json"])[RECORD_KEY]
                count += 1
                if record["set"] == "pool" and record["id"] not in held_out:
                    yield record, (sample.image, tuple(record["box"]) if "box" in record else None)
    if count != index["count"]:
        raise CurateError(
            f"The shards hold {count:,} images of the {index['count']:,} that were exported. "
            f"Delete {run.path(paths.SHARDS)} and run: curate export {run.root}"
        )


def picture(data: bytes, box: Box | None, size: int) -> Image.Image:
    """Decode an image or its box for augmentation. It keeps twice `size`, since random crops zoom in."""
    if box is None:
        return decode(data, 2 * size).image
    decoded, _ = Region(box, in_pixels=False).decode(data, 2 * size)
    return square(decoded.image, 2 * size, box)


def decoders(in_processes: bool) -> AbstractContextManager[Callable[..., Any]]:
    """Gives a way for each core's thread to call a function that decodes: in a feeder, or else directly."""
    from ...models.device import core_count

    return feeders() if in_processes and core_count() > 1 else nullcontext(operator.call)


def cut_views(cuts: Cuts, rng_seed: int, images: list[tuple[str, CropBytes]]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each image's crops (V, size, size, 3) and draws (V, DRAWS), which depend only on the random seed and its id."""
    found = []
    for image_id, (data, box) in images:
        rng = np.random.default_rng([rng_seed, int(image_id, 16)])
        draws = cuts.draw(rng)
        crops = cuts.cut(picture(data, box, max(cuts.sizes)), draws, rng)
        found.append((np.stack([np.asarray(crop) for crop in crops]), draws.astype(np.float32)))
    return found


def _packed(size: int, images: list[CropBytes]) -> list[bytes]:
    return [packed(picture(data, box, size), size) for data, box in images]


@contextmanager
def training_set(
    size: int, seed: Sequence[Crop], picks: Iterable[CropBytes] = (), count: int = 0, labels: np.ndarray | None = None
) -> Iterator["TrainingSet"]:
    """The seed set, with its class numbers if any, and then `count` picks, in a temporary file."""
    from ...models.inference import batches, every_core
    from ...training.batches import Spool, TrainingSet

    with tempfile.TemporaryDirectory(prefix="curate-") as folder:
        spool = Spool(os.path.join(folder, "images"))
        total = len(seed) + count
        with progress("Reading", total) as advance, every_core() as each, decoders(total >= MANY_IMAGES) as call:
            tasks = batches(chain(read_crops(seed), picks), TASK_IMAGES)
            for data in chain.from_iterable(each(partial(call, _packed, size), tasks)):
                spool.append(data)
                advance(1)
        classes = np.full(len(spool), -1)
        if labels is not None:
            classes[: len(seed)] = labels
        yield TrainingSet(spool, np.arange(len(spool)) >= len(seed), classes)
