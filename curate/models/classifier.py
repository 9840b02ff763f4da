"""A network with a head, as a folder that timm loads."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import storage
from ..errors import CurateError, InputError
from ..settings.encoder import EncoderSettings
from .checkpoint import first_line
from .encoder import STEM_STRIDE, Encoder, load_encoder, save_encoder


class Saved(NamedTuple):
    network: Encoder
    """It gives logits if there are `names`, and features otherwise."""
    names: list[str]
    crop: float


@torch.no_grad()
def with_head(encoder: Encoder, weight: Tensor, bias: Tensor) -> Encoder:
    """A copy on the CPU whose own classifier is this linear map, (C, F) and (C,), of the encoder's features."""
    backbone: Any = deepcopy(encoder.backbone).cpu().eval()
    images = torch.rand(2, 3, encoder.image_size, encoder.image_size, generator=torch.Generator().manual_seed(0))
    expected = Encoder(backbone, encoder.image_size, encoder.small_stem)(images) @ weight.T + bias
    try:
        backbone.reset_classifier(len(bias))
        found = backbone.get_classifier()
        for layer in found if isinstance(found, tuple) else [found]:  # a distilled transformer has two
            layer.weight.copy_(weight.view_as(layer.weight))
            layer.bias.copy_(bias)
        network = Encoder(backbone, encoder.image_size, encoder.small_stem)
        torch.testing.assert_close(network(images), expected, rtol=1e-2, atol=1e-2 * expected.abs().max().item())
    except (AttributeError, RuntimeError, AssertionError) as error:
        name = backbone.pretrained_cfg.get("architecture", "this network")
        raise InputError(f"The head of {name} is not one linear layer. Give another model as --student.") from error
    return network


def check_takes_a_head(encoder: Encoder) -> None:
    """Refuse, before it trains, a network that `with_head` would refuse."""
    with_head(encoder, torch.eye(2, encoder.width), torch.zeros(2))


def without_head(network: Encoder) -> Encoder:
    """Takes over a network, and returns it as an encoder."""
    network.backbone.reset_classifier(0)  # type: ignore[operator]
    return Encoder(network.backbone, network.image_size, network.small_stem)


def save_classifier(network: Encoder, names: list[str], folder: str, crop: float) -> None:
    """`save_encoder`, with the outputs' names where timm looks for them."""
    save_encoder(network, folder, crop)
    config = storage.join(folder, "config.json")
    storage.write_json(config, storage.read_json(config) | {"label_names": names})


def load_saved(folder: str) -> Saved:
    """A saved encoder or classifier, by what its own folder says."""
    try:
        config = storage.read_json(storage.join(folder, "config.json"))
        preprocessing = config["pretrained_cfg"]
        small_stem = preprocessing["interpolation"] == "bilinear"
        size = preprocessing["input_size"][-1] // (STEM_STRIDE if small_stem else 1)
        network = load_encoder(folder, EncoderSettings(image_size=size, small_stem=small_stem))
    except (CurateError, OSError):
        raise
    except Exception as error:
        raise InputError(f"The model in {folder} is damaged ({first_line(error)}). Run `curate retrain`.") from error
    return Saved(network, config.get("label_names", []), preprocessing["crop_pct"])
