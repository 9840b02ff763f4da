"""The CPU time of a round of labelling on an embedded pool: python benchmarks/round_speed.py OUT [POOL_SIZE]

The embeddings are synthetic and 384 wide: 200 kinds, of which a long-tailed, labelled seed set has 50.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import curate

BUDGET = 100
CLASSES = 50
LIMIT = 15


def write_inputs(out: Path, pool_size: int) -> np.ndarray:
    """Returns each pool row's kind."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4 * CLASSES, 384)).astype(np.float32)
    seed = np.repeat(np.arange(CLASSES), np.geomspace(80, 3, CLASSES).round().astype(int))
    pool = rng.integers(len(centres), size=pool_size)
    for name, kinds in (("seed", seed), ("pool", pool)):
        noise = rng.standard_normal((len(kinds), 384), np.float32)
        np.save(out / f"{name}.npy", (centres[kinds] + 1.5 * noise).astype(np.float16))
    pq.write_table(pa.table({"label": [f"kind {kind}" for kind in seed]}), out / "seed.parquet")
    return pool


def write_answers(run: Path, kinds: np.ndarray) -> Path:
    picks = pq.read_table(run / "selection.parquet")
    labels = [f"kind {kind}" if kind < CLASSES else "not mine" for kind in kinds[np.array(picks["member"], int)]]
    answers = run.with_suffix(".parquet")
    pq.write_table(pa.table({"id": picks["id"], "label": labels}), answers)
    return answers


def main(out: Path, pool_size: int) -> None:
    out.mkdir(parents=True)
    kinds = write_inputs(out, pool_size)
    seed = out / "seed.npy"
    start = ["--seed-set", seed, "--seed-labels", seed, "--pool", out / "pool.npy", "--budget", BUDGET]
    curate("run", *start, "--out", out / "1")
    labelled = curate("label", out / "1", write_answers(out / "1", kinds))
    picked = curate("run", "--after", out / "1", "--budget", BUDGET, "--out", out / "2")
    stages = ", ".join(f"{name} {stage['seconds']:.1f} s" for name, stage in picked["stages"].items())
    print(f"curate label: {labelled['cpu_seconds']:.1f} CPU seconds")
    print(f"curate run --after: {picked['cpu_seconds']:.1f} CPU seconds, {picked['gigabytes']:.1f} GB (wall: {stages})")
    total = labelled["cpu_seconds"] + picked["cpu_seconds"]
    print(f"A round on {pool_size:,} images: {total:.1f} CPU seconds, against a limit of {LIMIT}")
    sys.exit(total >= LIMIT)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100_000)
