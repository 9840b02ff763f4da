"""The labelled sets that encoders are measured on. Their labels reach nothing but `evaluate` and `compare`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from ... import storage
from ...data.annotations.boxes import Region
from ...data.annotations.labels import read_labelled, table_labels
from ...data.decode import Box
from ...data.files import Locator
from ...data.samples import Ref
from ...errors import InputError
from ...hashing import key_of
from ...progress import progress
from ...runfolder import paths
from ...runfolder.embeddings import NAMED_COLUMNS, read_all, seed_or_examples, vectors_of
from ...runfolder.frames import sampling_of
from ...runfolder.record import Run
from ...scoring.neighbours.search import unit
from ...settings.keys import hashed
from ...storage.arrays import read_arrays
from ...training.accuracy import class_groups
from ...training.probes import Features, linear_probe, probe_hits
from ...workers import Workers
from ..common.array_cache import write_if_missing
from ..common.encoder import embedded_with, load_embedder, loaded_on
from ..common.images import Crop, CropBytes, crops_of, read_crops, readable
from ..common.model_use import own_device
from .leaks import learnt_from

if TYPE_CHECKING:
    from ...models.encoder import Encoder
    from ...models.inference import Embedder


@dataclass(frozen=True)
class Labelled:
    crops: list[Crop]
    labels: np.ndarray  # (N,) places in `LabelledSets.classes`


@dataclass(frozen=True)
class LabelledSets:
    classes: list[str]
    train: Labelled
    test: Labelled
    notes: list[str]


def labelled_sets(run: Run, *, needs_train: bool = True) -> LabelledSets:
    """Read and check `--eval-train` and `--eval-test`. It needs no stage, so it can refuse them before any work."""
    inputs = run.inputs
    notes: list[str] = []
    if not inputs.eval_test or (needs_train and not inputs.eval_train):
        raise InputError("Probes need two labelled sets. Pass --eval-train and --eval-test.")
    locations = [inputs.eval_test, *filter(None, [inputs.eval_train])]
    sets = [
        read_labelled(location, ignore=[run.root], is_test=location == inputs.eval_test, sampling=sampling_of(run))
        for location in locations
    ]
    if inputs.eval_labels:
        given = table_labels(inputs.eval_labels, (ref for images in sets for ref, _ in images))
        sets = [[(ref, given.get(ref.id)) for ref, _ in images] for images in sets]
    usable = [_usable(run, location, images, notes) for location, images in zip(locations, sets, strict=True)]
    test = usable[0]
    train = usable[1] if inputs.eval_train else []

    held_out = {Locator.of(ref).digest for (ref, _), _ in test}
    kept = [(crop, label) for crop, label in train if Locator.of(crop[0]).digest not in held_out]
    if train and not kept:
        raise InputError(f"Every image of {inputs.eval_train} is in {inputs.eval_test} too. Give two separate sets.")
    if len(kept) < len(train):
        notes.append(f"{len(train) - len(kept):,} images of --eval-train are test images too, and were left out.")
    classes = sorted({label for _, label in kept or test})
    numbers = {name: number for number, name in enumerate(classes)}
    known = [(crop, label) for crop, label in test if label in numbers]
    if len(classes) < 2:
        raise InputError(f"{locations[-1]} has the one class {classes[0]!r}. A probe needs two or more.")
    if not known:
        raise InputError(
            f"The labels of --eval-train (such as {classes[0]!r}) and of --eval-test (such as {test[0][1]!r}) have "
            "none in common. Label both sets alike."
        )
    if len(known) < len(test):
        notes.append(f"{len(test) - len(known):,} test images were left out: --eval-train lacks their classes.")
    train_set, test_set = (
        Labelled([crop for crop, _ in images], np.array([numbers[label] for _, label in images], int))
        for images in (kept, known)
    )
    return LabelledSets(classes, train_set, test_set, notes)


def _usable(run: Run, location: str, images: list[tuple[Ref, str | None]], notes: list[str]) -> list[tuple[Crop, str]]:
    """The crops and labels of a set's images that have a label and decode. It adds to `notes` if some do not."""
    if not all(ref.locator for ref, _ in images):
        raise InputError(f"{location} holds stored embeddings, and probes need images.")
    labels = {ref: label for ref, label in images if label}
    crops = readable(run, sorted(labels, key=lambda ref: ref.id))
    if not crops:
        raise InputError(f"{location} has no labelled image. Use class folders, .cls fields or --eval-labels TABLE.")
    if len(crops) < len(images):
        notes.append(f"{len(images) - len(crops):,} images of {location} have no label or cannot be read.")
    return [((ref, box), labels[ref]) for ref, box in crops]


Known = Mapping[tuple[str, Box | None], np.ndarray]
"""Embeddings by image id and box. An id changes with the image's bytes."""


def _embedded(run: Run) -> Known:
    """The seed set and the excluded images, among which a run's test set is."""
    tables = (read_all(run, role, [*NAMED_COLUMNS, "embedding"]) for role in ("seed", "exclude"))
    rows = (row for table in tables for row in zip(crops_of(table), vectors_of(table), strict=True))
    return {(ref.id, box): vector for (ref, box), vector in rows if ref.locator}


class Probing:
    """Measures encoders on a run's labelled sets."""

    def __init__(self, run: Run, workers: Workers, *, needs_train: bool = True) -> None:
        run.result("embed")
        if not run.embedded.has_encoder:
            raise InputError("The run started from stored embeddings, so it has no encoder to measure.")
        self.run = run
        self.sets = labelled_sets(run, needs_train=needs_train)
        self.encoding = embedded_with(run, workers)

    @property
    def key(self) -> str:
        images = [([(ref.id, box) for ref, box in each.crops], each.labels.tolist()) for each in self._both]
        return key_of(images, self.sets.classes, self.encoding.key, hashed(self.run.settings.evaluate))

    def leave_out_learnt(self, *, retrained: bool) -> None:
        """Drop test images that the starting or the `retrained` encoder has learnt from. Call it before measuring."""
        test = self.sets.test
        leaked = learnt_from(self.run, test.crops, retrained=retrained)
        if leaked.all():
            raise InputError(
                "The model was trained on every test image or a copy of it. "
                "Give the test set to `curate run` as --eval-test."
            )
        if leaked.any():
            note = f"{leaked.sum():,} test images were left out: the model was trained on them or their copies."
            kept = Labelled(list(compress(test.crops, ~leaked)), test.labels[~leaked])
            self.sets = replace(self.sets, test=kept, notes=[*self.sets.notes, note])

    @cached_property
    def start(self) -> tuple[Features, Features]:
        """The training and test set under the encoder that the run embeds with."""

        def embed_both() -> dict[str, np.ndarray]:
            train, test = self._features(
                lambda: load_embedder(loaded_on(self.run, Workers(), self.encoding, "evaluate")), _embedded(self.run)
            )
            return {"train": train.x, "test": test.x}

        name = f"{self.key}.safetensors"
        location = self.run.path(paths.PROBE_FEATURES, name)
        if write_if_missing(location, embed_both):
            storage.keep_only(self.run.path(paths.PROBE_FEATURES), {name})
        stored = read_arrays(location)
        return Features(stored["train"], self.sets.train.labels), Features(stored["test"], self.sets.test.labels)

    def hits(self, encoder: "Encoder | None" = None) -> dict[str, np.ndarray]:
        """Each probe's hits on the test images, under `encoder` or else the starting one.

        `encoder` is changed in place for fast inference, and is of no further use.
        """
        if encoder is None:
            features = self.start
        else:
            from ...models.inference import Embedder

            device = own_device(self.run, "evaluate")
            features = self._features(partial(Embedder, encoder, device, self.encoding.precision), {})
        return probe_hits(*features, **self.run.settings.evaluate.model_dump())

    def groups(self, seed_labels: Sequence[str | None] | None) -> tuple[np.ndarray, dict[str, object]]:
        """Each class's group (many, medium or few seed images), and a record of where the counts came from."""
        classes = self.sets.classes
        counted = Counter(seed_labels or ())
        source = "the seed labels"
        counts = np.array([counted[name] for name in classes])
        if not counts.any():
            predicted = linear_probe(self.start[0], vectors_of(seed_or_examples(self.run, ["embedding"])))
            counts = np.bincount(predicted, minlength=len(classes))
            source = "the probe's predictions on the seed set"
            if seed_labels:
                source += " (no seed label names a test class)"
        groups, rule = class_groups(counts)
        return groups, {"from": source, "rule": rule, "seed_images": dict(zip(classes, counts.tolist(), strict=True))}

    @property
    def _both(self) -> tuple[Labelled, Labelled]:
        return self.sets.train, self.sets.test

    def _features(self, load: Callable[[], "Embedder"], known: Known) -> tuple[Features, Features]:
        """The encoder is loaded only if some image is not `known`."""
        train, test = self._both
        crops = train.crops + test.crops
        missing = [(ref, box) for ref, box in crops if (ref.id, box) not in known]
        new = iter(self._embeddings(load(), missing) if missing else ())
        x = np.array([known[ref.id, box] if (ref.id, box) in known else next(new) for ref, box in crops])
        train_x, test_x = np.split(x, [len(train.crops)])
        return Features(train_x, train.labels), Features(test_x, test.labels)

    def _embeddings(self, embedder: "Embedder", crops: list[Crop]) -> np.ndarray:
        """Rounded as the run's own are, so that it makes no difference which of them it had."""
        from ...models.inference import batches, on_every_core

        blocks = []
        with progress("Embedding the labelled images", len(crops)) as advance:
            for block in on_every_core(partial(self._embed, embedder), batches(read_crops(crops), embedder.batch_size)):
                blocks.append(block)
                advance(len(block))
        return unit(unit(np.concatenate(blocks)).astype(np.float16))

    def _embed(self, embedder: "Embedder", images: list[CropBytes]) -> np.ndarray:
        from ...models.inference import pixels

        encoding = self.encoding
        views = []
        for data, box in images:
            if box:
                decoded, _ = Region(box, in_pixels=False).decode(data, encoding.settings.image_size)
            else:
                decoded = encoding.decode(data)
            views.append(encoding.clean_view(decoded.image, box))
        return embedder(pixels(views))
