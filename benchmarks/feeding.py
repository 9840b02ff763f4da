"""How fast images reach a model that costs nothing, on one core and on all, and what that costs the model's process.

    python benchmarks/feeding.py [--shards 16] [--images 800] [--cores 1 2] [--threads]

Each JPEG is 500 x 375 and has a caption and a JSON record, as img2dataset writes them. The model gives zeros, at
a GPU's batch size. Reading, the start of the feeders and writing the files all count. Wall times need an idle machine.
"""

import argparse
import io
import json
import os
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import photo

from curate.data.sources import find_units
from curate.settings import EncoderSettings
from curate.stages.common.encoder import Encoding
from curate.stages.common.features import EDGES, PATCHES
from curate.stages.embed import feeding
from curate.stages.embed.image_steps import DecodeImage, EncodeImages
from curate.stages.embed.steps import Steps
from curate.stages.embed.stream import run_steps
from curate.stages.embed.unit_file import UnitJob


class FreeModel(EncodeImages):
    def batch_size(self) -> int:
        return 128

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        features = np.zeros((len(inputs), 384), np.float32)
        return features, {PATCHES: features}


def write_shard(path: Path, photos: list[bytes], count: int) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number in range(count):
            record = json.dumps({"url": f"https://example.org/{number}.jpg", "key": number}).encode()
            for ending, data in {"jpg": photos[number % len(photos)], "txt": b"a photo", "json": record}.items():
                member = tarfile.TarInfo(f"{number:06d}.{ending}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=16)
    parser.add_argument("--images", type=int, default=800, help="in each shard")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, os.cpu_count()])
    parser.add_argument("--threads", action="store_true", help="start no feeders")
    arguments = parser.parse_args()
    if arguments.threads:
        feeding.START_SECONDS = float("inf")
    encoding = Encoding("", EncoderSettings(image_size=arguments.image_size), "cpu", "", features=(PATCHES, EDGES))
    steps = Steps("free", DecodeImage(encoding, None), (FreeModel(encoding),))
    photos = [photo(number, (500, 375)) for number in range(8)]
    import curate.models.inference  # noqa: F401 - a real run has imported it with the model

    with tempfile.TemporaryDirectory() as scratch:
        for number in range(arguments.shards):
            write_shard(Path(scratch, f"{number}.tar"), photos, arguments.images)
        units = find_units({"pool": [scratch]})["pool"]
        rates = []
        for cores in arguments.cores:
            torch.set_num_threads(cores)
            jobs = [UnitJob(unit, f"{scratch}/{cores}/{unit.key}.parquet", []) for unit in units]
            wall, cpu = time.perf_counter(), time.process_time()
            images = sum(summary.rows for summary in run_steps(steps, jobs))
            rates.append(images / (time.perf_counter() - wall))
            own = 1000 * (time.process_time() - cpu) / images
            print(
                f"{cores} cores: {rates[-1]:.0f} images a second, {rates[-1] / rates[0]:.2f} times the first;", end=" "
            )
            print(f"{own:.3f} ms an image in the model's process", flush=True)


if __name__ == "__main__":
    main()
