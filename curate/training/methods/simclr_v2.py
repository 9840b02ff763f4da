"""SimCLRv2: Chen et al. 2020, arXiv:2006.10029. Pretraining, fine-tuning with labels, and distillation."""

from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ...models.encoder import Encoder
from ...models.heads import mlp
from ..augment import Views
from ..distributed import gather
from ..losses import full_precision
from ..method import Batch, LossOutput, Method, Options, Schedule, Setup
from .parts.momentum import frozen_copy
from .simclr import SimCLR


class SimCLRv2Options(Options):
    temperature: float = Field(0.1, gt=0)
    distil_temperature: float = Field(1.0, gt=0)
    """Softens the teacher's and the student's class probabilities."""


@full_precision
def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """(N,) from logits (N, C). The factor keeps the gradient's size whatever the temperature."""
    targets = (teacher.detach() / temperature).softmax(dim=1)
    return -(temperature**2) * (targets * (student / temperature).log_softmax(dim=1)).sum(dim=1)


def _deep_head(width: int) -> nn.Sequential:
    return mlp([width, width, width, 128], norm=True, last_norm=True, bias=False)


class SimCLRv2(SimCLR):
    """SimCLR with a head of three layers."""

    schedule = Schedule("lars", 4.8, weight_decay=1e-4, batch_size=4096, epochs=100, warmup_epochs=10, short_rate=2e-3)
    options_type = SimCLRv2Options
    augmentation = "simclr"

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = _deep_head(encoder.width)


class Classifier(Method):
    """Classes from the first layer of the head. It sees one view, which is only cropped and flipped."""

    options_type = SimCLRv2Options
    passes = 1

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.head = nn.Sequential(_deep_head(encoder.width)[0], nn.Linear(encoder.width, setup.classes))
        for weight in self.head[1].parameters():
            nn.init.zeros_(weight)
        plain = replace(self.views.augmentations[0], jitter_p=0, grey_p=0, blur_p=0)
        self.views = Views((plain,), (encoder.image_size,))

    def loss(self, batch: Batch) -> LossOutput:
        h = self.encoder(batch.views[0])
        per_image = gather(self.class_loss(self.head(h), batch))
        return LossOutput(per_image.mean(), per_image.detach(), gather(h))

    def class_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError


class FineTune(Classifier):
    """The pretrained encoder and the first layer of its head learn the seed set's classes."""

    schedule = Schedule("lars", 0.16, weight_decay=0, batch_size=1024, epochs=60, short_rate=1e-3)
    follows = "simclr-v2"
    labelled_only = True

    def take_over(self, earlier: Any) -> None:
        self.encoder.load_state_dict(earlier.encoder.state_dict())
        self.head[0].load_state_dict(earlier.head[0].state_dict())

    def class_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return full_precision(F.cross_entropy)(logits, batch.labels, reduction="none")


class Distil(Classifier):
    """A fresh encoder learns what the fine-tuned one says of every image, labelled or not."""

    schedule = SimCLRv2.schedule
    follows = "simclr-v2-finetune"

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.teacher = frozen_copy(encoder, self.head).eval()

    def take_over(self, earlier: Any) -> None:
        self.teacher.load_state_dict(nn.Sequential(earlier.encoder, earlier.head).state_dict())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def class_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        with torch.no_grad():
            targets = self.teacher(batch.views[0])
        return distillation_loss(logits, targets, self.options.distil_temperature)
