"""iBOT: Zhou et al. 2022, arXiv:2111.07832, with one head for the class token and the patches."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..augment import Views
from ..distributed import gather
from ..losses import full_precision
from ..method import Batch, Context, LossOutput, Schedule, Setup
from ..optimizers import cosine
from .parts.momentum import follow, frozen_copy, momentum_for
from .parts.norms import statistics_kept
from .parts.scores import ScoredEitherWay, ScoreOptions
from .parts.tokens import block_mask, tokens, whole_patches

STUDENT_TEMPERATURE = 0.1
CLASS_TEMPERATURE = 0.04
PATCH_TEMPERATURE = 0.07
"""The teacher's temperature for patches.

It rises from `CLASS_TEMPERATURE` over 30 epochs, or over the first third of a shorter run.
"""
CENTRE_MOMENTUM = 0.9


class IbotOptions(ScoreOptions):
    prototypes: int | None = Field(None, ge=2, le=65_536)
    """The head's outputs. Unset: one for every eight images, from 256 to 8,192."""
    masked: float = Field(0.3, gt=0, lt=1)
    """The share of a global crop's patches that the student does not see."""
    local_crops: int = Field(0, ge=0, le=10)
    """Further crops, 3/7 as wide, which only the student sees."""
    momentum: float | None = Field(None, ge=0, le=1)
    """The teacher's momentum at first; it rises to 1. Unset: 0.996, and less in a run of under 5,000 steps."""


@dataclass(frozen=True)
class MaskedViews(Views):
    """Two global crops, each with a mask over its `grid` x `grid` patches, and then any local crops."""

    grid: int
    masked: float

    def extras(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"masks": np.stack([block_mask(self.grid, self.masked, rng) for _ in range(2)])}


@full_precision
def teaching_loss(student: Tensor, teacher: Tensor, centre: Tensor, temperature: float) -> Tensor:
    """Cross-entropy (N,) from logits (N, C). Centring and sharpening the teacher prevent two kinds of collapse."""
    targets = ((teacher.detach() - centre) / temperature).softmax(dim=1)
    return -(targets * (student / STUDENT_TEMPERATURE).log_softmax(dim=1)).sum(dim=1)


def class_loss(students: list[Tensor], teachers: list[Tensor], centre: Tensor) -> Tensor:
    """(N,): the teacher's logits (N, C) for each global view teach the student's for every other view."""
    pairs = [(student, teacher) for a, teacher in enumerate(teachers) for b, student in enumerate(students) if a != b]
    return torch.stack([teaching_loss(*pair, centre, CLASS_TEMPERATURE) for pair in pairs]).mean(dim=0)


def patch_loss(student: Tensor, teacher: Tensor, mask: Tensor, centre: Tensor, temperature: float) -> Tensor:
    """The mean (N,) over each image's masked patches, from the logits (M, C) of the M that mask (N, P) marks."""
    losses = teaching_loss(student, teacher, centre, temperature)
    return losses.new_zeros(mask.shape).masked_scatter(mask, losses).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


class Head(nn.Module):
    """Tokens (..., F) to unit vectors, whose cosines with the prototypes are the logits."""

    def __init__(self, width: int, prototypes: int) -> None:
        super().__init__()
        hidden = min(16 * width // 3, 2048)  # the published 2,048 and 256 on a ViT-S
        # Without batch norm a new head gives all images much the same output, and a short run learns little.
        self.layers = mlp([width, hidden, hidden, hidden // 8], norm=True, activation=nn.GELU)
        for layer in self.layers.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        self.prototypes = nn.Parameter(0.02 * torch.randn(prototypes, hidden // 8))

    def forward(self, x: Tensor) -> Tensor:
        return full_precision(F.normalize)(self.layers(x.flatten(end_dim=-2)), dim=1).unflatten(0, x.shape[:-1])

    def logits(self, z: Tensor, *, learning: bool = True) -> Tensor:
        prototypes = F.normalize(self.prototypes if learning else self.prototypes.detach(), dim=1)
        return full_precision(F.linear)(z, prototypes)


class IBOT(ScoredEitherWay):
    """A student that sees masked crops predicts what a slowly moving teacher makes of the whole and of each patch."""

    schedule = Schedule(
        "adamw",
        5e-4,
        weight_decay=0.04,
        batch_size=256,
        epochs=100,
        warmup_epochs=10,
        clip=3,
        final_weight_decay=0.4,
    )
    options_type = IbotOptions
    augmentation = "asym"
    passes = 4
    """Two passes for the global crops, and as much again for the head's work on the patches and for local crops."""
    scores_against_batch = False
    centres: Tensor
    patch_temperature = PATCH_TEMPERATURE
    prototypes_learn = True

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        prototypes = options.prototypes or min(max(setup.images // 8, 256), 8192)
        self.head = Head(encoder.width, prototypes)
        self.mask_token = nn.Parameter(torch.zeros(encoder.width))
        self.teacher: Any = frozen_copy(encoder, self.head)
        self.register_buffer("centres", torch.zeros(2, prototypes))  # of the class token, and of the patches
        size = encoder.image_size
        local = options.local_crops
        wide = [
            replace(each, area=(max(each.area[0], 0.25 if local else 0.14), 1)) for each in self.views.augmentations
        ]
        narrow = replace(wide[0], area=(0.05, 0.25), blur_p=min(wide[0].blur_p, 0.5))
        sizes = (size, size, *[whole_patches(encoder, size * 3 / 7)] * local)
        grid = size // whole_patches(encoder, 1)
        self.views = MaskedViews((*wide, *[narrow] * local), sizes, grid, options.masked)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        return {"z": self.head(self.encoder(x)), "teacher": self.teacher(x)}

    def own_score(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        students = [self.head.logits(view["z"]) for view in (a, b)]
        return class_loss(students, [self.teacher[1].logits(view["teacher"]) for view in (a, b)], self.centres[0])

    def loss(self, batch: Batch) -> LossOutput:
        teacher, teacher_head = self.teacher
        students = []
        teachers = []
        patch_terms = []
        means = []
        for view, mask in zip(batch.views[:2], batch.extras["masks"].unbind(dim=1), strict=True):
            with torch.no_grad():
                h, patches = tokens(teacher, view)
                whole = teacher_head(h)
                with statistics_kept(teacher_head):  # scoring needs those of the class token alone
                    patches = teacher_head(patches)
                teachers.append(teacher_head.logits(whole))
                targets = teacher_head.logits(patches[mask])
                means.append(torch.stack([whole, patches.mean(dim=1)], dim=1))
            h, patches = tokens(self.encoder, view, (mask, self.mask_token))
            students.append(self._logits(h))
            with statistics_kept(self.head):
                guesses = self._logits(patches[mask])
            patch_terms.append(patch_loss(guesses, targets, mask, self.centres[1], self.patch_temperature))
        students += [self._logits(tokens(self.encoder, view)[0]) for view in batch.views[2:]]
        # Logits are linear in the unit vectors, so their mean over all patches needs no logits for each.
        self._mean_logits = teacher_head.logits(gather(torch.stack(means).mean(dim=0)).mean(dim=0))
        whole = gather(class_loss(students, teachers, self.centres[0]))
        patches = gather(torch.stack(patch_terms).mean(dim=0))
        logs: dict[str, Tensor | float] = {"class_token": whole.mean(), "patches": patches.mean()}
        return LossOutput((whole + patches).mean(), (whole + patches).detach(), gather(h), logs)

    def before_step(self, context: Context) -> None:
        risen = min(context.step / min(30 * context.steps_per_epoch, context.steps / 3), 1)
        self.patch_temperature = CLASS_TEMPERATURE + risen * (PATCH_TEMPERATURE - CLASS_TEMPERATURE)
        self.prototypes_learn = context.step >= min(context.steps_per_epoch, context.steps // 10)

    def after_step(self, context: Context, batch: Batch) -> None:
        self.centres.lerp_(self._mean_logits, 1 - CENTRE_MOMENTUM)
        first = momentum_for(context.steps, 0.996) if self.options.momentum is None else self.options.momentum
        follow(self.teacher, self.encoder, self.head, momentum=cosine(first, 1, context.step / context.steps))

    def _logits(self, x: Tensor) -> Tensor:
        return self.head.logits(self.head(x), learning=self.prototypes_learn)
