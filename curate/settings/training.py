"""Settings of the stages that train and measure."""

from typing import Any, Literal

from pydantic import Field

from ..names import StrategyName
from .selection import Precision
from .table import Table

Optimizer = Literal["adamw", "sgd", "lars"]


class Training(Table):
    """What every training has. An unset value comes from the method, the regime and the number of images."""

    options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """The method's own settings, such as `{temperature = 0.5, augmentation = "simclr"}`."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the images. Unset: about 100 steps if pretrained (`distil`: 2,000), the method's own from scratch."""
    batch_size: int | None = Field(None, ge=2)
    """Images in a step, over all processes. Unset: the method's own, lowered for small sets and to fit in memory."""
    optimizer: Optimizer | None = None
    """Unset: AdamW from a pretrained encoder, the method's own from scratch."""
    learning_rate: float | None = Field(None, gt=0)
    """The encoder's peak rate, taken as it is. Unset: the regime's or the method's, scaled to the batch."""
    weight_decay: float | None = Field(None, ge=0)
    """Unset: the regime's or the method's."""
    trained_share: float = Field(1 / 3, gt=0, le=1)
    """The share of a pretrained encoder's blocks that learn, counted from the last. `distil` does not use it."""
    precision: Precision = "auto"
    """The precision of the forward pass. Weights and losses stay in float32."""
    loaders: int | None = Field(None, ge=0)
    """Processes that cut views; results do not depend on it. Unset: up to 8 beside a GPU on Linux, else none."""


class Scorer(Training):
    """The model whose loss gives the ECLE."""

    method: str | None = None
    """A label-free method to train on the seed set. Unset: SimCLR, only its head if the encoder is pretrained."""
    reuse: str | None = None
    """Another run folder, whose seed-trained scoring model is taken instead of training one."""


def _usual_method(given: dict[str, Any]) -> str:
    return "distil" if given.get("student") or given.get("teacher") else "simclr"


def _usual_blend(given: dict[str, Any]) -> float:
    return {"distil": 1.0, "classifier": 0.8}.get(given.get("method", "").strip().lower(), 0.5)


class Retrain(Training):
    """Training on the seed set and the picks."""

    student: str | None = None
    """A pretrained timm model, by name or as `local-dir:FOLDER`, that is trained in the encoder's place."""
    teacher: str | None = None
    """A large pretrained timm model, named in the same way, that `distil` also learns from. It sees only the training
    images."""
    method: str = Field(default_factory=_usual_method)
    """The training method; `curate methods` lists them. The default is `distil` with a student, `calm` for text and
    `support-set` for clips."""
    language_model: str = "google-t5/t5-small"
    """The T5 that a method with text trains: a name on Hugging Face, or `local-dir:FOLDER`."""
    held_out_captions: float = Field(0, ge=0, lt=1)
    """For clips: the share of their captions that is kept from training, and that `evaluate` measures on."""
    blend: float = Field(default_factory=_usual_blend, gt=0, le=1)
    """The trained network's weight in its average with the pretrained one. Default: `distil` 1, `classifier` 0.8."""
    guard: float = Field(0.6, ge=0, lt=1)
    """The share of the pretrained encoder's nearest neighbours that must survive, or `blend` is lowered. 0 is off.

    `distil` has a test of its own, which any other value leaves on. `classifier` has none.
    """


class Evaluate(Table):
    """The probes."""

    shots: int = Field(5, ge=1)
    """Labelled images of each class for the few-shot probe."""
    neighbours: int = Field(20, ge=1)
    """The k of k-NN, where a typical class has at least that many labelled images."""


class Compare(Table):
    """Strategies against each other."""

    strategies: list[StrategyName] = Field(default_factory=lambda: ["mak", "fill"])  # type: ignore[arg-type]
    """What is compared with the seed set alone and with random picks. `random` here is a second, independent draw."""
    colt: bool = False
    """Adds COLT as published, `colt training`, which draws its picks from the pool while it trains."""
    repeats: int = Field(3, ge=2, le=100)
    """Random seeds, each with its own picks and its own training."""
    train: bool = True
    """False leaves out retraining, and gives only the quick measure that needs labels for the pool."""
