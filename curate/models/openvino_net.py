"""MobileNetV4's convolutional networks through OpenVINO, which runs them about twice as fast as torch on an x86 CPU.

The graph is built here from torch.fx's. OpenVINO's own converter takes ten times as long, and sends telemetry.
"""

import operator
import queue
import sys
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from timm.models import MobileNetV3
from torch import Tensor, fx, nn

from .device import IS_X86
from .encoder import Encoder
from .patches import patch_layer

_PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16"}
_LAYERS = {nn.Conv2d, nn.ReLU, nn.AdaptiveAvgPool2d, nn.Flatten, nn.Identity}
_CHECKS = {getattr, operator.eq, torch._assert}
"""How timm's batch norm checks its input's shape."""


class OpenVinoNet:
    """A network at one batch size. Each call runs on the calling thread alone, and several threads may call."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model = model
        self.config = {
            "INFERENCE_NUM_THREADS": 1,
            "INFERENCE_PRECISION_HINT": _PRECISIONS[dtype],
            "ENABLE_CPU_PINNING": False,
        }
        self.idle: queue.SimpleQueue = queue.SimpleQueue()

    def __call__(self, images: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The features and the patch means of images (B, 3, H, W): uint8, or floats in 0..1."""
        pixels = images.float() if images.dtype == torch.uint8 else images.float() * 255
        try:
            request = self.idle.get_nowait()
        except queue.Empty:
            request = _core().compile_model(self.model, "CPU", self.config).create_infer_request()
        outputs = request.infer(pixels.permute(0, 2, 3, 1).contiguous().numpy(), share_inputs=True)
        self.idle.put(request)
        return outputs[0], outputs[1]


def openvino_net(encoder: Encoder, batch_size: int, dtype: torch.dtype) -> OpenVinoNet | None:
    """None for other networks and processors."""
    backbone = encoder.backbone
    heard, _ = patch_layer(backbone)
    runs_here = IS_X86 and sys.platform != "darwin"
    if not (runs_here and heard and type(backbone) is MobileNetV3 and dtype in _PRECISIONS):
        return None
    patches: list[fx.Node] = []
    with torch.no_grad(), heard.register_forward_hook(lambda _, inputs, output: patches.append(output.node)):
        traced = fx.symbolic_trace(backbone)
    if not all(_is_known(traced, node) for node in traced.graph.nodes):
        return None
    openvino = _openvino()
    ops = openvino.opset13
    pixels = ops.parameter([batch_size, encoder.image_size, encoder.image_size, 3], np.float32)
    centred = ops.subtract(ops.transpose(pixels, [0, 3, 1, 2]), 255 * encoder.mean.numpy())
    values: dict[fx.Node, Any] = {}
    for node in traced.graph.nodes:
        if node.op == "placeholder":
            values[node] = ops.multiply(centred, 1 / (255 * encoder.std.numpy()))
        elif node.target not in _CHECKS:
            values[node] = _translated(ops, traced, node, *fx.node.map_arg((node.args, node.kwargs), values.get))
    outputs = [values[node], ops.reduce_mean(values[patches[0]], [2, 3])]
    return OpenVinoNet(openvino.Model(outputs, [pixels]), dtype)


def _is_known(traced: fx.GraphModule, node: fx.Node) -> bool:
    if node.op == "call_module":
        return type(traced.get_submodule(str(node.target))) in _LAYERS
    return node.op in ("placeholder", "get_attr", "output") or node.target in {operator.add, F.batch_norm, *_CHECKS}


def _translated(ops: Any, traced: fx.GraphModule, node: fx.Node, arguments: Any, options: Any) -> Any:
    if node.op == "get_attr":
        return _constant(ops, operator.attrgetter(str(node.target))(traced))
    x = arguments[0]
    if node.target is operator.add:
        return ops.add(*arguments)
    if node.target is F.batch_norm:
        return ops.batch_norm_inference(x, options["weight"], options["bias"], *arguments[1:], options["eps"])
    layer = traced.get_submodule(str(node.target)) if node.op == "call_module" else None
    if isinstance(layer, nn.Conv2d):
        weight = _constant(ops, layer.weight.unflatten(0, (layer.groups, -1)) if layer.groups > 1 else layer.weight)
        convolve = ops.group_convolution if layer.groups > 1 else ops.convolution
        x = convolve(x, weight, layer.stride, layer.padding, layer.padding, layer.dilation)
        return x if layer.bias is None else ops.add(x, _constant(ops, layer.bias.view(1, -1, 1, 1)))
    if isinstance(layer, nn.ReLU):
        return ops.relu(x)
    if isinstance(layer, nn.AdaptiveAvgPool2d):
        return ops.reduce_mean(x, [2, 3], keep_dims=True)
    if isinstance(layer, nn.Flatten):
        return ops.reshape(x, [0, -1], special_zero=True)
    return x


def _constant(ops: Any, weights: Tensor) -> Any:
    return ops.constant(np.ascontiguousarray(weights.detach().float()))


def _openvino() -> Any:
    """OpenVINO reports each import to a server, unless its package for that cannot be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino.opset13

    return openvino


@cache
def _core() -> Any:
    return _openvino().Core()
