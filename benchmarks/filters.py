"""How well the filters do on a task with planted copies and junk, and on edited copies of its test images.

    python benchmarks/filters.py TASK [TASK ...]

TASK holds the tars seed/, pool/ and test/, and `truth.csv` with the columns `key`, `split`, `kind` and `copy_of`. An
image's file name is its key. The filters see no embeddings, so a tiny encoder with random weights stands in.
Edits that are dropped as junk, for being too small, count neither way.
"""

import argparse
import csv
import io
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import safetensors.torch
import timm
from PIL import Image, ImageOps

import curate
from curate.runfolder.record import Run
from curate.stages.filter.step import filter_pool
from curate.workers import Workers


def crop(image: Image.Image, shares: np.ndarray) -> Image.Image:
    left, top, right, bottom = np.rint(shares * [*image.size, *image.size]).tolist()
    return image.crop((left, top, image.width - right, image.height - bottom))


def border(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    width = max(1, round(rng.uniform(0.02, 0.2) * min(image.size)))
    return ImageOps.expand(image, width, str(rng.choice(["black", "white", "gray", "red"])))


EDITS = {
    "2% off each side": lambda image, rng: crop(image, np.full(4, 0.02)),
    "20% off each side": lambda image, rng: crop(image, np.full(4, 0.2)),
    "0 to 20% off each side": lambda image, rng: crop(image, rng.uniform(0, 0.2, 4)),
    "centre square": lambda image, rng: ImageOps.fit(image, (min(image.size),) * 2),
    "border of 2 to 20%": border,
    "padded to a square": lambda image, rng: ImageOps.pad(image, (max(image.size),) * 2),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "quarter turns": lambda image, rng: image.rotate(90 * rng.integers(1, 4), expand=True),
    "grey": lambda image, rng: ImageOps.grayscale(image),
    "cropped, mirrored and grey": lambda image, rng: ImageOps.mirror(crop(image, rng.uniform(0, 0.2, 4))).convert("L"),
}


def write_edits(task: Path, out: Path, count: int) -> None:
    """Each edit of `count` test images, as JPEG at quality 75. Edits draw other images as long as there are any."""
    files = []
    for path in sorted((task / "test").glob("*.tar")):
        with tarfile.open(path) as tar:
            files += [tar.extractfile(member).read() for member in tar if not member.name.endswith(".cls")]
    rng = np.random.default_rng(1)
    order = np.resize(rng.permutation(len(files)), (len(EDITS), count))
    out.mkdir()
    for kind, edit in enumerate(EDITS.values()):
        for number, row in enumerate(order[kind]):
            image = Image.open(io.BytesIO(files[row])).convert("RGB")
            edit(image, rng).save(out / f"edit{kind}-{number}.jpg", quality=75)


def filtered_rows(task: Path, work: Path) -> tuple[dict[str, dict], float]:
    """The rows of `filtered.parquet` by key, and the filters' CPU seconds."""
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), work / "tiny.safetensors")
    settings = {"encoder.model": "test_vit", "encoder.weights": str(work / "tiny.safetensors")}
    pools = [task / "pool", work / "edits"]
    curate.run(
        task / "seed", pools, out=work / "run", exclude=task / "test", settings=settings, image_size=32, until="embed"
    )
    start = time.process_time()
    filter_pool(Run.read(str(work / "run")), Workers())
    rows = pq.read_table(work / "run/filtered.parquet").to_pylist()
    return {Path(row["member"]).stem: row for row in rows}, time.process_time() - start


def measure(task: Path, count: int, listing: bool) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as work:
        write_edits(task, Path(work, "edits"), count)
        filtered, seconds = filtered_rows(task, Path(work))
    with open(task / "truth.csv", newline="") as file:
        pool = {row["key"]: row for row in csv.DictReader(file) if row["split"] == "pool"}
    copies = {key for key, row in filtered.items() if row["copy_of"]}
    pairs = [(key, row["copy_of"]) for key, row in pool.items() if row["kind"] == "copy"]
    missed = [pair for pair in pairs if copies.isdisjoint(pair)]  # either side may be kept
    junk = {key for key, row in pool.items() if row["kind"] == "junk"}
    others = pool.keys() - junk - {key for pair in pairs for key in pair}
    extra = sorted(others & filtered.keys())
    excluded = sum(filtered[key]["reason"] == "excluded copy" for key in extra)
    if listing:
        for pair in missed:
            print(task.name, "missed", *pair)
        for key in extra:
            print(task.name, "filtered", key, filtered[key]["reason"], filtered[key]["copy_of_member"] or "")
    figures = {
        "planted pairs found": f"{len(pairs) - len(missed)} of {len(pairs)}",
        "junk found": f"{len(junk & (filtered.keys() - copies))} of {len(junk)}",
        "other images filtered": f"{len(extra) / len(others):.2%}",
        "of them as excluded copies": f"{excluded / len(others):.2%}",
    }
    for kind, name in enumerate(EDITS):
        reasons = [filtered.get(f"edit{kind}-{number}", {}).get("reason", "") for number in range(count)]
        judged = [reason == "excluded copy" for reason in reasons if not reason.startswith("junk")]
        figures[name] = f"{np.mean(judged):.1%}"
    return figures | {"CPU seconds": f"{seconds:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=200, help="copies made by each edit")
    parser.add_argument("--list", action="store_true", help="name the misses and the other images filtered")
    arguments = parser.parse_args()
    columns = {task.name: measure(task, arguments.count, arguments.list) for task in arguments.tasks}
    print("| |", " | ".join(f"`{name}`" for name in columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print("|", row, "|", " | ".join(column[row] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
