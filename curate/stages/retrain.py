"""The retrain stage: train on the seed set and the exported picks, and write `model/`."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from .. import storage
from ..errors import InputError
from ..hashing import key_of
from ..models.text.names import model_key, require_extra
from ..models.weights import weights_file, weights_hash
from ..runfolder import paths
from ..runfolder.embeddings import NAMED_COLUMNS, SCREEN
from ..runfolder.record import Run, StageState
from ..runfolder.seed_labels import seed_classes
from ..settings import Settings
from ..settings.keys import hashed
from ..settings.load import changed
from ..training.catalogue import check_method, check_student, entry_of, large_teacher_of, network_of
from ..workers import Workers
from .base import Stage
from .classifier.examples import Curriculum, Examples, answers_key, may_have_labels, noted_curriculum
from .classifier.onnx_export import discard_onnx
from .classifier.saved import label_names
from .common.held_out import (
    held_out_picks,
    key_without,
    leave_out,
    record_left_out,
    rows_with_ids,
)
from .common.images import (
    Crop,
    crops_of,
    exported_picks,
    read_crops,
    seed_crops,
    training_seed,
    training_set,
)
from .common.medium import medium_of
from .common.model_use import training_device
from .select.stage import budget_of, picks_for
from .teaching import places_of, teacher_of
from .trained_output import write_trained

if TYPE_CHECKING:
    from ..models.encoder import Encoder
    from ..training.batches import TrainingSet
    from ..training.regimes import Trained

CANDIDATES_PER_PICK = 30
"""A method that draws its own picks chooses among this many times the budget. It is the ratio in COLT's paper."""


@dataclass(frozen=True)
class _Job:
    """What the first process sends to any others."""

    run: Run
    labels: np.ndarray | None
    key: str
    places: np.ndarray | None
    candidates: list[Crop] | None
    curriculum: Curriculum | None = None


class Retrain(Stage):
    """Training runs in this process, and in any others that `torchrun` started, whatever the workers are."""

    name = "retrain"
    needs = ("export",)
    outputs = (paths.MODEL,)

    @classmethod
    def needs_in(cls, run: Run) -> tuple[str, ...]:
        return ("select",) if classifies(run) else cls.needs  # a classifier reads its images from their sources

    @staticmethod
    def check_given(run: Run) -> None:
        check_method(run.settings.retrain, run.settings.encoder, has_labels=True)  # labels may come with `retrain`

    @staticmethod
    def check(run: Run) -> None:
        settings = run.settings
        model = run.path(paths.MODEL)
        networks = settings.encoder, network_of(settings.retrain, settings.encoder), large_teacher_of(settings.retrain)
        for weights in map(weights_file, filter(None, networks)):
            if weights and os.path.dirname(os.path.realpath(weights)) == os.path.realpath(model):
                raise InputError(
                    f"Retraining would overwrite {model}, which is a model that it learns from. Give a new --out."
                )
        if settings.encoder.samples != "images":
            _check_language_model(run)
        check_student(settings.retrain)
        has_labels = may_have_labels(run) if classifies(run) else run.inputs.any_seed_labels is not None
        check_method(settings.retrain, settings.encoder, has_labels=has_labels)

    @staticmethod
    def has_the_images(run: Run) -> bool:
        return not run.embedded.stored

    @cached_property
    def labels(self) -> np.ndarray | None:
        return training_labels(self.run)

    @cached_property
    def examples(self) -> Examples:
        return Examples(self.run, self.workers)

    def key(self) -> str:
        run = self.run
        if classifies(run):
            given = self.examples.key, answers_key(run)
            return key_of(run.result("embed"), given, training_key(run, None), run.settings.run.random_seed)
        boxes = run.inputs.boxes and run.result("embed")
        images = run.result("export")
        if entry_of(run.settings.retrain).draws_from_pool:
            candidates = candidate_rows(run, self.workers, run.settings.run.random_seed)
            images = key_of(candidates["id"].to_pylist(), budget_of(run))
        key = key_of(images, boxes, training_key(run, self.labels), run.settings.run.random_seed)
        return key_without(run, self.name, key)

    def is_intact(self) -> bool:
        return self.exists(paths.MODEL_WEIGHTS, paths.TRAINING)

    def work(self, state: StageState) -> None:
        from ..training import distributed

        job = self._job(state)
        with distributed.joined():
            distributed.agreed(job)  # sends it to the other processes, which wait in `follow`
            write_trained(self.run, _train(job), state, job.curriculum)

    def _job(self, state: StageState) -> _Job:
        run = self.run
        if classifies(run):
            record_left_out(run, self.name, self.examples.held_out)
            return _Job(run, None, state.key, None, None, noted_curriculum(self.examples, state))
        record_left_out(run, self.name, leave_out(run, self.name, state) | held_out_candidates(run))
        entry = entry_of(run.settings.retrain)
        places = _places(run) if entry.has_teacher else None
        rows = candidate_rows(run, self.workers, run.settings.run.random_seed) if entry.draws_from_pool else None
        return _Job(run, self.labels, state.key, places, None if rows is None else crops_of(rows))

    def skip(self) -> None:
        """Tell the other processes of `torchrun`, which wait in `follow`, that there is nothing to train."""
        if "WORLD_SIZE" in os.environ:
            from ..training import distributed

            with distributed.joined():
                distributed.agreed(None)

    def tidy(self) -> None:
        storage.remove(self.run.path(paths.CHECKPOINTS))
        discard_onnx(self.run)

    @staticmethod
    def describe(run: Run) -> str:
        counts = run.retrained
        student = f" of {counts.student}" if counts.student else ""
        labels = f" ({counts.labelled:,} labelled, {counts.classes:,} classes)" if counts.classes else ""
        noun = medium_of(run.settings.encoder).noun
        return f"{counts.method}{student} on {counts.images:,} {noun}s{labels}, {counts.steps:,} steps"


def _check_language_model(run: Run) -> None:
    require_extra()
    language_model_key(run.settings)  # which refuses a missing folder
    model = run.path(paths.MODEL)
    if os.path.realpath(run.settings.retrain.language_model.removeprefix("local-dir:")) == os.path.realpath(model):
        raise InputError(f"Retraining would overwrite {model}, which is the model it starts from. Give a new --out.")


def language_model_key(settings: Settings) -> str:
    return model_key(settings.retrain.language_model)


def classifies(run: Run) -> bool:
    return entry_of(run.settings.retrain).classifies


def is_follower() -> bool:
    """Whether `torchrun` started this process, and not as the first. It must then call `follow` and no more."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and int(os.environ.get("RANK", 0)) > 0


def training_labels(run: Run) -> np.ndarray | None:
    """The seed rows' classes if the method uses them. It refuses a method that cannot run."""
    if classifies(run):  # only `compare` asks this of one
        raise InputError(
            "A classifier learns from answers, and other picks have none. Give --set retrain.method=simclr, "
            "or --set compare.train=false with --pool-labels."
        )
    check_method(run.settings.retrain, run.settings.encoder, has_labels=run.inputs.any_seed_labels is not None)
    return seed_classes(run) if entry_of(run.settings.retrain).uses_labels else None


def training_key(run: Run, labels: np.ndarray | None) -> str:
    """A hash of all that shapes a retraining, but for its picks and its random seed."""
    settings = run.settings
    seed = [(ref.id, box) for ref, box in seed_crops(run)]
    # The encoder's key covers the content of local weights. Training from scratch starts from none.
    start = run.embedded.encoder if settings.encoder.pretrained else hashed(settings.encoder)
    retrain = hashed(settings.retrain, without={"loaders", "teacher"})
    if settings.encoder.samples != "images":
        retrain["language_model"] = language_model_key(settings)
    if besides := medium_of(settings.encoder).training_key(run):
        retrain["besides"] = besides
    if settings.retrain.student or entry_of(settings.retrain).has_teacher:
        retrain["networks"] = run.embedded.encoder, weights_hash(network_of(settings.retrain, settings.encoder))
    if entry_of(settings.retrain).has_teacher:
        retrain["teacher"] = run.stages["score"].key
    if large := large_teacher_of(settings.retrain):
        retrain["large teacher"] = model_key(large.model)
    return key_of(seed, start, retrain, labels is None or labels.tolist())


def _places(run: Run) -> np.ndarray:
    return places_of(run, training_seed(run, None)[0], [record["id"] for record, _ in exported_picks(run)])


def untrained_student(settings: Settings) -> "Encoder | None":
    """What a retrained student is measured against. None if there is no student."""
    if not settings.retrain.student:
        return None
    from ..training.student import build_student

    return build_student(network_of(settings.retrain, settings.encoder))


def start_and_retrained(run: Run) -> tuple["Encoder | None", "Encoder"]:
    """The untrained student, if `model/` holds a student, and what `model/` holds."""
    from ..models.classifier import without_head
    from ..models.encoder import load_encoder

    settings = changed(run.settings, {"retrain.student": run.retrained.student})  # they may have changed since
    network = network_of(settings.retrain, settings.encoder)
    saved = load_encoder(run.path(paths.MODEL), network)
    return untrained_student(settings), without_head(saved) if label_names(run) else saved


def candidate_rows(run: Run, workers: Workers, rng_seed: int) -> pa.Table:
    """The embeddings rows, by id, of the images from which a method may draw. Held-out ones are not among them."""
    ids = _candidate_ids(run, workers, rng_seed)
    role = SCREEN if run.embedded.screened_out else "pool"
    return rows_with_ids(run, role, ids - held_out_picks(run, ids), NAMED_COLUMNS).sort_by("id")


def held_out_candidates(run: Run) -> set[str]:
    """The held-out images among those from which retraining draws, if it draws at all."""
    if not entry_of(run.settings.retrain).draws_from_pool:
        return set()
    return held_out_picks(run, _candidate_ids(run, Workers(), run.settings.run.random_seed))


def _candidate_ids(run: Run, workers: Workers, rng_seed: int) -> set[str]:
    """A random part of the images that may be picked."""
    wider = copy.copy(run)
    wider.settings = changed(run.settings, {"select.budget": CANDIDATES_PER_PICK * budget_of(run)})
    return set(picks_for(wider, workers, "random", rng_seed))


def follow() -> None:
    """The whole work of any `torchrun` process but the first: receive the first one's job, and train beside it."""
    from ..training import distributed

    job: _Job | None = None
    with distributed.joined():
        job = distributed.agreed(job)
        if job:
            _train(job)


@contextmanager
def _training_set(job: _Job) -> Iterator["TrainingSet"]:
    run = job.run
    settings = run.settings
    if job.curriculum:
        is_the_encoder = settings.encoder.pretrained and not settings.retrain.student
        with job.curriculum.training_set(settings.encoder.image_size, with_embeddings=is_the_encoder) as data:
            yield data
        return
    if job.candidates is None:
        with medium_of(settings.encoder).training_set(run, job.labels) as data:
            yield replace(data, places=job.places)
        return
    seed, labels = training_seed(run, job.labels)
    picks = read_crops(job.candidates)
    with training_set(settings.encoder.image_size, seed, picks, len(job.candidates), labels) as data:
        yield replace(data, budget=budget_of(run))


def _train(job: _Job) -> "Trained":
    from ..training.distributed import own_device
    from ..training.regimes import train

    run = job.run
    settings = run.settings
    device = own_device(training_device(run, "retrain"))
    with _training_set(job) as data:
        return train(
            settings.retrain,
            settings.encoder,
            data,
            device,
            rng_seed=settings.run.random_seed,
            checkpoint=run.path(paths.CHECKPOINTS, f"{job.key}.pt"),
            teacher=None if job.places is None else teacher_of(settings, device),
        )
