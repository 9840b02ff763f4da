"""Exporting 1% of a pool of tars against reading the tars through.

    python benchmarks/export_speed.py [--images 20000]

The pool is embedded with a tiny untrained encoder, which export does not depend on. Both sides read from a warm cache.
"""

import argparse
import tarfile
import tempfile
import time
from pathlib import Path

import safetensors.torch
import timm
from measuring import photo, write_tar

import curate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    images = parser.parse_args().images
    photos = [photo(number, (500, 375)) for number in range(50)]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), root / "tiny.safetensors")
        write_tar(root / "seed.tar", photos[:5])
        for start in range(0, images, 1000):
            write_tar(root / "pool" / f"{start}.tar", (photos[row % len(photos)] for row in range(1000)))
        settings = {"encoder.model": "test_vit", "encoder.weights": str(root / "tiny.safetensors")}
        settings |= {"encoder.image_size": 32, "filter.duplicates": False, "select.strategy": "random"}
        summary = curate.run(
            root / "seed.tar", root / "pool", images // 100, root / "run", settings=settings, until="export"
        )
        began = time.perf_counter()
        for path in (root / "pool").iterdir():
            with tarfile.open(path, "r|") as tar:
                for member in tar:
                    tar.extractfile(member).read()
        through = time.perf_counter() - began
    export = summary["stages"]["export"]["seconds"]
    print(f"export {export:.2f} s, reading through {through:.2f} s: {through / export:.1f} times faster")


if __name__ == "__main__":
    main()
