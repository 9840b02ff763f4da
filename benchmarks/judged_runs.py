"""The default's picks through the whole pipeline, ECLE and filters included, as the tasks' judge rates them.

    python benchmarks/judged_runs.py TASKS_FOLDER OUT [--table NAME] [--task NAME] [--set table.key=value ...]

A *thin* pool keeps one in five of its on-target images. A *wide* one also holds the six other pools. *Strays* are
2% more seed images, taken from those pools. In *bursts*, each seed image is ten frames, shifted, relit and with noise.
"""

import argparse
import io
import shutil
import subprocess
import sys
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from embedded_tasks import BUDGETS, EmbeddedTasks, key_of, task_of
from PIL import Image

import curate
from curate.settings.load import parse_overrides

WIDE = ("aerial", "leaves", "plankton")
THIN = {"caltech": 100, "cifar": 200}
TABLES = {"plain": tuple(BUDGETS), "thin": tuple(THIN), "wide": WIDE, "strays": WIDE, "bursts": ("leaves", "aerial")}


def images_in(tars: list[Path]) -> Iterator[tuple[str, bytes]]:
    for path in sorted(tars):
        with tarfile.open(path) as tar:
            yield from ((f"{path.stem}-{member.name}", tar.extractfile(member).read()) for member in tar)


def write_strays(embedded: EmbeddedTasks, name: str, folder: Path, random_seed: int) -> None:
    others = [tar for tar in embedded.links.glob("*-pool-*") if task_of(str(tar)) != name]
    images = list(images_in(others))
    count = round(0.02 * len(embedded.task(name).seed))
    for row in np.random.default_rng(random_seed).choice(len(images), count, replace=False):
        (folder / images[row][0]).write_bytes(images[row][1])


def write_bursts(embedded: EmbeddedTasks, name: str, folder: Path) -> None:
    rng = np.random.default_rng(0)
    for member, data in images_in(list(embedded.links.glob(f"{name}-seed-*"))):
        image = Image.open(io.BytesIO(data)).convert("RGB")
        for frame in range(10):
            corner = rng.uniform(0, 0.04, 2) * image.size
            shifted = image.resize(image.size, box=(*corner, *(corner + 0.96 * np.array(image.size))))
            pixels = np.asarray(shifted) * rng.uniform(0.97, 1.03) + rng.normal(0, 2, (image.height, image.width, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{frame}-{member}.jpg", quality=90)


def judged_run(embedded: EmbeddedTasks, table: str, name: str, arguments: argparse.Namespace) -> np.ndarray:
    """Prints a row of the table, and returns its figures."""
    task = embedded.task(name)
    budget = THIN[name] if table == "thin" else BUDGETS[name]
    seed = [embedded.tars(name, "seed")]
    pool = [embedded.tars(name, "pool")]
    made = embedded.out / f"{table}-{name}-{arguments.random_seed if table == 'strays' else 'images'}"
    if table in ("wide", "strays"):
        pool = [embedded.tars(each, "pool") for each in embedded.names]
    if table == "thin":
        if not made.exists():
            subprocess.run([sys.executable, embedded.tasks / "thin.py", embedded.tasks / name, made], check=True)
        task = embedded.judge.Task(made)
        pool = [made / "pool"]
    if table in ("strays", "bursts"):
        seed = [*seed, made] if table == "strays" else [made]
        if not made.exists():
            made.mkdir()
            if table == "strays":
                write_strays(embedded, name, made, arguments.random_seed)
            else:
                write_bursts(embedded, name, made)
    out = embedded.out / "runs" / f"{table}-{name}"
    shutil.rmtree(out, ignore_errors=True)
    summary = curate.run(
        seed,
        pool,
        budget,
        out,
        exclude=embedded.tars(name, "test"),
        reuse=embedded.embedded,
        random_seed=arguments.random_seed,
        settings=parse_overrides(arguments.set),
        until="select",
    )
    picks = pq.read_table(out / "selection.parquet", columns=["source", "member"]).to_pylist()
    own = [key_of(pick["member"]) for pick in picks if table == "thin" or task_of(pick["source"]) == name]
    result = task.judge(own)
    low, high = (task.judge(keys)["accuracy"] for keys in ([], task.with_labels(budget)))
    foreign = 1 - len(own) / max(len(picks), 1)
    gain = 100 * (result["accuracy"] - low) / (high - low)
    off_target = 100 * foreign + (1 - foreign) * result["off_target_share"]
    figures = np.array([gain, (1 - foreign) * result["tail_share"], off_target, 100 * foreign])
    strays = summary["stages"]["score"]["counts"]["strays"]
    cells = [*(f"{figure:.0f}" for figure in figures), f"{result['accuracy']:.1f}", f"{len(picks)} of {budget}", strays]
    print(f"| {table} {name} | {' | '.join(map(str, cells))} | {result['repeats'] + result['junk']} |", flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="holds judge.py, thin.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the embedded images and the runs")
    parser.add_argument("--table", action="append", choices=TABLES)
    parser.add_argument("--task", action="append", choices=BUDGETS, help="embed and judge only these")
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--random-seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the judge's classifier stops at a fixed number of steps, and says so
    embedded = EmbeddedTasks(arguments.tasks, arguments.out, arguments.image_size, tuple(arguments.task or BUDGETS))
    columns = [
        "Gain share",
        "In the tail",
        "Off target",
        "Other data sets",
        "Accuracy",
        "Picks",
        "Strays",
        "Copies, junk",
    ]
    print(f"| Task | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for table in arguments.table or TABLES:
        figures = [judged_run(embedded, table, name, arguments) for name in TABLES[table] if name in embedded.names]
        print(f"| {table}, mean | {' | '.join(f'{figure:.0f}' for figure in np.mean(figures, axis=0))} |", flush=True)


if __name__ == "__main__":
    main()
