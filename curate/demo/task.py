"""The demo's images as files, and its picks by class."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from .. import storage
from ..data.decode import BadImage, decode
from ..stages.common.features import SECOND_ENCODER

DATA = Path(__file__).with_name("fashion.npz")
CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
SETTINGS = {
    "select.budget": 100,
    "encoder.image_size": 56,
    "retrain.student": SECOND_ENCODER,
    "compare.strategies": ["fill"],
    "compare.repeats": 5,
    "compare.train": False,
}
"""The student is a model that a run downloads in any case. Picks are compared once labelled, which takes seconds."""


def unpack(folder: str) -> dict[str, str]:
    """Write the sets that are not there yet, and return their locations. Only `probe` and `test` show their classes."""
    locations = {split: storage.join(folder, split) for split in ("seed", "pool", "probe", "test")}
    with np.load(DATA) as data:
        for split, location in locations.items():
            for row, (pixels, label) in enumerate(zip(data[f"{split}_images"], data[f"{split}_labels"], strict=True)):
                path = Path(location, CLASSES[label] if split in ("probe", "test") else "", f"{row:04d}.png")
                if not _shows(path, pixels):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels).save(path)
    return locations


def _shows(path: Path, pixels: np.ndarray) -> bool:
    """Bytes are not compared. Another Pillow writes other ones, which would change the ids of a finished run."""
    try:
        return np.array_equal(np.asarray(decode(path.read_bytes()).image.convert("L")), pixels)
    except (FileNotFoundError, BadImage):
        return False


def write_labels(folder: str) -> str:
    """Write the classes of the seed set and the pool, as a person would give them afterwards. Returns the table."""
    lines = ["path,label\n"]
    with np.load(DATA) as data:
        for split in ("seed", "pool"):
            lines += [f"{split}/{row:04d}.png,{CLASSES[label]}\n" for row, label in enumerate(data[f"{split}_labels"])]
    table = storage.join(folder, "labels.csv")
    storage.write_bytes(table, "".join(lines).encode())
    return table


def class_table(members: list[str]) -> list[str]:
    """Lines that set the picks' classes beside those of a random draw of the same size."""
    with np.load(DATA) as data:
        seed = data["seed_labels"]
        pool = data["pool_labels"]
    picks = pool[[int(Path(member).stem) for member in members]]
    drawn = np.random.default_rng(0).choice(pool, len(picks), replace=False)
    counts = [Counter(labels.tolist()) for labels in (seed, pool, picks, drawn)]
    lines = [f"{'class':10}" + "".join(f"{title:>10}" for title in ("seed set", "pool", "curate", "random"))]
    for label in sorted(counts[1], key=lambda label: (-counts[0][label], label)):
        row = f"{CLASSES[label]:10}" + "".join(f"{count[label]:10}" for count in counts)
        lines.append(row + ("" if counts[0][label] else "   off target"))
    return lines
