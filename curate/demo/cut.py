"""Cuts `fashion.npz` from Fashion-MNIST, as Debian's package dataset-fashion-mnist installs it.

python -m curate.demo.cut /usr/share/datasets/fashion-mnist
"""

import gzip
import sys
from pathlib import Path

import numpy as np

from .task import CLASSES, DATA

SEED = {"t-shirt": 150, "trouser": 80, "sneaker": 60, "coat": 6, "dress": 5, "boot": 4, "sandal": 3}
POOL = {"t-shirt": 500, "trouser": 400, "sneaker": 400, **dict.fromkeys(("coat", "dress", "boot", "sandal"), 120)}
POOL |= {"bag": 1100}  # off target
PROBE = dict.fromkeys(SEED, 30)
TEST = dict.fromkeys(SEED, 100)
COPIES = 30


def _read(folder: Path, name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)


def cut(folder: Path) -> dict[str, np.ndarray]:
    images = _read(folder, "train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = _read(folder, "train-labels-idx1-ubyte.gz", 8)
    rng = np.random.default_rng(0)
    unused = {name: iter(rng.permutation(np.flatnonzero(labels == number))) for number, name in enumerate(CLASSES)}
    arrays: dict[str, np.ndarray] = {}
    for split, counts in {"seed": SEED, "pool": POOL, "probe": PROBE, "test": TEST}.items():
        rows = np.array([next(unused[name]) for name, count in counts.items() for _ in range(count)])
        if split == "pool":
            rows = np.concatenate([rows, rng.choice(rows, COPIES, replace=False)])
        rows = rng.permutation(rows)
        arrays |= {f"{split}_images": images[rows], f"{split}_labels": labels[rows]}
    return arrays


if __name__ == "__main__":
    np.savez_compressed(DATA, allow_pickle=False, **cut(Path(sys.argv[1])))
