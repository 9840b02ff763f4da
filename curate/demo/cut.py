"""Cuts `fashion.npz` from Fashion-MNIST, as Debian's package dataset-fashion-mnist installs it.

python -m curate.demo.cut /usr/share/datasets/fashion-mnist
"""

import gzip
import sys
from pathlib import Path

import numpy as np

from .task import CLASSES, DATA

SEED = {"t-shirt": 160, "trouser": 90, "sneaker": 45, "coat": 20, "bag": 8, "sandal": 5}
POOL = {"t-shirt": 600, "trouser": 400, "sneaker": 250, "coat": 100, "bag": 70, "sandal": 60, "dress": 350, "boot": 350}
LABELLED = dict.fromkeys(SEED, 50)
COPIES = 30


def _read(folder: Path, name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)


def cut(folder: Path) -> dict[str, np.ndarray]:
    images = _read(folder, "train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = _read(folder, "train-labels-idx1-ubyte.gz", 8)
    rng = np.random.default_rng(0)
    unused = {name: iter(rng.permutation(np.flatnonzero(labels == number))) for number, name in enumerate(CLASSES)}
    arrays: dict[str, np.ndarray] = {}
    for split, counts in {"seed": SEED, "pool": POOL, "probe": LABELLED, "test": LABELLED}.items():
        rows = np.array([next(unused[name]) for name, count in counts.items() for _ in range(count)])
        if split == "pool":
            rows = np.concatenate([rows, rng.choice(rows, COPIES, replace=False)])
        rows = rng.permutation(rows)
        arrays |= {f"{split}_images": images[rows], f"{split}_labels": labels[rows]}
    return arrays


if __name__ == "__main__":
    np.savez_compressed(DATA, allow_pickle=False, **cut(Path(sys.argv[1])))
