"""Time and memory of score and select on a generated pool of stored embeddings.

    python benchmarks/scale.py FOLDER [--pool 1000000] [--seed 10000] [--budget 10000] [--embed-rate 200] [--workers N]

The images are long-tailed clusters, half the pool off target, with one planted copy in a hundred. Their spread is that
of DINOv2-S features: a cosine of about 0.45 within a class and 0.1 between classes, with more variance along some
axes than others. It needs about 2 GB of disk in FOLDER for each million.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from measuring import curate

from curate.scoring.neighbours.search import unit

WIDTH = 384
FILE_ROWS = 100_000
COPY_EVERY = 100
COPY_COSINE = 0.99


class World:
    def __init__(self, seed_size: int) -> None:
        self.rng = np.random.default_rng(0)
        self.classes = max(10, seed_size // 50)
        self.axes = (np.arange(WIDTH, dtype=np.float32) + 10) ** -0.5
        self.common = self._directions(1)
        self.centres = self._directions(2 * self.classes)
        falling = 50.0 ** -np.linspace(0, 1, self.classes)
        self.seed_shares = falling / falling.sum()
        self.pool_shares = np.r_[falling**0.5 / (falling**0.5).sum(), np.full(self.classes, 1 / self.classes)] / 2

    def _directions(self, count: int) -> np.ndarray:
        return unit(self.rng.standard_normal((count, WIDTH), np.float32) * self.axes)

    def draw(self, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        labels = self.rng.choice(len(shares), count, p=shares)
        x = 0.1**0.5 * self.common + 0.35**0.5 * self.centres[labels] + 0.55**0.5 * self._directions(count)
        return unit(x), labels

    def pool_file(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each hundredth row is a near copy of the row after it."""
        x, labels = self.draw(self.pool_shares, count)
        noise = (1 / COPY_COSINE**2 - 1) ** 0.5 * self._directions(count // COPY_EVERY)
        x[::COPY_EVERY] = unit(x[1::COPY_EVERY] + noise)
        labels[::COPY_EVERY] = labels[1::COPY_EVERY]
        return x, labels


def rows_of(table_file: Path) -> np.ndarray:
    table = pq.read_table(table_file, columns=["source", "member"]).to_pydict()
    return np.array(
        [int(Path(file).stem) + int(row) for file, row in zip(table["source"], table["member"], strict=True)], int
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, which is deleted afterwards")
    parser.add_argument("--pool", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=10_000)
    parser.add_argument("--budget", type=int, default=10_000)
    parser.add_argument("--embed-rate", type=float, help="images a second, from embed_speed.py")
    parser.add_argument("--workers", type=int, help="CPU time then counts all processes, and memory the largest")
    arguments = parser.parse_args()
    folder = arguments.folder
    world = World(arguments.seed)
    labels = []
    folder.mkdir()
    (folder / "pool").mkdir()
    np.save(folder / "seed.npy", world.draw(world.seed_shares, arguments.seed)[0])
    for start in range(0, arguments.pool, FILE_ROWS):
        x, file_labels = world.pool_file(min(FILE_ROWS, arguments.pool - start))
        np.save(folder / "pool" / f"{start}.npy", x.astype(np.float16))
        labels.append(file_labels)
    run = folder / "run"
    imported = curate("embed", "--seed-set", folder / "seed.npy", "--pool", folder / "pool", "--out", run)
    workers = ["--workers", arguments.workers] if arguments.workers else []
    done = curate("select", run, "--budget", arguments.budget, *workers)

    picked = np.concatenate(labels)[rows_of(run / "selection.parquet")]
    filtered = rows_of(run / "filtered.parquet")
    planted = filtered % COPY_EVERY < 2
    tail = range(2 * world.classes // 3, world.classes)
    stages = ", ".join(f"{name} {done['stages'][name]['seconds']:.0f} s" for name in ("score", "select"))
    print(f"import {imported['seconds']:.0f} s; score, select and report {done['seconds']:.0f} s ({stages})")
    print(f"{done['cpu_seconds']:.0f} s of CPU time, peak memory {done['gigabytes']:.2f} GB; {len(picked):,} picks")
    found = len(np.unique(filtered[planted] // COPY_EVERY)) / (arguments.pool // COPY_EVERY)
    print(f"{found:.1%} of the planted copies found, {(~planted).sum():,} other images filtered")
    print(
        f"{np.isin(picked, tail).mean():.0%} of the picks in the tail ({world.pool_shares[tail].sum():.0%} of the "
        f"pool), {(picked >= world.classes).mean():.0%} off target (50%)"
    )
    if arguments.embed_rate:
        print(f"{done['seconds'] / (arguments.pool / arguments.embed_rate):.1%} of the time that embedding would take")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
