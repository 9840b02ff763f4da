"""Rewrites of a frozen vision transformer that give the same features in less time."""

from itertools import chain
from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from .device import IS_X86


class PackedLinear(nn.Module):
    """A linear layer whose weights are laid out for oneDNN once, not on every call, perhaps with a fused GELU."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        layer = layer.to(dtype)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight)
        self.bias = layer.bias
        self.gelu: str | None = None
        """As `nn.GELU.approximate`."""

    def forward(self, x: Tensor) -> Tensor:
        after: tuple[str, list, str] = ("gelu", [], self.gelu) if self.gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *after)


class ClassTokenBlock(nn.Module):
    """The last block of a network that reads only its class token, with no linear layer applied to any other token.

    Keys and values are linear in the tokens. So the one query goes backwards through the keys' weights, and the
    tokens are averaged before the values' weights. The keys' bias shifts all logits alike, and drops out.
    """

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        attention = block.attn
        tokens = block.norm1(x)
        shape = (3, attention.num_heads, attention.head_dim)
        weights = attention.qkv.weight.view(*shape, -1)
        biases = weights.new_zeros(shape) if attention.qkv.bias is None else attention.qkv.bias.view(shape)
        query = torch.einsum("bc,hdc->bhd", tokens[:, 0], weights[0]) + biases[0]
        logits = torch.einsum("bhd,hdc->bhc", query * attention.scale, weights[1]) @ tokens.mT  # (B, heads, tokens)
        values = torch.einsum("bhc,hdc->bhd", logits.softmax(dim=-1) @ tokens, weights[2]) + biases[2]
        x = x[:, :1] + block.ls1(attention.proj(attention.norm(values.flatten(1)[:, None])))
        return x + block.ls2(block.mlp(block.norm2(x)))


def streamline(backbone: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Cast a backbone in place, for inference only. timm's plain vision transformer is also rewritten."""
    blocks: list[Any] = list(backbone.blocks) if type(backbone) is VisionTransformer else []
    blocks = blocks if all(map(_is_plain, blocks)) else []
    if blocks and backbone.global_pool == "token" and backbone.attn_pool is None:
        backbone.blocks[-1] = ClassTokenBlock(blocks.pop())  # type: ignore[operator]
    if can_pack(device, dtype):
        for block in blocks:
            attention = block.attn
            mlp = block.mlp
            # On a CPU the fused kernel computes in float32 whatever it is given, and is then half as fast.
            attention.fused_attn = dtype == torch.float32
            block.ls1 = _folded(block.ls1, attention.proj)
            block.ls2 = _folded(block.ls2, mlp.fc2)
            attention.qkv = PackedLinear(attention.qkv, dtype)
            attention.proj = PackedLinear(attention.proj, dtype)
            mlp.fc1 = PackedLinear(mlp.fc1, dtype)
            mlp.fc2 = PackedLinear(mlp.fc2, dtype)
            if isinstance(mlp.act, nn.GELU) and mlp.act.approximate == "none":
                mlp.fc1.gelu = "none"
                mlp.act = nn.Identity()
    channels_last(backbone.to(dtype))


def channels_last(network: nn.Module) -> None:
    """Lay out the 4-D weights with their channels last. `Module.to` would fail on a network that has 5-D ones."""
    for weight in chain(network.parameters(), network.buffers()):
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)


def _folded(scale: nn.Module, layer: nn.Linear) -> nn.Module:
    """Fold a layer scale into the weights of the `layer` before it. Returns the module to put in its place."""
    if type(scale) is not LayerScale:
        return scale
    layer.weight.mul_(scale.gamma[:, None])
    if layer.bias is not None:
        layer.bias.mul_(scale.gamma)
    return nn.Identity()


def _is_plain(block: nn.Module) -> bool:
    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    attention = block.attn
    mlp = block.mlp
    extras = (attention.q_norm, attention.k_norm, getattr(attention, "gate", None))
    linear = all(type(layer) is nn.Linear for layer in (attention.qkv, attention.proj, mlp.fc1, mlp.fc2))
    return linear and all(extra is None or type(extra) is nn.Identity for extra in extras)


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether `PackedLinear` runs here."""
    if not (device.type == "cpu" and IS_X86 and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
