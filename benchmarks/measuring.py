"""What the speed benchmarks share: test images, and the time and memory of a command."""

import io
import json
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def photo(number: int, size: tuple[int, int]) -> bytes:
    """A JPEG with smooth shapes and grain, so that it costs about what a photograph costs to decode."""
    rng = np.random.default_rng(number)
    shapes = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(size, Image.Resampling.BICUBIC)
    grain = rng.integers(-8, 9, size=(size[1], size[0], 1), dtype=np.int16)
    file = io.BytesIO()
    Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def write_tar(path: Path, images: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for number, data in enumerate(images):
            member = tarfile.TarInfo(f"{number:06d}.jpg")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def curate(*arguments: object) -> dict[str, Any]:
    """The summary of a `curate` command, with its `seconds`, `cpu_seconds` and peak memory in `gigabytes`."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "curate_cli", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return json.loads(output) | times | {"gigabytes": usage.ru_maxrss / 1e6}
