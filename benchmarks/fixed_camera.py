"""A camera-trap task composed from a labelled one: small objects on a few backgrounds, in bursts, most frames empty.

    python benchmarks/fixed_camera.py TASK_FOLDER OUT

TASK_FOLDER holds seed/ and pool/ tars and a truth.csv with key, split, label, kind and group. The seed set's frames all
show an object, as photos that someone chose to keep do.
"""

import argparse
import csv
import io
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import curate

FRAME, SITES, BURST, EMPTY_SHARE = (384, 288), 4, 3, 0.7
OBJECT_SIDES = (48, 80)
POOL_OBJECTS, BUDGET = 400, 100


def background(rng: np.random.Generator) -> np.ndarray:
    """Ground, bushes and grass: noise at three scales."""
    layers = (
        weight * np.asarray(Image.fromarray(rng.normal(size=(cells, cells)).astype(np.float32)).resize(FRAME))
        for cells, weight in ((4, 25), (24, 15), (150, 12))
    )
    return rng.uniform(70, 140, 3) + sum(layers)[..., None] * rng.uniform(0.7, 1.1, 3)


def compose(task: Path, out: Path) -> dict[str, str]:
    """Writes seed/, pool/ and boxes.csv. Returns each pool frame's group: head, mid, tail or empty."""
    rng = np.random.default_rng(0)
    with open(task / "truth.csv", newline="") as file:
        truth = {row["key"]: row for row in csv.DictReader(file) if row["kind"] == "target"}
    sites, groups, boxes = [background(rng) for _ in range(SITES)], {}, [("file", "x", "y", "w", "h")]
    for split in ("seed", "pool"):
        objects: list[tuple[str, bytes | None]] = []
        for path in sorted((task / split).glob("*.tar")):
            with tarfile.open(path) as tar:
                members = [(truth[m.name.split(".")[0]], m) for m in tar if m.name.split(".")[0] in truth]
                objects += [(row["group"], tar.extractfile(member).read()) for row, member in members]
        if split == "pool":
            objects = [objects[row] for row in rng.permutation(len(objects))[:POOL_OBJECTS]]
            objects += [("empty", None)] * round(POOL_OBJECTS * EMPTY_SHARE / (1 - EMPTY_SHARE))
        (out / split).mkdir(parents=True, exist_ok=True)
        for burst, row in enumerate(rng.permutation(len(objects))):
            (group, data), scene = objects[row], sites[rng.integers(SITES)] * rng.uniform(0.7, 1.2)
            side = int(rng.integers(*OBJECT_SIDES))
            x, y = (int(rng.integers(length - side - 10 * BURST)) for length in FRAME)
            for shot in range(BURST if split == "pool" else 1):
                name, frame = f"{split}_{burst:04d}_{shot}.jpg", scene.copy()
                if data:
                    left = x + 10 * shot
                    frame[y : y + side, left : left + side] = (
                        Image.open(io.BytesIO(data)).convert("RGB").resize((side, side))
                    )
                    boxes.append((name, left, y, side, side))
                frame += 3 * rng.standard_normal(frame.shape, np.float32)
                Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(out / split / name, quality=85)
                if split == "pool":
                    groups[name] = group
    with open(out / "boxes.csv", "w", newline="") as file:
        csv.writer(file).writerows(boxes)
    return groups


def shares(names: list[str], groups: dict[str, str]) -> str:
    picked = np.array([groups[name] for name in names])
    return f"{len(names):5} {(picked == 'empty').mean():6.0%} {(picked == 'tail').mean():5.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    out, groups = arguments.out, compose(arguments.task, arguments.out)
    print(f"{'':28} picks  empty  tail\n{'random (the whole pool)':28} {shares(list(groups), groups)}")
    for name, more in {"frames": {}, "boxes": {"boxes": out / "boxes.csv", "reuse": out / "frames"}}.items():
        for strategy in ("random", "fill"):
            curate.run(
                out / "seed",
                out / "pool",
                BUDGET,
                out / name,
                image_size=112,
                until="select",
                strategy=strategy,
                **more,
            )
            members = pq.read_table(out / name / "selection.parquet")["member"].to_pylist()
            print(f"{f'{strategy}, filtered, {name}':28} {shares(members, groups)}", flush=True)
        copies = pq.read_table(out / name / "filtered.parquet").to_pylist()
        lost = [row for row in copies if groups[row["member"]] != "empty"]
        hidden = sum(groups.get(row["copy_of_member"]) == "empty" for row in lost)
        print(f"  filtered {len(copies)} frames; {len(lost)} hold an object, {hidden} of them as copies of empty ones")


if __name__ == "__main__":
    main()
