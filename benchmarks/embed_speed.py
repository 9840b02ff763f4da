"""`curate embed` against a plain timm float32 DataLoader loop, and against its own model with nothing to decode.

    python benchmarks/embed_speed.py [--image-size 112] [--images 1500] [--megapixels 12] [--cpu-time]

Loading the model is left out on all sides. With `--cpu-time` and OMP_NUM_THREADS=1, rates are those of one core.
"""

import argparse
import io
import os
import tarfile
import tempfile
import time
from pathlib import Path

import timm
import torch
from measuring import photo, write_tar
from PIL import Image

import curate
from curate.models.device import resolve_device, resolve_precision
from curate.models.encoder import build_encoder
from curate.models.inference import Embedder, on_every_core
from curate.settings import EncoderSettings

SHARDS = 2
clock = time.perf_counter


def cpu_seconds() -> float:
    """Of this process and of the children that have ended."""
    return sum(os.times()[:4])


class Shards(torch.utils.data.IterableDataset):
    def __init__(self, paths: list[Path], transform) -> None:
        self.paths = paths
        self.transform = transform

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers]:
            with tarfile.open(path) as tar:
                for member in tar:
                    yield self.transform(Image.open(io.BytesIO(tar.extractfile(member).read())).convert("RGB"))


def plain_rate(paths: list[Path], settings: EncoderSettings, device: torch.device) -> float:
    size = settings.image_size
    model = timm.create_model(settings.model, pretrained=True, num_classes=0, img_size=size).eval().to(device)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)}
    data = Shards(paths, timm.data.create_transform(**config))
    loader = torch.utils.data.DataLoader(data, batch_size=32, num_workers=min(len(paths), os.cpu_count() or 1))
    with torch.inference_mode():
        model(torch.zeros(32, 3, size, size, device=device))
        start = clock()
        count = sum(len(model(batch.to(device)).cpu()) for batch in loader)
    return count / (clock() - start)


def bare_rate(settings: EncoderSettings, device: torch.device, count: int) -> float:
    embed = Embedder(build_encoder(settings), device, resolve_precision("auto", device))
    batch = torch.rand(embed.batch_size, 3, settings.image_size, settings.image_size, device=device)
    embed(batch)
    start = clock()
    done = sum(map(len, on_every_core(embed, [batch] * max(4, count // embed.batch_size // 2 * 2))))
    return done / (clock() - start)


def rates(image_size: int, images: int, megapixels: float, shards: int = SHARDS) -> dict[str, float]:
    """Images a second."""
    settings = EncoderSettings(image_size=image_size)
    device = resolve_device("auto")
    width = round((megapixels * 1e6 * 4 / 3) ** 0.5)
    photos = [photo(number, (width, width * 3 // 4)) for number in range(8)]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, "pool", f"{number}.tar") for number in range(shards)]
        for path in paths:
            write_tar(path, (photos[number % len(photos)] for number in range(images // shards)))
        plain = plain_rate(paths, settings, device)
        write_tar(Path(scratch, "first.tar"), photos[:1])
        curate.run(pool=Path(scratch, "first.tar"), out=Path(scratch, "first"), image_size=image_size, until="embed")
        start = clock()
        summary = curate.run(pool=paths, out=Path(scratch, "run"), image_size=image_size, until="embed")
        ours = summary["stages"]["embed"]["counts"]["pool"] / (clock() - start)
    return {"plain loop": plain, "curate embed": ours, "bare model": bare_rate(settings, device, images)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--megapixels", type=float, default=0.19, help="of each JPEG; the default is about 500 x 375")
    parser.add_argument("--cpu-time", action="store_true")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        global clock
        clock = cpu_seconds
    found = rates(arguments.image_size, arguments.images, arguments.megapixels)
    print(", ".join(f"{name} {rate:.1f} img/s" for name, rate in found.items()))
    ours = found["curate embed"]
    print(f"{ours / found['plain loop']:.2f} times the plain loop, {ours / found['bare model']:.0%} of the bare model")


if __name__ == "__main__":
    main()
