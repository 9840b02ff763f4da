"""`curate predict`: a run's classifier on any images, as a stream."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from ... import storage
from ...data.annotations.boxes import Region
from ...data.boxes.annotation import ImageBoxes
from ...data.decode import BadImage, decode
from ...data.locations import real_location
from ...data.samples import Sample, Skipped, Unit
from ...data.sources import find_units
from ...data.writers.loose_files import csv_file
from ...errors import InputError
from ...progress import log, progress
from ...runfolder import paths
from ...runfolder.boxes import Boxes
from ...runfolder.frames import sampling_of
from ...runfolder.record import Run
from ...runfolder.request import Locations, absolute_locations
from ...settings import EncoderSettings
from ..common.encoder import Encoding
from ..common.images import CropBytes
from .saved import is_as_written, note_written, require_model

COLUMNS = ("path", "label", "confidence")
ROWS_AT_ONCE = 4096
NAMED_FAILURES = 5


class Prediction(NamedTuple):
    path: str
    label: str | None
    """None for an image that could not be read."""
    confidence: float | None
    problem: Skipped | None = None


class Predictor:
    """A run's saved classifier, in float32, so that it answers as it does wherever it is deployed."""

    def __init__(self, run: Run) -> None:
        from ...models.classifier import load_saved
        from ...models.device import resolve_device
        from ...models.inference import Embedder

        network, self.names, crop = load_saved(run.path(paths.MODEL))
        device = run.settings.run.device
        self.network = Embedder(network, resolve_device(device), "float32")
        self.encoding = Encoding("", EncoderSettings(image_size=network.image_size, crop=crop), device, "float32")

    def view(self, data: bytes, region: Region | ImageBoxes | None) -> Image.Image:
        size = self.encoding.settings.image_size
        if region:
            decoded, box = region.decode(data, size)
            return self.encoding.clean_view(decoded.image, box)
        return self.encoding.clean_view(decode(data, 2 * size).image)  # with as many pixels as in training

    def chances(self, views: Sequence[Image.Image]) -> np.ndarray:
        """(N, outputs), in the order of `names`."""
        from scipy.special import softmax

        from ...models.inference import pixels

        return softmax(self.network(pixels(views)), axis=1) if views else np.empty((0, len(self.names)))

    def chances_of(self, images: Iterable[CropBytes]) -> np.ndarray:
        """`chances` for images that are known to decode."""
        from ...models.inference import batches, on_every_core

        def of_batch(batch: list[CropBytes]) -> np.ndarray:
            return self.chances([self.view(data, box and Region(box, in_pixels=False)) for data, box in batch])

        return np.concatenate(list(on_every_core(of_batch, batches(images, self.network.batch_size))))

    def predict(self, units: Sequence[Unit], boxes: Boxes | None) -> Iterator[Prediction]:
        from ...models.inference import batches, on_every_core

        def viewed(item: Sample | Skipped) -> Image.Image | Skipped:
            if isinstance(item, Skipped):
                return item
            try:
                return self.view(item.image, boxes.lookup(item.ref) if boxes else None)
            except BadImage as error:
                return Skipped(item.ref.source, item.ref.member, str(error))

        def of_batch(batch: list[Sample | Skipped]) -> list[Prediction]:
            views = list(map(viewed, batch))
            chances = iter(self.chances([view for view in views if not isinstance(view, Skipped)]))
            found = []
            for item, view in zip(batch, views, strict=True):
                if isinstance(view, Skipped):
                    found.append(Prediction(view.place, None, None, view))
                elif isinstance(item, Sample):
                    row = next(chances)
                    path = storage.join(item.ref.source, item.ref.member)
                    found.append(Prediction(path, self.names[row.argmax()], round(float(row.max()), 4)))
            return found

        read = chain.from_iterable(unit.read() for unit in units)
        items = (item for item in read if isinstance(item, Sample) or (isinstance(item, Skipped) and not item.ignored))
        with progress("Predicting") as advance:
            for found in on_every_core(of_batch, batches(items, self.network.batch_size)):
                advance(len(found))
                yield from found


def predictions(run: Run, images: Sequence[str], boxes: Sequence[str] = ()) -> Iterator[Prediction]:
    """One for each image of these locations. Wrong input is refused at once, before the first is asked for."""
    if not images:
        raise InputError("Give --images, the images to classify.")
    require_model(run, classifier=True)
    table = Boxes.of(run, boxes) if boxes else None
    units = find_units({"images": images}, sampling=sampling_of(run))["images"]
    if any(unit.stored for unit in units):
        raise InputError("The classifier needs images, and --images names stored embeddings.")
    if run.inputs.boxes and not boxes:
        log.warning("The classifier learnt from boxes, and now sees whole images. Give theirs with --boxes.")
    return _accounted(Predictor(run).predict(units, table))


def predicted_table(run: Run, images: Locations, boxes: Locations | None) -> pa.Table:
    found = predictions(run, absolute_locations(images), absolute_locations(boxes or ()))
    schema = pa.schema(zip(COLUMNS, (pa.string(), pa.string(), pa.float64()), strict=True))
    return pa.Table.from_pylist([dict(zip(COLUMNS, each, strict=False)) for each in found], schema)


def _accounted(found: Iterable[Prediction]) -> Iterator[Prediction]:
    failures = 0
    for each in found:
        failures += each.problem is not None
        if each.problem and failures <= NAMED_FAILURES:
            log.warning(f"Cannot read {each.path}: {each.problem.reason}")
        yield each
    if failures:
        log.warning(f"{failures:,} could not be read. Their rows have no label.")


class Tally(NamedTuple):
    labels: Counter[str]
    unreadable: int
    out_of_reach: int
    """Those of the unreadable that another try may read."""


def write_table(run: Run, found: Iterable[Prediction], out: str, inputs: Sequence[str]) -> Tally:
    """Write predictions as a CSV, which takes its name only once whole. `inputs` are never written over."""
    refuse_overwriting(run, out, inputs)
    from ...models.inference import batches

    labels: Counter[str] = Counter()
    problems: Counter[bool] = Counter()
    header = csv_file(COLUMNS, [])
    with storage.writing(out) as file:
        file.write(header)
        for some in batches(found, ROWS_AT_ONCE):
            rows = [(each.path, _label_cell(each.label), each.confidence) for each in some]
            file.write(csv_file(COLUMNS, rows).removeprefix(header))
            labels.update(each.label for each in some if each.label is not None)
            problems.update(each.problem.retry for each in some if each.problem)
        refuse_overwriting(run, out, inputs)  # it may have been edited in the meantime
    note_written(run, out)
    return Tally(labels, problems.total(), problems[True])


def refuse_overwriting(run: Run, out: str, inputs: Sequence[str]) -> None:
    if not out.lower().endswith(".csv"):
        raise InputError(f"--out takes the name of a .csv file, and {out} is not one.")
    real = real_location(out)
    if real in map(real_location, [*inputs, *run.inputs.locations()]):
        raise InputError(f"--out {out} is an input. Give another name.")
    if real == real_location(run.path(paths.PICKS_TABLE)):
        raise InputError(f"--out {out} is where your labels are typed. Give another name.")
    if os.path.isdir(out):
        raise InputError(f"--out {out} is a folder. Give the name of a file.")
    if storage.exists(out) and storage.read_bytes(out, 0, 1) and not is_as_written(run, out):
        raise InputError(f"--out {out} exists, and is not as this run wrote it. Give another name, or delete it.")


def _label_cell(label: str | None) -> str | int | None:
    """A class such as `7` needs no guard, since a spreadsheet shows and saves it unchanged. `007` does."""
    if label and len(label) < 10 and label.isdecimal() and str(int(label)) == label:
        return int(label)
    return label
