"""From settings, a method and the number of images to the figures of one training."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..models.device import autocast, resolve_precision
from ..models.encoder import Encoder
from ..settings.training import Optimizer, Training
from .distributed import world_size
from .method import Learner, Method, Schedule

CONTINUING = Schedule("adamw", learning_rate=5e-5, weight_decay=0.05, batch_size=128, epochs=10, clip=3.0)
"""The schedule of every method on a pretrained encoder. `epochs` is the most that a small set gets."""
CONTINUING_STEPS = 96
"""A pretrained encoder gets the fewest whole epochs that make this many steps."""
FINE_TUNING = Schedule("adamw", learning_rate=1e-4, weight_decay=0.05, batch_size=32, epochs=10, clip=3.0)
"""In place of `CONTINUING`, for a method that `fine_tunes`."""
DISTILLING = Schedule("adamw", learning_rate=5e-4, weight_decay=0.05, batch_size=32, epochs=50, clip=3.0)
"""The same for a method that is `thorough`. At twice the rate, a student forgets everyday objects."""
DISTILLING_STEPS = 2000
THOROUGH_FINE_TUNING = replace(DISTILLING, learning_rate=6e-4, epochs=40)
THOROUGH_FINE_TUNING_STEPS = 256
THOROUGH_EPOCHS = 4
"""The least that a large set gets."""
HEAD_RATE = 2e-3
"""The learning rate of new heads on a pretrained encoder, which have far more to learn than it has."""
SHORT_STEPS = 10_000
"""A run of fewer steps uses AdamW, if its method has a `short_rate`.

The published optimizers and rates were tuned for runs several times as long, and barely get going in a short one.
"""
ACTIVATION_BYTES = 1.25e9
"""What a step may keep for its backward pass in main memory, so that all of training stays under 4 GB."""


@dataclass(frozen=True)
class Plan:
    steps: int
    steps_per_epoch: int
    warmup_steps: int
    batch_size: int
    """The most images in a step. An epoch is cut into equal batches, so that no image is left out."""
    optimizer: Optimizer
    learning_rate: float
    head_rate: float
    weight_decay: float
    final_weight_decay: float
    clip: float | None
    precision: str

    @property
    def epochs(self) -> int:
        return math.ceil(self.steps / self.steps_per_epoch)


def make_plan(
    settings: Training,
    kind: type[Learner],
    encoder: Encoder | None,
    images: int,
    device: torch.device,
    *,
    continuing: bool,
    sized_for: int | None = None,
) -> Plan:
    """The plan for training on `images` images. `encoder` must be on the device, with its frozen layers frozen.

    A `Standalone` method has no `encoder`, and is not `continuing`.
    With `sized_for`, steps, batch and rates are those of a set of that size, so that unequal sets get equal training.
    """
    schedule = CONTINUING if continuing else kind.schedule
    thorough = False
    thorough_steps = DISTILLING_STEPS
    if continuing and encoder is not None and issubclass(kind, Method):
        thorough = is_thorough(kind, encoder)
        if kind.fine_tunes:
            schedule = THOROUGH_FINE_TUNING if thorough else FINE_TUNING
            thorough_steps = THOROUGH_FINE_TUNING_STEPS
        elif thorough:
            schedule = distilling_schedule(encoder)
    precision = resolve_precision(settings.precision, device)
    least = 2 * world_size()
    if images < least:
        raise InputError(f"Training needs at least {least} images, and there are {images}.")
    sized_for = sized_for or images
    if settings.batch_size is None:
        batch_size = min(schedule.batch_size, max(sized_for // 8, 32))  # for eight steps an epoch
        if encoder is not None and issubclass(kind, Method):
            batch_size = min(batch_size, world_size() * _fitting_batch(encoder, kind.passes, device, precision))
    else:
        batch_size = settings.batch_size
    batch_size = min(max(batch_size, least), sized_for)
    per_epoch = min(math.ceil(sized_for / batch_size), sized_for // least)
    own_per_epoch = min(math.ceil(images / batch_size), images // least)
    if thorough:
        epochs = min(max(math.ceil(thorough_steps / per_epoch), THOROUGH_EPOCHS), schedule.epochs)
    elif continuing:
        epochs = min(math.ceil(CONTINUING_STEPS / per_epoch), schedule.epochs)
    else:
        epochs = max(math.ceil(schedule.least_steps / per_epoch), schedule.epochs)
    steps = (settings.epochs or epochs) * per_epoch
    if schedule.short_rate and steps < SHORT_STEPS and not (settings.optimizer or settings.learning_rate):
        schedule = replace(
            schedule, optimizer="adamw", learning_rate=schedule.short_rate, batch_size=256, warmup_epochs=10
        )

    optimizer = settings.optimizer or schedule.optimizer
    if optimizer != schedule.optimizer and settings.learning_rate is None:
        raise InputError(f"The default learning rate is for {schedule.optimizer}. Set learning_rate for {optimizer}.")
    scale = (batch_size / schedule.batch_size) ** (0.5 if optimizer == "adamw" else 1)
    rate = settings.learning_rate or schedule.learning_rate * scale
    decay = schedule.weight_decay if settings.weight_decay is None else settings.weight_decay
    if continuing:
        warmup_steps = steps // (10 if thorough else 4)
    else:
        warmup_steps = min(schedule.warmup_epochs * per_epoch, steps // 10)
    return Plan(
        steps=steps,
        steps_per_epoch=own_per_epoch,
        warmup_steps=warmup_steps,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=rate,
        head_rate=HEAD_RATE * scale if continuing and optimizer == "adamw" else rate,
        weight_decay=decay,
        final_weight_decay=(schedule.final_weight_decay if settings.weight_decay is None else None) or decay,
        clip=schedule.clip,
        precision=precision,
    )


def is_thorough(kind: type[Method], encoder: Encoder) -> bool:
    """A transformer's steps are dear and its features good, so a classifier trains only its last blocks."""
    return kind.thorough or (kind.fine_tunes and _has_batch_norm(encoder))


def distilling_schedule(encoder: Encoder) -> Schedule:
    """A network without batch norm is mostly a transformer, and those are fine-tuned at lower rates."""
    return DISTILLING if _has_batch_norm(encoder) else replace(DISTILLING, learning_rate=1.5e-4)


def _has_batch_norm(encoder: Encoder) -> bool:
    return any(isinstance(layer, nn.BatchNorm2d) for layer in encoder.modules())


def _fitting_batch(encoder: Encoder, passes: float, device: torch.device, precision: str) -> int:
    """How many images one process has memory for, judged by how much more autograd keeps for two than for one."""

    def kept_for(count: int) -> int:
        kept: dict[int, Tensor] = {}

        def note(tensor: Tensor) -> Tensor:
            return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor.detach())

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), autocast(device, precision):
            encoder(torch.zeros(count, 3, encoder.image_size, encoder.image_size, device=device))
        return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())

    room = torch.cuda.get_device_properties(device).total_memory / 2 if device.type == "cuda" else ACTIVATION_BYTES
    return int(room / (passes * max(kept_for(2) - kept_for(1), 1)))
