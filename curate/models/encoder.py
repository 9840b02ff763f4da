"""A timm network that maps images to feature vectors."""

import os
import tempfile
from copy import deepcopy
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from timm.models import ResNet, group_parameters, save_for_hf
from torch import Tensor, nn

from .. import storage
from ..errors import InputError, unknown_name
from ..hashing import key_of
from ..settings.encoder import EncoderSettings
from .checkpoint import first_line, from_file, published, state_hash

STEM_STRIDE = 4
SAVED_FILES = ("model.safetensors", "config.json")


class Encoder(nn.Module):
    """Images (B, 3, H, W) in 0..1 to features (B, width). It normalises the pixels itself.

    timm builds no ResNet with a stem of stride 1, so a small-image stem is the stock one behind an enlargement by its
    stride. The stages then see the same resolutions, and the saved model is a stock one for the enlarged size.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, image_size: int, small_stem: bool = False) -> None:
        super().__init__()
        self.backbone = backbone
        self.image_size = image_size
        self.small_stem = small_stem
        self.fixed_statistics = False
        self.was_misread = False
        """Whether releases up to 0.2.0 took other weights than these from the same settings, without a word."""
        config: dict = backbone.pretrained_cfg  # type: ignore[assignment]
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name]).view(1, -1, 1, 1), persistent=False)
        self.eval()
        with torch.no_grad():  # `num_features` is not always the output's width
            self.width: int = self(torch.zeros(1, 3, image_size, image_size)).shape[1]

    @property
    def pretrained_size(self) -> int:
        """The side of the images that its published weights were trained on."""
        return self.backbone.pretrained_cfg["input_size"][-1]  # type: ignore[index, return-value]

    def normalise(self, images: Tensor) -> Tensor:
        """What the backbone takes."""
        x = (images - self.mean) / self.std
        return F.interpolate(x, scale_factor=STEM_STRIDE, mode="bilinear") if self.small_stem else x

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(self.backbone(self.normalise(images)))

    def pooled(self, output: Tensor) -> Tensor:
        """The backbone's output as (B, width). A few give a map or a row of tokens, whose mean is taken."""
        if output.ndim == 2:
            return output
        if output.ndim == 4 and getattr(self.backbone, "output_fmt", "NCHW") == "NCHW":
            return output.mean(dim=(2, 3))
        return output.flatten(1, -2).mean(dim=1)

    def weights_hash(self) -> str:
        """A hash of the weights as they were loaded, and of the normalisation."""
        return key_of(state_hash(self.backbone), self.mean.flatten().tolist(), self.std.flatten().tolist())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.fixed_statistics:
            for layer in self.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()
        return self

    def unfuse_attention(self) -> None:
        """On a CPU, plain attention trains three times as fast as the fused kernel. Its memory is quadratic."""
        for layer in self.modules():
            if hasattr(layer, "fused_attn"):
                layer.fused_attn = False  # type: ignore[assignment]

    def train_only_last(self, share: float) -> None:
        """Freeze all but the last `share` of the blocks, and every batch norm's statistics."""
        matcher = self.backbone.group_matcher()  # type: ignore[operator]
        groups = list(group_parameters(self.backbone, matcher, return_values=True).values())
        # Stems and final norms are groups too. Only those with a weight matrix count as blocks.
        blocks = [place for place, group in enumerate(groups) if any(weight.ndim > 1 for weight in group)]
        first = blocks[-max(1, round(share * len(blocks)))]
        for weight in chain.from_iterable(groups[:first]):
            weight.requires_grad_(False)
        self.fixed_statistics = True


def build_encoder(settings: EncoderSettings) -> Encoder:
    """The starting encoder, on the CPU and in eval mode."""
    name = settings.model
    if ":" not in name and not timm.is_model(name):
        raise unknown_name("timm model", name, timm.list_models())
    weights = settings.weights and storage.absolute(settings.weights)
    if weights and not (weights.endswith(".safetensors") and os.path.isfile(weights)):
        raise InputError(f"encoder.weights must be a local .safetensors file, and {weights} is not one.")
    create = partial(_create, name, settings.image_size)
    prefix = ""
    try:
        if not settings.pretrained:
            backbone = create(pretrained=False)
        elif weights:
            backbone, prefix = from_file(create, name, weights)
        else:
            backbone = published(create, name)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The weights of {name} could not be loaded ({first_line(error)}). To work without a download, fetch its "
            "model.safetensors from huggingface.co/timm elsewhere and pass --set encoder.weights=FILE."
        ) from error
    if settings.small_stem and not isinstance(backbone, ResNet):
        raise InputError(f"encoder.small_stem is for ResNets, and {name} is not one.")
    try:
        encoder = Encoder(backbone, settings.image_size, settings.small_stem)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take images of {settings.image_size} px. Choose another size.") from error
    encoder.was_misread = bool(prefix or (settings.weights and name.startswith(("hf-hub:", "hf_hub:"))))
    return encoder


def _create(name: str, image_size: int, **options: Any) -> nn.Module:
    try:
        return timm.create_model(name, num_classes=0, img_size=image_size, **options)
    except TypeError:  # convolutional networks take any size, and no `img_size`
        return timm.create_model(name, num_classes=0, **options)


def save_encoder(encoder: Encoder, folder: str, crop: float = 1.0) -> None:
    """Write a folder that `timm.create_model("local-dir:FOLDER", pretrained=True)` loads, with its preprocessing."""
    side = encoder.image_size * (STEM_STRIDE if encoder.small_stem else 1)
    preprocessing = {
        "input_size": (3, side, side),
        "crop_pct": crop,
        "crop_mode": "center",
        "interpolation": "bilinear" if encoder.small_stem else "bicubic",
    }
    backbone = deepcopy(encoder.backbone).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    with tempfile.TemporaryDirectory() as local:
        save_for_hf(backbone, local, safe_serialization=True, data_config=preprocessing)
        for name in SAVED_FILES:
            storage.write_bytes(storage.join(folder, name), Path(local, name).read_bytes())


def load_encoder(folder: str, settings: EncoderSettings) -> Encoder:
    """What `save_encoder` wrote, on a disk or a store, for an encoder that was built with `settings`."""
    with tempfile.TemporaryDirectory() as local:
        for name in SAVED_FILES:
            Path(local, name).write_bytes(storage.read_bytes(storage.join(folder, name)))
        backbone = timm.create_model(f"local-dir:{local}", pretrained=True)
    return Encoder(backbone, settings.image_size, settings.small_stem)
