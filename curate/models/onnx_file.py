"""A network as one ONNX file that states its own preprocessing."""

import json
import logging
import warnings

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import CurateError
from .checkpoint import first_line
from .encoder import Encoder

INPUT = "images"
TOLERANCE = 1e-3
"""The most by which onnxruntime may differ from torch, as a share of the largest logit or feature."""


class _Deployed(nn.Module):
    def __init__(self, network: Encoder, classifies: bool) -> None:
        super().__init__()
        self.network = network
        self.classifies = classifies

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        output = self.network(images)
        return (output.softmax(dim=1), output) if self.classifies else (output,)


def checked_onnx(network: Encoder, names: list[str], crop: float) -> tuple[bytes, dict[str, object]]:
    """The file's bytes, and what its metadata say. With `names`, the network is a classifier."""
    size = network.image_size
    square = "the central square" if crop == 1 else f"a central square of {crop:.1%} of the short side"
    outputs = ["probabilities", "logits"] if names else ["features"]
    about: dict[str, object] = {
        "preprocessing": f"Turn the image upright and to RGB, cut {square}, resize it to {size} x {size} (bicubic, "
        f"antialiased) and divide by 255. '{INPUT}' is float32 (N, 3, {size}, {size}). The file normalises it itself.",
        "image_size": size,
        "crop_pct": crop,
        "outputs": outputs,
    } | ({"label_names": names} if names else {})
    deployed = _Deployed(network, bool(names)).eval()
    model = _exported(deployed, _test_images(2, size), outputs)
    for key, value in about.items():
        model.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    data = model.SerializeToString()
    return data, about | {"difference": _difference(data, deployed, size)}


def _exported(deployed: _Deployed, example: Tensor, outputs: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                deployed,
                (example,),
                input_names=[INPUT],
                output_names=outputs,
                dynamic_shapes=({0: torch.export.Dim("N")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise CurateError(f"torch cannot write this network as ONNX: {first_line(cause)}.") from error
    assert program
    model = program.model_proto
    # The exporter notes where each node came from, with the paths of this machine's source files.
    for part in (model.graph, *model.graph.node):
        del part.metadata_props[:]
    return model


@torch.no_grad()
def _difference(data: bytes, deployed: _Deployed, size: int) -> float:
    """How far onnxruntime is from torch, at other batch sizes than the one that was traced. Too far is refused."""
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    worst = 0.0
    for count in (1, 5):
        images = _test_images(count, size)
        expected = deployed(images)[-1].numpy()
        found = session.run(None, {INPUT: images.numpy()})[-1]
        worst = np.maximum(worst, np.abs(found - expected).max() / np.abs(expected).max())
    if not worst <= TOLERANCE:
        raise CurateError(f"onnxruntime differs from torch by {worst:.2%} on this network, so no file was written.")
    return float(worst)


def _test_images(count: int, size: int) -> Tensor:
    """Smooth random colours, which are more like photographs than noise is."""
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return F.interpolate(coarse, size, mode="bilinear")
