"""Synthetic images for tests: each kind has its own colours, and no two images are copies."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image


def picture(kind, number, size=48):
    palette = np.random.default_rng([7, kind]).uniform(40, 215, (2, 3))
    rng = np.random.default_rng([kind, number])
    blobs = rng.uniform(0, 1, (5, 5, 1))
    cells = palette[0] * blobs + palette[1] * (1 - blobs) + rng.normal(0, 25, (5, 5, 1))
    return Image.fromarray(cells.clip(0, 255).astype(np.uint8)).resize((size, size), Image.Resampling.BICUBIC)


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def pictures(counts, start=0):
    """PNG bytes by name (`KIND_NUMBER.png`): `counts[k]` images of kind k."""
    return {
        f"{kind}_{number}.png": encoded(picture(kind, number))
        for kind, count in enumerate(counts)
        for number in range(start, start + count)
    }


def write_folder(folder, files):
    for name, data in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return Path(folder)


def write_tar(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return Path(path)


def column(run, name, file="selection.parquet"):
    return pq.read_table(Path(run, file))[name].to_pylist()


def shard_bytes(run):
    return {path.name: path.read_bytes() for path in sorted(Path(run, "shards").iterdir())}
