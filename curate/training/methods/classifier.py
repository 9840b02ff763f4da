"""A classifier, fine-tuned on labels and soft pseudo-labels, with one more output for "not mine".

Against the long tail, rare classes are drawn as often as common ones, and logit adjustment (Menon et al. 2021,
arXiv:2007.07314) evens the rest. `head_fitting.py` fits a pretrained network's head before and after.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...models.encoder import Encoder
from ...scoring.space import WIDTH
from ..augment import Augmentation, Views, recipe_views
from ..batches import TrainingSet
from ..crops import FLIP
from ..distributed import agreed, gather
from ..losses import full_precision
from ..method import Batch, Context, LossOutput, Method, Options, Schedule, Setup
from ..pseudo_labels import RIDGE, SHARPNESS, balanced_ridge, one_hot

CROPPED = Augmentation(area=(0.6, 1.0), flip_p=0, jitter_p=0, grey_p=0, blur_p=0)
"""No mirror and no other colours: either may turn one class into another, as with b and d, or ripe and unripe."""
TURNS = 8
"""Four quarter turns, each with and without a mirror."""
PLACE_WEIGHT = 8.0
"""Of the loss for an image's place in the fit's space, which says far more about it than a class does."""
PLACE_GAIN = 8.0
"""Features enter that head at this length, so that it learns within a short training."""
LABEL_WEIGHT = 2
"""An image with a given label is drawn this many times as often as one of its class with a guessed label."""
NOT_MINE_SHARE = 0.12
"""The least share of the draws for "not mine", which is far more varied than any class."""
SMOOTHING = 0.05


class ClassifierOptions(Options):
    pseudo_labels: bool = True
    """False learns from the given labels alone."""


def draw_chances(targets: sp.csr_array, is_given: np.ndarray) -> np.ndarray:
    """How often (N,) each image is drawn, so that the classes of `targets` (N, C + 1) come up about equally often."""
    weights = np.where(is_given, LABEL_WEIGHT, 1.0)
    sizes = weights @ targets
    shares = np.ones(len(sizes))
    shares[-1] = max(1, NOT_MINE_SHARE * len(sizes))
    # A class of a few images is not repeated without end. Logit adjustment makes up the difference.
    chances = weights * (targets @ (shares / sizes.clip(sizes.mean() / 8)))
    return chances / chances.sum()


def turned(images: Tensor, turns: Tensor) -> Tensor:
    """Each square image (N, 3, H, H) under its own one (N,) of the `TURNS`, of which 0 leaves it as it is."""
    pairs = zip(images, turns.tolist(), strict=True)
    return torch.stack([(image.flip(2) if turn >= 4 else image).rot90(turn % 4, (1, 2)) for image, turn in pairs])


@full_precision
def adjusted_loss(logits: Tensor, targets: Tensor, prior: Tensor) -> Tensor:
    """(N,) the cross-entropy under which logits (N, C) learn to treat classes as equally likely, despite `prior`."""
    smoothed = targets.lerp(prior.expand_as(targets), SMOOTHING)
    return F.cross_entropy(logits + prior.log(), smoothed, reduction="none")


class Classifier(Method):
    """It must be given its targets by `learn` before it trains."""

    schedule = Schedule("adamw", 2e-3, weight_decay=0.05, batch_size=256, epochs=100, warmup_epochs=5)
    options_type = ClassifierOptions
    passes = 1
    fine_tunes = True
    centre: Tensor
    scale: Tensor
    prior: Tensor
    turns: Tensor
    """(C + 1,) whether the images of a class may be turned and mirrored."""

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(encoder, setup, options)
        self.views = Views((CROPPED,), (encoder.image_size,))
        if options.augmentation:
            self.views = recipe_views(options.augmentation, encoder.image_size, count=1)
        self.head = nn.Linear(encoder.width, setup.classes + 1)
        self.place_head = nn.Linear(encoder.width, WIDTH)
        self.register_buffer("turns", torch.zeros(setup.classes + 1, dtype=torch.bool))
        self.register_buffer("centre", torch.zeros(encoder.width))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("prior", torch.ones(setup.classes + 1))

    def learn(self, data: TrainingSet) -> None:
        """Take the set's targets or, if it has none, its labels."""
        self.targets = one_hot(data.labels, self.head.out_features) if data.targets is None else data.targets
        self.places = torch.zeros(len(data), WIDTH)  # a row of zeros teaches nothing
        if data.places is not None:
            self.places[: len(data.places), : data.places.shape[1]] = torch.from_numpy(data.places)
        self.chances = draw_chances(self.targets, data.labels >= 0)
        self.prior.copy_(torch.from_numpy((self.chances @ self.targets).clip(1e-6)))

    @torch.no_grad()
    def fit_head(self, features: np.ndarray, rows: np.ndarray) -> None:
        """Fit the head to the network's `features` (R, F) of these rows."""
        centre = features.mean(axis=0)
        # Networks differ in how widely their features spread, which would otherwise set the ridge and the head's rate.
        scale = max(float(np.sqrt(features.var(axis=0).sum())), 1e-6)
        weights, bias = balanced_ridge((features - centre) / scale, self.targets[rows], len(rows), RIDGE)
        values = agreed([centre, scale, SHARPNESS * weights.T, SHARPNESS * bias])
        for own, value in zip((self.centre, self.scale, self.head.weight, self.head.bias), values, strict=True):
            own.copy_(torch.as_tensor(value))

    def linear_head(self) -> tuple[Tensor, Tensor]:
        """The weight (C + 1, F) and bias (C + 1,) that give the logits from the network's raw features."""
        weight = self.head.weight.detach() / self.scale
        return weight.cpu(), (self.head.bias.detach() - weight @ self.centre).cpu()

    def loss(self, batch: Batch) -> LossOutput:
        rows = batch.index.cpu()
        targets = torch.from_numpy(self.targets[rows.numpy()].toarray()).to(self.prior)
        turns = (TURNS * batch.extras["draws"][:, 0, FLIP]).long() * self.turns[targets.argmax(dim=1)].cpu()
        features = (gather(self.encoder(turned(batch.views[0], turns))) - self.centre) / self.scale
        places = gather(self.places[rows].to(features.device))
        nearness = F.cosine_similarity(self.place_head(PLACE_GAIN * features).float(), places)
        misplaced = places.norm(dim=1) - nearness
        per_image = adjusted_loss(self.head(features), gather(targets), self.prior) + PLACE_WEIGHT * misplaced
        return LossOutput(per_image.mean(), per_image.detach(), features)

    def before_epoch(self, context: Context) -> list[np.ndarray]:
        # Systematic sampling: every image comes up within one draw of its due.
        count = len(self.chances)
        rows = np.searchsorted(self.chances.cumsum(), (np.arange(count) + context.rng.random()) / count, "right")
        return np.array_split(context.rng.permutation(rows.clip(max=count - 1)), context.steps_per_epoch)
