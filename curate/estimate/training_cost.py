"""Timing what needs augmented views: ECLE and training."""

import math
import time
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from ..models.device import resolve_device
from ..models.inference import on_every_core
from ..runfolder.embeddings import NAMED_COLUMNS, embeddings_files
from ..scoring.space import WIDTH
from ..selection.strategies import STRATEGIES
from ..settings import Retrain, Scorer, Settings
from ..stages.common.encoder import Encoding, load_embedder
from ..stages.common.images import Crop, crops_of, training_set
from ..stages.retrain import CANDIDATES_PER_PICK
from ..stages.select.ecle_cache import QUICK_WIDTH, SEED_VIEWS, ecle_encoding, uses_head
from ..stages.select.ecle_model import EcleModel
from ..stages.teaching import teacher_of
from ..training import blend, head_fitting, student_guard
from ..training.batches import TrainingSet
from ..training.catalogue import entry_of, load_method
from ..training.frozen_head import train_head
from ..training.loop import Trainer
from ..training.methods.colt import Colt
from ..training.methods.distil import Distillation
from ..training.pseudo_labels import MOST_GUESSED, STRANGERS_SHARE
from ..training.regimes import prepare, teach
from ..training.teacher import UPRIGHT
from .trial import Trial, timed

VIEW_SECONDS = 3
STEP_SECONDS = 6
MOST_STEPS = 10
TRAINING_IMAGES = 128


class Cost(NamedTuple):
    seconds: float
    steps: int
    model_bytes: int


def uses_views(settings: Settings) -> bool:
    """Whether selecting sends augmented views through the encoder."""
    strategy = STRATEGIES[settings.select.strategy]
    if strategy.ecle == "bank":
        return settings.score.ecle and settings.select.hardness != 0
    return strategy.ecle == "pool" or strategy.uses_contrast


def trains_seed_model(settings: Settings) -> bool:
    return not (settings.scorer.reuse or uses_head(settings))


def ecle_seconds(
    trial: Trial, encoding: Encoding, settings: Settings, quick: bool, views: int, head_images: int
) -> float:
    """The time to encode so many views, and to train the projection head on `head_images` seed images."""
    encoding = ecle_encoding(trial.run, encoding, quick)
    model = EcleModel(encoding, SEED_VIEWS, 0, settings.score.temperature)
    images = _pool_images(trial, 2 * torch.get_num_threads() * load_embedder(encoding).batch_size)
    seconds = 0.0
    rounds = 0
    while seconds < VIEW_SECONDS and rounds < 3:
        seconds += timed(partial(model.encode, images))
        rounds += 1
    seconds *= views / (rounds * len(images) * SEED_VIEWS)
    if head_images:
        shape = (SEED_VIEWS, head_images, QUICK_WIDTH if quick else embeddings_files(trial.run, "pool")[0].width)
        features = np.random.default_rng(0).standard_normal(shape, np.float32)
        train = partial(train_head, temperature=settings.score.temperature, rng_seed=0)
        seconds += timed(lambda: list(on_every_core(train, [features])))
    return seconds


def training_cost(
    trial: Trial, settings: Settings, table: Retrain | Scorer, seed: int, picks: int, pool: int = 0
) -> Cost:
    """The cost of training with a method on so many images, with that of any method that must run before it."""
    kind, options = load_method(table)
    if entry_of(table).classifies and options.pseudo_labels:  # type: ignore[attr-defined]
        relevant = pool * trial.run.scored.on_target / trial.count("pool")
        mine = min(relevant, picks + MOST_GUESSED)
        picks = round(mine + min(pool - relevant, STRANGERS_SHARE * (seed + mine)))
    candidates = min(pool, CANDIDATES_PER_PICK * picks) if entry_of(table).draws_from_pool else picks
    own = _own_cost(trial, settings, table, seed if kind.labelled_only else seed + picks, candidates - picks)
    if not kind.follows:
        return own
    earlier = training_cost(trial, settings, table.model_copy(update={"method": kind.follows}), seed, picks)
    return Cost(earlier.seconds + own.seconds, earlier.steps + own.steps, own.model_bytes)


def _own_cost(trial: Trial, settings: Settings, table: Retrain | Scorer, images: int, spare: int) -> Cost:
    """The cost of one method alone, from a few real steps. It draws among `spare` more images than it uses."""
    device = resolve_device(settings.run.device)
    crops = _pool_images(trial, TRAINING_IMAGES)
    start = time.monotonic()
    with training_set(settings.encoder.image_size, crops) as sample:
        seconds = (time.monotonic() - start) * (images + spare) / len(crops)
        labelled = "labels" in entry_of(table).needs
        start = time.monotonic()
        whole, plan = prepare(table, settings.encoder, _repeated(sample, images, labelled), device)
        seconds += time.monotonic() - start

        # One batch of the real size is a whole epoch here, so that what a method does between epochs counts too.
        batch = _repeated(sample, math.ceil(images / plan.steps_per_epoch), labelled)
        method, short = prepare(table.model_copy(update={"batch_size": len(batch)}), settings.encoder, batch, device)
        if isinstance(method, Distillation):
            seconds += _teaching_seconds(settings, method, sample, batch, images)
        trainer = Trainer(method, batch, short, device, loaders=table.loaders)

        def run_to(step: int) -> None:
            trainer.plan = replace(short, steps=step, warmup_steps=MOST_STEPS + 1)
            trainer.run()

        first = timed(partial(run_to, 1))  # it also allocates and compiles
        steps = int(np.clip(STEP_SECONDS // first, 1, MOST_STEPS))
        seconds += first + (plan.steps - 1) * timed(partial(run_to, 1 + steps)) / steps
        embedded = 0
        if method.fine_tunes:  # to fit its head. At first, stored embeddings serve for all but a student.
            embedded = min(images, head_fitting.LAST_IMAGES) + min(images // 3, head_fitting.TURN_TRIALS)
            embedded += min(images, head_fitting.FIRST_IMAGES) if isinstance(table, Retrain) and table.student else 0
        elif isinstance(table, Retrain) and method.setup.continuing and method.thorough:
            embedded = student_guard.USUAL_PASSES * min(images, student_guard.GALLERY)
        elif isinstance(table, Retrain) and method.setup.continuing:  # by the guard, before and after
            embedded = 2 * min(images, blend.IMAGES)
        if isinstance(whole, Colt) and spare:
            embedded += sum(map(whole.draws_at, range(plan.epochs))) * (images + spare)
        if embedded:
            seconds += embedded * timed(partial(trainer.embed, method.encoder)) / len(batch)
    return Cost(seconds, plan.steps, sum(weight.nbytes for weight in method.encoder.state_dict().values()))


def _teaching_seconds(
    settings: Settings, method: Distillation, sample: TrainingSet, batch: TrainingSet, images: int
) -> float:
    """The time to make the targets of so many images. It also gives `method` those of `batch`."""
    teacher = teacher_of(settings, resolve_device(settings.run.device))
    batch = replace(batch, places=np.random.default_rng(0).standard_normal((len(batch), WIDTH), np.float32))
    once = timed(partial(teach, method, teacher, batch, 0, guarded=False))  # it loads, and solves for the rotation
    # Whether the images have an up shows only in the real seed set. Two more views are a small part of a training.
    passes = [(teacher.start, ()), (teacher.close, UPRIGHT)] if method.setup.continuing else []
    passes += [(teacher.large, ())] if teacher.large else []
    seconds = once
    for network, others in passes:
        network.known.clear()
        on_sample = timed(partial(network.features, sample.images, others))
        seconds += on_sample * images / len(network.known)  # an image that the sample repeats cost nothing
    return seconds


def _pool_images(trial: Trial, count: int) -> list[Crop]:
    """So many of the trial's pool images, repeated if it has fewer."""
    crops = [image for file in embeddings_files(trial.run, "pool") for image in crops_of(file.read(NAMED_COLUMNS))]
    return list(islice(cycle(crops), count))


class _Cycled:
    def __init__(self, sample: TrainingSet, length: int) -> None:
        self.images = sample.images
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, row: int) -> Image.Image:
        return self.images[row % len(self.images)]


def _repeated(sample: TrainingSet, length: int, labelled: bool) -> TrainingSet:
    """A training set of any length. Which classes its images have does not change the time."""
    rows = np.arange(length)
    return TrainingSet(_Cycled(sample, length), np.zeros(length, bool), rows % 2 if labelled else np.full(length, -1))
