"""What a training method is. The loop owns the device, precision, optimizer and checkpoints; a method, the rest.

One step is `before_step`, `loss`, backward, the optimizer's step, `after_step`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from ..models.encoder import Encoder
from ..settings.table import Table
from ..settings.training import Optimizer, Retrain
from .augment import Views, recipe_views
from .distributed import gather
from .single_pixels import pad_single_pixels


class Collator(Protocol):
    """Turns samples into tensors, as `Views` does for images. It is sent to loader processes, so it holds no model."""

    def collate(
        self, samples: Sequence[Any], rngs: Sequence[np.random.Generator], /
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """A batch's `views` and `extras`, on the CPU. Each sample draws from its own generator alone."""


@dataclass(frozen=True)
class Batch:
    """This process's share of a step's images, on the device."""

    views: list[Tensor]
    """One (N, 3, H, W) tensor in 0..1 for each view of the images. Other samples have what their `Collator` gave."""
    index: Tensor
    """(N,) rows of the training set."""
    from_pool: Tensor
    labels: Tensor
    """(N,) class numbers, -1 where there is none. All are -1 unless the method needs labels."""
    extras: dict[str, Tensor]
    """What `Views.extras` drew, and `draws` (N, V, DRAWS), which stays on the CPU."""


@dataclass(frozen=True)
class LossOutput:
    """The loss of the whole batch, the same in every process: pass rows through `distributed.gather` first."""

    loss: Tensor
    per_image: Tensor
    """(N,), detached, in batch order; higher is harder."""
    embedding: Tensor
    """(N, D) outputs of one view. Training stops if they all point one way."""
    logs: dict[str, Tensor | float] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """The training that a method is built for."""

    images: int
    batch_size: int
    epochs: int
    continuing: bool = False
    """True from a pretrained encoder, false from scratch."""
    classes: int = 0


@dataclass(frozen=True)
class Schedule:
    """How a method is trained from scratch, unless settings say otherwise."""

    optimizer: Optimizer
    learning_rate: float
    """The rate at `batch_size`. It scales in proportion to the batch, or with its square root under AdamW."""
    weight_decay: float
    batch_size: int
    epochs: int
    warmup_epochs: int = 0
    clip: float | None = None
    """The largest norm of the gradient."""
    final_weight_decay: float | None = None
    """Where weight decay ends, along a cosine."""
    least_steps: int = 1000
    """A small set gets more epochs until it has this many steps."""
    short_rate: float | None = None
    """AdamW's rate at a batch of 256, which replaces the optimizer and its rate in a run under `plan.SHORT_STEPS`."""


@dataclass(frozen=True)
class Context:
    """Where training stands. It is the same in every process and after a resume."""

    epoch: int
    epochs: int
    step: int
    steps: int
    steps_per_epoch: int
    rng: np.random.Generator
    embed: Callable[[Callable[[Tensor], Tensor]], Tensor]
    """Maps a function, such as `features`, over every training image's clean view in eval mode: (images, ...)."""
    from_pool: np.ndarray
    """(images,) whether each training image is from the pool."""
    budget: int | None
    """Set where the pool images are only candidates: how many of them may be in use at a time."""


class Options(Table):
    """A method's own settings. A subclass adds fields and changes defaults."""

    temperature: float = Field(0.2, gt=0)
    augmentation: str | None = None
    """The name of an augmentation recipe. Unset: `gentle` from a pretrained encoder, the method's own from scratch."""


class Learner(nn.Module):
    """All that the loop asks of a method, whatever its samples are.

    All state is in buffers and submodules, so `state_dict` is enough to resume. `loss` changes none of it: it sets
    values aside for `after_step`. torch's global generator is seeded for each step.
    """

    schedule: ClassVar[Schedule]
    options_type: ClassVar[type[Table]]
    per_image_exact: ClassVar[bool] = True
    """Whether `loss` is the mean of `per_image`."""
    shares_batch_norm: ClassVar[bool] = True
    """Whether the loop makes batch norm take its statistics from all processes."""

    encoder: nn.Module
    """The network proper. It learns at `Plan.learning_rate`, and all other weights at `Plan.head_rate`."""
    views: Collator

    def __init__(self, setup: Setup, options: Any) -> None:
        super().__init__()
        self.setup = setup
        self.options = options

    def loss(self, batch: Batch) -> LossOutput:
        raise NotImplementedError

    def param_groups(self) -> list[dict[str, Any]]:
        """Groups of "params", perhaps with "constant_lr", or "lars_vector_scale" for the rate of biases and norms."""
        return [{"params": list(self.parameters())}]

    def before_epoch(self, context: Context) -> list[np.ndarray] | None:
        """May return the epoch's batches, as rows of the training set, in place of one shuffled pass."""
        return None

    def before_step(self, context: Context) -> None:
        """Runs without gradients."""

    def after_step(self, context: Context, batch: Batch) -> None:
        """Runs without gradients."""

    def pool_rows_in_use(self) -> np.ndarray | None:
        """The rows of the training set that the method last drew from the pool, if it draws any."""
        return None

    def clusters(self, context: Context) -> np.ndarray | None:
        """After training, each training image's cluster, (images,), if the method finds any."""
        return None


class Standalone(Learner):
    """A method for samples that are no images. It brings its own network, and follows its `schedule` as it stands."""

    def __init__(self, settings: Retrain, samples: Sequence[Any], setup: Setup, options: Any) -> None:
        """A subclass sets `encoder` and `views`. `samples` are those of the training set, for any sizes it needs."""
        super().__init__(setup, options)

    def save(self, folder: str) -> None:
        """Write `model.safetensors`, `config.json` and whatever else belongs in a run's `model/`."""
        raise NotImplementedError


class Method(Learner):
    """An encoder of images, with the heads and state that train it."""

    options_type: ClassVar[type[Options]] = Options
    augmentation: ClassVar[str] = "mak"
    passes: ClassVar[float] = 2
    """Full-size encoder passes with gradients for each image, from which a batch that fits in memory is worked out."""
    scores_against_batch: bool = True
    """False if `score_pair` does not depend on the other images of the batch, so that shuffling changes nothing."""
    follows: ClassVar[str | None] = None
    """A method that is trained first, with the same settings, and then handed to `take_over`."""
    labelled_only: ClassVar[bool] = False
    """Whether it trains on the labelled images alone."""
    thorough: ClassVar[bool] = False
    """Whether it trains nearly all of a pretrained network, and for longer, rather than its last blocks gently."""
    fine_tunes: ClassVar[bool] = False
    """Whether it learns classes, which bear a higher rate. A network with batch norm is then trained thoroughly."""

    encoder: Encoder

    def __init__(self, encoder: Encoder, setup: Setup, options: Any) -> None:
        super().__init__(setup, options)
        self.encoder = encoder
        pad_single_pixels(encoder)
        self.recipe: str = options.augmentation or ("gentle" if setup.continuing else self.augmentation)
        self.views: Views = recipe_views(self.recipe, encoder.image_size)

    def encode(self, x: Tensor) -> dict[str, Tensor]:
        """All that `score_pair` needs of one view (N, 3, H, W), each with N rows."""
        raise NotImplementedError

    def score_pair(self, a: dict[str, Tensor], b: dict[str, Tensor]) -> Tensor:
        """Each image's loss (N,) from two encoded views. ECLE averages this, in eval mode."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> LossOutput:
        """Unless overridden, the mean of `score_pair`; `encode` must then give the head's output as "z"."""
        a, b = (self.encode_gathered(view) for view in batch.views)
        per_image = self.score_pair(a, b)
        return LossOutput(per_image.mean(), per_image.detach(), a["z"])

    def encode_gathered(self, x: Tensor) -> dict[str, Tensor]:
        """`encode`, with the rows of every process."""
        return {name: gather(value) for name, value in self.encode(x).items()}

    def features(self, x: Tensor) -> Tensor:
        """The representation (N, F) of images (N, 3, H, W), before any projection head."""
        return self.encoder(x)

    def take_over(self, earlier: Any) -> None:
        """Before training, take weights from the trained method that this one `follows`."""
