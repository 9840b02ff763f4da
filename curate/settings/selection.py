"""Settings of the stages from embed to export."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ..names import StrategyName
from .table import Table

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class General(Table):
    """What every stage shares."""

    random_seed: int = Field(0, ge=0, lt=2**31)
    """The source of every random draw."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where models run."""


class Embed(Table):
    """One encoder pass over every image."""

    precision: Precision = "auto"
    """`auto` is bfloat16 where the hardware has instructions for it, float16 on other GPUs, otherwise float32."""
    features: list[str] | None = None
    """What `fill` sees besides the embedding: `patches`, `edges` and timm models, or `none`. Unset: the first two and,
    unless the encoder's weights are local, MobileNetV4-small."""
    min_confidence: float = Field(0.2, ge=0)
    """A detector's boxes count from this confidence up."""
    tile: int | None = Field(None, ge=8)
    """Cut every image into overlapping squares of this many pixels, to find small things in a pool without boxes."""
    frame_rate: float | None = Field(None, ge=0, le=1000)
    """Frames a second that [videos](video.md) give; 0 reads none. Unset: 1, or 0 in a run that 0.3.0 or older began."""
    thin_frames: bool = True
    """Leave out a video's frames that look the same as the one kept before."""
    text_column: list[str] = Field(default_factory=list)
    """The column of a table that holds the [text or captions](text-and-clips.md); of several, the first that it has."""
    screen: Annotated[Literal["auto", "true", "false"], BeforeValidator(lambda value: str(value).lower())] = "auto"
    """Whether a [small encoder](screen.md) chooses the pool images that the main one sees. `auto`: in large pools."""


class Filter(Table):
    """What is never picked."""

    duplicates: bool = True
    """Drop copies of seed images and of other pool images. Copies of excluded images are always dropped."""
    junk: bool = True
    """Drop flat, noise and tiny images, unless the seed set's own are like them."""


class Score(Table):
    """ECLE: the contrastive loss of an image, averaged over augmented views."""

    ecle: bool = True
    """Whether `fill` uses ECLE. `mak` always does."""
    views: int | None = Field(None, ge=2, le=100)
    """Augmented views of an image. Unset: 10 for `mak`, otherwise 4."""
    temperature: float = Field(0.2, gt=0)
    """The temperature of the loss under the seed-trained head."""


class Select(Table):
    """How the budget is spent."""

    budget: int | None = Field(None, ge=1)
    """Pool images to pick; the seed set does not count towards it."""
    strategy: StrategyName = "fill"
    """The rule that picks."""
    stop_early: bool = True
    """`fill` returns fewer than the budget when nothing relevant is left. False fills the budget regardless."""
    hardness: float | None = Field(None, ge=0, le=10)
    """The weight of ECLE in `fill`. Unset: the method's own."""
    where: str | None = None
    """A condition on metadata that picks must meet, such as `width >= 256 and licence = "cc0"`."""
    max_per: dict[str, int] = Field(default_factory=dict)
    """The most picks for one value of a metadata column, such as `{site = 50}`."""
    want: list[str] = Field(default_factory=list)
    """Classes, or things in words, to pick more of. Half of the budget is set aside, as far as the pool has them."""
    avoid_text: list[str] = Field(default_factory=list)
    """Images that fit any of these words are not picked."""
    words_model: str = "google/siglip-base-patch16-224"
    """The SigLIP model that matches words with images: a name on Hugging Face, or `local-dir:FOLDER`."""
    words_survey: int | None = Field(None, ge=1, le=50_000)
    """Typical pool images that this model sees first. Unset: four times the root of the pool's size, 128 to 4,096."""


class Export(Table):
    """The picks as files."""

    format: Literal["webdataset", "folder", "label-studio", "coco", "yolo"] = "webdataset"
    """`folder` writes loose files and a CSV to `picks/`, besides the shards. `label-studio` adds tasks for them,
    and `coco` and `yolo` a data set with their boxes."""
    shard_size: int = Field(1000, ge=1)
    """Images in a shard."""
    with_seed: bool = False
    """Shuffle the seed set in among the picks."""
