"""The ways to train: on from a pretrained network, gently or thoroughly, or from scratch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..models.classifier import check_takes_a_head
from ..models.encoder import build_encoder
from ..progress import log
from ..settings.encoder import EncoderSettings
from ..settings.training import Retrain, Scorer
from . import distributed
from .batches import TrainingSet
from .blend import Blend, Guard
from .catalogue import entry_of, load_method, network_of
from .head_fitting import HeadFitting
from .loop import Trainer
from .method import Learner, Method, Setup, Standalone
from .methods.classifier import Classifier
from .methods.distil import Distillation
from .plan import Plan, is_thorough, make_plan
from .student import build_student, hold_steady, keep_depthwise_in_float32, train_thoroughly
from .student_guard import StudentGuard, held_out_rows
from .teacher import Teacher


@dataclass(frozen=True)
class Trained:
    method: Any
    """A `Method`, or a `Standalone`."""
    plan: Plan
    history: dict[str, list[float]]
    seconds: float
    blend: Blend | None
    """Set where a pretrained encoder was retrained."""
    clusters: np.ndarray | None


def prepare(
    settings: Retrain | Scorer,
    encoder_settings: EncoderSettings,
    data: TrainingSet,
    device: torch.device,
    *,
    rng_seed: int = 0,
    sized_for: int | None = None,
) -> tuple[Method, Plan]:
    """The untrained method and its plan. New weights follow from `rng_seed`."""
    kind, options = load_method(settings)
    network = network_of(settings, encoder_settings)
    continuing = network.pretrained
    with torch.random.fork_rng([]):
        torch.manual_seed(rng_seed)
        encoder = (build_encoder if network is encoder_settings else build_student)(network).to(device)
        if kind.fine_tunes:
            check_takes_a_head(encoder)
        if device.type == "cpu" and encoder.image_size <= 256:
            encoder.unfuse_attention()
        thorough = is_thorough(kind, encoder)
        if continuing and kind.thorough:
            hold_steady(encoder)
        if device.type == "cpu" and (thorough or network is not encoder_settings):
            keep_depthwise_in_float32(encoder)
        if continuing and thorough:
            train_thoroughly(encoder)
        elif continuing:
            encoder.train_only_last(settings.trained_share)
        plan = distributed.agreed(
            make_plan(settings, kind, encoder, data.size_in_use, device, continuing=continuing, sized_for=sized_for)
        )
        setup = Setup(len(data), plan.batch_size, plan.epochs, continuing, data.classes)
        method = kind(encoder, setup, options)
    if isinstance(method, Classifier):
        method.learn(data)
    return method, plan


def prepare_standalone(
    settings: Retrain, data: TrainingSet, device: torch.device, *, rng_seed: int = 0
) -> tuple[Standalone, Plan]:
    """`prepare` for samples that are no images."""
    kind, options = load_method(settings)
    plan = distributed.agreed(make_plan(settings, kind, None, len(data), device, continuing=False))
    with torch.random.fork_rng([]):
        torch.manual_seed(rng_seed)
        return kind(settings, data.images, Setup(len(data), plan.batch_size, plan.epochs), options), plan


def teach(
    method: Distillation, teacher: Teacher, data: TrainingSet, rng_seed: int, *, guarded: bool
) -> StudentGuard | None:
    """Give a student its targets. A pretrained one gets a guard, for which some images are held out if `guarded`."""
    assert data.places is not None
    pretrained = method.setup.continuing
    may_turn = pretrained and not method.options.augmentation
    turned = may_turn and teacher.allows_turns(data.images, data.places, np.flatnonzero(~data.from_pool))
    if turned:
        log.info("The seed images have no up or down, so the student also sees them turned.")
        method.turn_views()
    lesson = teacher.lesson(data.images, data.places, pretrained=pretrained, turned=turned)
    held_out = held_out_rows(data.from_pool, rng_seed) if guarded and pretrained else np.empty(0, int)
    method.learn(lesson, held_out)
    return StudentGuard(method.encoder, lesson.taught, held_out, turned=turned) if pretrained else None


def train(
    settings: Retrain | Scorer,
    encoder_settings: EncoderSettings,
    data: TrainingSet,
    device: torch.device,
    *,
    rng_seed: int = 0,
    sized_for: int | None = None,
    checkpoint: str | None = None,
    teacher: Teacher | None = None,
) -> Trained:
    """Train a method. A scoring model is left as trained, since its head must fit its encoder."""
    trainer, guard = _run(settings, encoder_settings, data, device, rng_seed, sized_for, checkpoint, teacher)
    with torch.no_grad():
        clusters = trainer.method.clusters(trainer.context("clusters"))
    blend = guard.blend(trainer, settings.blend, settings.guard) if guard and isinstance(settings, Retrain) else None
    return Trained(trainer.method, trainer.plan, trainer.at.history, trainer.at.seconds, blend, clusters)


def _run(
    settings: Retrain | Scorer,
    encoder_settings: EncoderSettings,
    data: TrainingSet,
    device: torch.device,
    rng_seed: int,
    sized_for: int | None,
    checkpoint: str | None,
    teacher: Teacher | None = None,
) -> tuple[Trainer, Guard | StudentGuard | HeadFitting | None]:
    """Take all of a method's steps, after those of any that it follows."""
    kind = load_method(settings)[0]
    if isinstance(settings, Retrain) and issubclass(kind, Standalone):
        standalone, plan = prepare_standalone(settings, data, device, rng_seed=rng_seed)
        trainer = _trainer(settings, standalone, data, plan, device, rng_seed, checkpoint)
        trainer.run()
        return trainer, None
    own = data.labelled() if kind.labelled_only else data
    own_size = None if kind.labelled_only else sized_for
    method, plan = prepare(settings, encoder_settings, own, device, rng_seed=rng_seed, sized_for=own_size)
    guard: Guard | StudentGuard | HeadFitting | None = None
    if isinstance(settings, Retrain) and isinstance(method, Distillation):
        teacher = teacher or Teacher.of(settings, encoder_settings, device)
        guard = teach(method, teacher, own, rng_seed, guarded=settings.guard > 0)
    elif isinstance(method, Classifier) and method.setup.continuing:
        guard = HeadFitting(method)
    elif isinstance(settings, Retrain) and method.setup.continuing:
        guard = Guard(method.encoder)
    if kind.follows:
        earlier = settings.model_copy(update={"method": kind.follows})
        its_checkpoint = checkpoint and f"{checkpoint}.0"
        its_trainer, _ = _run(earlier, encoder_settings, data, device, rng_seed, sized_for, its_checkpoint)
        method.take_over(its_trainer.method)
    trainer = _trainer(settings, method, own, plan, device, rng_seed, checkpoint)
    if isinstance(guard, HeadFitting) and trainer.at.step == 0:
        guard.begin(trainer)
    trainer.run()
    return trainer, guard


def _trainer(
    settings: Retrain | Scorer,
    method: Learner,
    data: TrainingSet,
    plan: Plan,
    device: torch.device,
    rng_seed: int,
    checkpoint: str | None,
) -> Trainer:
    table = type(settings).__name__.lower()
    samples = "images" if entry_of(settings).samples == "images" else "samples"
    log.info(
        f"Training {settings.method or 'simclr'} on {data.size_in_use:,} {samples} with {table}.epochs={plan.epochs}: "
        f"{plan.steps:,} steps of up to {plan.batch_size}, on {device.type} at {plan.precision}."
    )
    return Trainer(method, data, plan, device, rng_seed=rng_seed, loaders=settings.loaders, checkpoint=checkpoint)
