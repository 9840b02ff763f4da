"""Rewrites of a frozen vision transformer that give the same features in less time."""

import platform
from typing import Any

import torch
from timm.layers import Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """A linear layer whose weights are laid out for oneDNN once, not on every call, perhaps with a fused GELU."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed, self.bias, self.gelu = torch.ops.mkldnn._reorder_linear_weight(layer.weight), layer.bias, False

    def forward(self, x: Tensor) -> Tensor:
        after: tuple[str, list, str] = ("gelu", [], "none") if self.gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *after)


class ClassTokenBlock(nn.Module):
    """The last block of a network that reads only its class token: the other tokens skip the MLP."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        x = x[:, :1] + block.ls1(block.attn(block.norm1(x))[:, :1])
        return x + block.ls2(block.mlp(block.norm2(x)))


def streamline(backbone: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Change a backbone in place, for inference only. Any but timm's plain vision transformer is left as it is."""
    if type(backbone) is not VisionTransformer or not all(map(_is_plain, backbone.blocks)):
        return
    if device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64") and _onednn_runs(dtype):
        blocks: list[Any] = list(backbone.blocks)
        for block in blocks:
            attention, mlp = block.attn, block.mlp
            # On a CPU the fused kernel computes in float32 whatever it is given, and is then half as fast.
            attention.fused_attn = dtype == torch.float32
            attention.qkv, attention.proj = PackedLinear(attention.qkv), PackedLinear(attention.proj)
            mlp.fc1, mlp.fc2 = PackedLinear(mlp.fc1), PackedLinear(mlp.fc2)
            if isinstance(mlp.act, nn.GELU) and mlp.act.approximate == "none":
                mlp.fc1.gelu, mlp.act = True, nn.Identity()
    if backbone.global_pool == "token" and backbone.attn_pool is None:
        backbone.blocks[-1] = ClassTokenBlock(backbone.blocks[-1])


def _is_plain(block: nn.Module) -> bool:
    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    return all(type(layer) is nn.Linear for layer in (block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2))


def _onednn_runs(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
