"""curate's own inference against ONNX Runtime and OpenVINO, in floats and in int8, by CPU time on one core.

    python benchmarks/runtimes.py PHOTOS.tar OUT [--avx2] [--model NAME] [--image-size 224]

It needs `onnx`, `onnxscript`, `onnxruntime` and `openvino`. OUT keeps the converted models. Half of the first 64 photos
calibrate static int8; the others give the cosines to float32. ONNX Runtime cannot be held to AVX2, so `--avx2` leaves
it out, and part of OpenVINO's float32 linear layers escapes the limit too.
Dynamic int8 takes its scales from the whole batch, so it runs at a batch of one.
"""

import argparse
import os
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"} | (AVX2 if "--avx2" in sys.argv else {})
sys.modules["openvino_telemetry"] = None  # importing OpenVINO would report that to a server

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import openvino  # noqa: E402
import torch  # noqa: E402
from onnxruntime import quantization  # noqa: E402

from curate.data.decode import decode, square  # noqa: E402
from curate.models.device import resolve_precision  # noqa: E402
from curate.models.encoder import build_encoder  # noqa: E402
from curate.models.inference import Embedder  # noqa: E402
from curate.scoring.neighbours.search import unit  # noqa: E402
from curate.settings import EncoderSettings  # noqa: E402

CPU = torch.device("cpu")
Run = Callable[[np.ndarray], np.ndarray]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self.images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"images": image[None]} for image in self.images), None)


def converted(settings: EncoderSettings, folder: Path, images: np.ndarray) -> dict[str, Path]:
    """ONNX files by their kind of numbers."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {kind: folder / f"{kind}.onnx" for kind in ("float32", "int8 dynamic", "int8 static")}
    if not files["int8 static"].exists():
        shapes = ({0: torch.export.Dim("N")},)
        example = (torch.from_numpy(images[:2]),)
        program = torch.onnx.export(
            build_encoder(settings), example, input_names=["images"], dynamic_shapes=shapes, verbose=False
        )
        model = program.model_proto
        del model.graph.value_info[:]
        files["float32"].write_bytes(model.SerializeToString())
        common = {"per_channel": True, "op_types_to_quantize": ["MatMul", "Conv", "Relu"]}
        quantization.quantize_dynamic(
            files["float32"], files["int8 dynamic"], op_types_to_quantize=["MatMul"], per_channel=True
        )
        quantization.quantize_static(
            files["float32"],
            files["int8 static"],
            Calibration(images),
            activation_type=quantization.QuantType.QUInt8,
            **common,
        )
    return files


def contenders(settings: EncoderSettings, files: dict[str, Path], avx2: bool) -> Iterator[tuple[str, Run, int]]:
    """Each with its batch size. The first is curate in torch, at its default precision on this processor."""
    for precision in dict.fromkeys([resolve_precision("auto", CPU), "float32"]):
        ours = Embedder(build_encoder(settings), CPU, precision)
        for name, net in {"torch": None, "OpenVINO" if ours._openvino else "torch": ours._openvino}.items():
            ours._openvino = net
            yield f"curate {precision}, in {name}", lambda x, ours=ours: ours(torch.from_numpy(x)), ours.batch_size
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for kind, file in files.items():
        batch = 1 if kind == "int8 dynamic" else ours.batch_size
        if not avx2:
            session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
            yield f"ONNX Runtime {kind}", lambda x, session=session: session.run(None, {"images": x})[0], batch
        for floats in ("f32",) if avx2 else ("f32", "bf16"):
            model = openvino.Core().read_model(file)
            model.reshape([batch, 3, settings.image_size, settings.image_size])
            config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": floats, "ENABLE_CPU_PINNING": False}
            compiled = openvino.compile_model(model, "CPU", config)
            yield f"OpenVINO {kind}, run in {floats}", lambda x, compiled=compiled: compiled(x)[0], batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--model", default=EncoderSettings().model)
    parser.add_argument("--image-size", type=int, default=224)
    arguments = parser.parse_args()
    size = arguments.image_size
    settings = EncoderSettings(model=arguments.model, image_size=size)
    with tarfile.open(arguments.photos) as tar:
        photos = [square(decode(tar.extractfile(member).read()).image, size) for member in islice(tar, 64)]
    images = np.ascontiguousarray(np.stack(photos).transpose(0, 3, 1, 2) / np.float32(255))
    files = converted(settings, arguments.out / f"{arguments.model}-{size}", images[32:])
    images = images[:16]
    with torch.no_grad():
        expected = unit(build_encoder(settings)(torch.from_numpy(images)).numpy())
    print("| Runtime | ms an image | Against the first | Mean cosine | Least |\n|---|--:|--:|--:|--:|")
    first = None
    for name, run, batch in contenders(settings, files, arguments.avx2):
        run(images[:batch])
        seconds, found = [], []
        while len(seconds) < 4 or sum(seconds) < 0.4 or len(found) * batch < len(images):
            at = len(found) * batch % len(images)
            start = time.process_time()
            found.append(run(images[at : at + batch]))
            seconds.append(time.process_time() - start)
        cosines = (unit(np.concatenate(found)[: len(images)]) * expected).sum(axis=1)
        each = 1000 * np.median(seconds) / batch
        first = first or each
        print(f"| {name} | {each:.2f} | {first / each:.2f} | {cosines.mean():.4f} | {cosines.min():.4f} |", flush=True)


if __name__ == "__main__":
    main()
