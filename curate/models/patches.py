"""A second description of an image from the encoder's own pass: the mean of its activations part of the way through."""

import threading

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DEPTH = 0.75
"""Earlier layers hold little more than colour, and later ones little that the output lacks."""


def patch_layer(backbone: nn.Module) -> tuple[nn.Module | None, int]:
    """The layer at `DEPTH`, if the backbone names one, and its channels."""
    layers = getattr(backbone, "feature_info", None) or []
    if len(layers) < 2:
        return None, 0
    layer = layers[int(DEPTH * len(layers)) - 1]
    return dict(backbone.named_modules()).get(layer["module"]), layer["num_chs"]


class PatchMeans:
    """Listens to one layer of a timm backbone. Each thread gets the result of its own last pass."""

    def __init__(self, backbone: nn.Module) -> None:
        self._last = threading.local()
        self._prefix_tokens = getattr(backbone, "num_prefix_tokens", 0)
        norm = getattr(backbone, "norm", None)
        self._norm = norm if isinstance(norm, nn.LayerNorm) else None
        module, self._channels = patch_layer(backbone)
        if module is not None:
            module.register_forward_hook(self._hear)

    def take(self, count: int) -> Tensor:
        """Means (count, C) in float32. They are zeros for a network that names no such layer."""
        return vars(self._last).pop("means", torch.zeros(count, 1))

    def _hear(self, module: nn.Module, inputs: object, output: object) -> None:
        if not isinstance(output, Tensor):
            return
        if output.ndim == 3:  # tokens, of which a few have a huge length that would swamp the mean
            tokens = output[:, self._prefix_tokens :]
            fits = self._norm is not None and self._norm.normalized_shape == tokens.shape[-1:]
            tokens = self._norm(tokens) if self._norm and fits else F.layer_norm(tokens, tokens.shape[-1:])
            self._last.means = tokens.mean(dim=1, dtype=torch.float32)
        elif output.ndim == 4:
            places = (2, 3) if output.shape[1] == self._channels else (1, 2)
            self._last.means = output.mean(dim=places, dtype=torch.float32)
