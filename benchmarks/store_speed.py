"""A run from a store on loopback that adds 30 ms to each request, against the same run from a disk.

    python benchmarks/store_speed.py [--forms tars loose] [--encoder free] [--images 3000] [--workers 2]

`rate` is that of listing and embedding, as a share of the local one; `by CPU` is the same by this process's CPU time,
which other jobs disturb less. `bytes` is what the store sent until `--until`, over the size of the pool.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import timm
from measuring import photo, write_tar
from slow_store import environment

import curate

FORMS = ("tars", "small-tars", "one-tar", "zip", "parquet", "loose", "sidecars")
ENCODERS = {
    "free": ("test_vit", 32),
    "wide": ("mobilenetv3_small_050", 32),
    "small": ("mobilenetv4_conv_small", 112),
    "default": (None, 112),
}
DIFFERENT = 200


def write_pool(folder: Path, form: str, images: list[bytes]) -> None:
    folder.mkdir(parents=True)
    if "tar" in form:
        each = {"tars": 500, "small-tars": 20, "one-tar": len(images)}[form]
        for start in range(0, len(images), each):
            write_tar(folder / f"{start:06d}.tar", images[start : start + each])
    elif form == "zip":
        with zipfile.ZipFile(folder / "all.zip", "w") as archive:
            for number, data in enumerate(images):
                archive.writestr(f"{number:06d}.jpg", data)
    elif form == "parquet":
        pq.write_table(pa.table({"image": images}), folder / "all.parquet", row_group_size=100, use_dictionary=False)
    else:
        for number, data in enumerate(images):
            path = folder / str(number // 100) / f"{number}.jpg"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)
            if form == "sidecars":
                path.with_suffix(".txt").write_text(f"Picture {number}")


def encoder_settings(name: str, folder: Path) -> dict[str, object]:
    model, size = ENCODERS[name]
    if not model:
        return {"encoder.image_size": size}
    weights = folder / "weights.safetensors"
    safetensors.torch.save_file(timm.create_model(model).state_dict(), weights)
    return {
        "encoder.model": model,
        "encoder.weights": str(weights),
        "encoder.image_size": size,
        "embed.features": "none",
    }


def counts(url: str) -> dict[str, int]:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/counts") as answer:
        return json.load(answer)


def measure(options: argparse.Namespace, work: Path, url: str) -> None:
    # Bytes after a JPEG's end make each file different at no cost. The filters would take those for copies.
    different = [photo(number, (500, 375)) for number in range(options.images if options.until else DIFFERENT)]
    images = [different[number % len(different)] + b"%d" % number for number in range(options.images)]
    write_pool(work / "store" / "bucket" / "seed", "loose", [photo(10**6 + n, (500, 375)) for n in range(24)])
    settings = encoder_settings(options.encoder, work) | dict(pair.split("=", 1) for pair in options.set)

    def run(pool: object, until: str = "embed") -> tuple[float, float]:
        start = time.perf_counter(), time.process_time()
        seed = work / "store" / "bucket" / "seed"
        budget = len(images) // 50
        curate.run(seed, str(pool), budget, work / "run", until=until, settings=settings, workers=options.workers)
        times = time.perf_counter() - start[0], time.process_time() - start[1]
        shutil.rmtree(work / "run")
        return times

    write_pool(work / "store" / "bucket" / "warm", "loose", images[:8])
    run("s3://bucket/warm")  # imports and the first connection
    for form in options.forms:
        folder = work / "store" / "bucket" / form
        write_pool(folder, form, images)
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        line = f"{form:10s}"
        if not options.until:
            local = run(folder)
        counts(url)
        remote = run(f"s3://bucket/{form}", options.until or "embed")
        sent = counts(url)
        if not options.until:
            line += f" {len(images) / remote[0]:5.0f} images/s against {len(images) / local[0]:5.0f}:"
            line += f" rate {local[0] / remote[0]:4.0%}, by CPU {local[1] / remote[1]:4.0%};"
        print(f"{line} bytes {sent['bytes'] / size:.3f}, {sent['requests']} requests, {sent['most_in_flight']} at once")
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=["tars", "loose"])
    parser.add_argument("--encoder", choices=ENCODERS, default="free")
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--delay", type=float, default=0.03)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--until", help="run up to this stage, and count only bytes")
    parser.add_argument("--set", action="append", default=[], metavar="SETTING=VALUE")
    options = parser.parse_args()
    logging.getLogger("curate").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, Path(__file__).with_name("slow_store.py"), f"{work}/store", str(options.delay)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            url = server.stdout.readline().strip()
            for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
                os.environ.pop(name, None)
            os.environ.update(environment(url))
            measure(options, Path(work), url)


if __name__ == "__main__":
    main()
