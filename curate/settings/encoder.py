"""Settings of the network."""

from typing import Any

from pydantic import Field

from ..names import SamplesName
from .table import Table


def _usual_model(given: dict[str, Any]) -> str:
    is_text = given.get("samples") == "text"
    return "sentence-transformers/all-MiniLM-L6-v2" if is_text else "vit_small_patch14_dinov2.lvd142m"


class EncoderSettings(Table):
    """The network that embeds the images and is retrained."""

    samples: SamplesName = "images"
    """What the inputs hold. It is never guessed."""
    model: str = Field(default_factory=_usual_model)
    """Any timm model by name, or `local-dir:FOLDER` for a saved one such as `RUN/model`. For text, a sentence encoder
    on Hugging Face; by default `sentence-transformers/all-MiniLM-L6-v2`."""
    weights: str | None = None
    """A local safetensors file with that model's weights, instead of a download."""
    pretrained: bool = True
    """False starts from random weights, which are trained on the seed set before anything is embedded."""
    image_size: int = Field(224, ge=8, le=2048)
    """The side of the square that the encoder sees, in pixels."""
    crop: float = Field(1.0, gt=0, le=1)
    """The share of an image's short side that this square covers."""
    frames: int = Field(8, ge=1, le=256)
    """For [clips](text-and-clips.md#captioned-clips): how many evenly spread frames of each it sees."""
    small_stem: bool = False
    """For tiny images: a ResNet's first stage works at the image's full resolution, not at a quarter of it."""
