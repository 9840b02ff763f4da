"""The two ways to train: gently on from a pretrained encoder, or from scratch."""

from dataclasses import dataclass

import numpy as np
import torch

from ..models.encoder import build_encoder
from ..progress import log
from ..settings.encoder import EncoderSettings
from ..settings.training import Retrain, Scorer
from . import distributed
from .batches import TrainingSet
from .blend import Blend, Guard
from .catalogue import load_method
from .loop import Trainer
from .method import Method, Setup
from .plan import Plan, make_plan


@dataclass(frozen=True)
class Trained:
    method: Method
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
    continuing = encoder_settings.pretrained
    with torch.random.fork_rng([]):
        torch.manual_seed(rng_seed)
        encoder = build_encoder(encoder_settings).to(device)
        if device.type == "cpu" and encoder.image_size <= 256:
            encoder.unfuse_attention()
        if continuing:
            encoder.train_only_last(settings.trained_share)
        plan = distributed.agreed(
            make_plan(settings, kind, encoder, len(data), device, continuing=continuing, sized_for=sized_for)
        )
        setup = Setup(len(data), plan.batch_size, plan.epochs, continuing, int(data.labels.max()) + 1)
        return kind(encoder, setup, options), plan


def train(
    settings: Retrain | Scorer,
    encoder_settings: EncoderSettings,
    data: TrainingSet,
    device: torch.device,
    *,
    rng_seed: int = 0,
    sized_for: int | None = None,
    checkpoint: str | None = None,
) -> Trained:
    """Train a method. A scoring model is left as trained, since its head must fit its encoder."""
    trainer, guard = _run(settings, encoder_settings, data, device, rng_seed, sized_for, checkpoint)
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
) -> tuple[Trainer, Guard | None]:
    """Take all of a method's steps, after those of any that it follows."""
    kind = load_method(settings)[0]
    own = data.labelled() if kind.labelled_only else data
    own_size = None if kind.labelled_only else sized_for
    method, plan = prepare(settings, encoder_settings, own, device, rng_seed=rng_seed, sized_for=own_size)
    guard = Guard(method.encoder) if isinstance(settings, Retrain) and method.setup.continuing else None
    if kind.follows:
        earlier = settings.model_copy(update={"method": kind.follows})
        its_checkpoint = checkpoint and f"{checkpoint}.0"
        its_trainer, _ = _run(earlier, encoder_settings, data, device, rng_seed, sized_for, its_checkpoint)
        method.take_over(its_trainer.method)
    table = type(settings).__name__.lower()
    log.info(
        f"Training {settings.method or 'simclr'} on {len(own):,} images with {table}.epochs={plan.epochs}: "
        f"{plan.steps:,} steps of up to {plan.batch_size}, on {device.type} at {plan.precision}."
    )
    trainer = Trainer(method, own, plan, device, rng_seed=rng_seed, loaders=settings.loaders, checkpoint=checkpoint)
    trainer.run()
    return trainer, guard
