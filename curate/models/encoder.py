"""A timm network that maps images to feature vectors."""

import os

import timm
import torch
from torch import Tensor, nn

from .. import storage
from ..errors import InputError, unknown_name
from ..settings.selection import EncoderSettings


class Encoder(nn.Module):
    """Images (B, 3, H, W) in 0..1 to features (B, width). It normalises the pixels itself."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, image_size: int) -> None:
        super().__init__()
        self.backbone, self.image_size = backbone, image_size
        config: dict = backbone.pretrained_cfg  # type: ignore[assignment]
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name]).view(1, -1, 1, 1), persistent=False)
        self.eval()
        with torch.no_grad():  # `num_features` is not always the output's width
            self.width: int = self(torch.zeros(1, 3, image_size, image_size)).shape[1]

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(self.normalise(images))


def build_encoder(settings: EncoderSettings) -> Encoder:
    """The starting encoder, on the CPU and in eval mode."""
    name, options = settings.model, {"num_classes": 0, "pretrained": settings.pretrained}
    if ":" not in name and not timm.is_model(name):
        raise unknown_name("timm model", name, timm.list_models())
    if settings.weights:
        weights = storage.absolute(settings.weights)
        if not (weights.endswith(".safetensors") and os.path.isfile(weights)):
            raise InputError(f"encoder.weights must be a local .safetensors file, and {weights} is not one.")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}  # type: ignore[assignment]
    try:
        try:
            backbone = timm.create_model(name, img_size=settings.image_size, **options)  # type: ignore[arg-type]
        except TypeError:  # convolutional networks take any size, and no `img_size`
            backbone = timm.create_model(name, **options)  # type: ignore[arg-type]
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"The weights of {name} could not be loaded ({cause}). To work without a download, fetch its "
            "model.safetensors from huggingface.co/timm elsewhere and pass --set encoder.weights=FILE."
        ) from error
    try:
        return Encoder(backbone, settings.image_size)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take images of {settings.image_size} px. Choose another size.") from error
