"""What the screen saves, and what it costs the picks.

    python benchmarks/screen.py speed TASKS_FOLDER OUT --against OLD_CURATE [--pool aerial --pool leaves --pool 100k]
    python benchmarks/screen.py picks TASKS_FOLDER OUT [--repeats 3]

`speed` times `curate run` from images to picks, in CPU seconds on one thread. The other release only embeds a sample,
and its time is that rate for all images, with nothing for its fit or ECLE. `aerial` and `leaves` have the wide pool.
`100k` has the seed set and the pool of `aerial`, and 98,000 random crops of the other tasks' images.

`picks` sets runs with and without a screen side by side, on wide and thin pools that are embedded once.
"""

import argparse
import io
import os
import resource
import shutil
import subprocess
import sys
import warnings
from itertools import cycle, islice
from pathlib import Path

import measuring
import numpy as np
import pyarrow.parquet as pq
from embedded_tasks import BUDGETS, EmbeddedTasks, key_of, linked_tars, task_of
from judged_runs import THIN, WIDE, images_in
from PIL import Image

import curate

LARGE_POOL = 100_000
TAR_IMAGES = 2000
SAMPLES = (64, 704)
"""The other release embeds so many images, and its rate comes from the difference."""


def edited(data: bytes, rng: np.random.Generator) -> bytes:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    size = np.array(image.size)
    side = rng.uniform(0.6, 0.95, 2) * size
    corner = rng.uniform(0, 1, 2) * (size - side)
    image = image.resize(image.size, box=(*corner, *(corner + side)))
    file = io.BytesIO()
    (image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else image).save(file, "JPEG", quality=90)
    return file.getvalue()


def unrelated_crops(links: Path, folder: Path) -> Path:
    """The images that bring the pool of `aerial` to `LARGE_POOL`."""
    if not folder.exists():
        rng = np.random.default_rng(0)
        others = images_in([tar for tar in links.glob("*.tar") if task_of(str(tar)) != "aerial"])
        originals = [data for name, data in others if not name.endswith(".cls")]
        count = LARGE_POOL - len(list(images_in(list(links.glob("aerial-pool-*")))))
        crops = (edited(data, rng) for data in islice(cycle(originals), count))
        for number in range(-(-count // TAR_IMAGES)):
            measuring.write_tar(folder.with_suffix(".new") / f"crops-{number:03d}.tar", islice(crops, TAR_IMAGES))
        folder.with_suffix(".new").rename(folder)
    return folder


def seconds_an_image(command: str, links: Path, out: Path, image_size: int) -> float:
    images = [data for _, data in images_in(list(links.glob("*-pool-*")))]
    seconds = []
    for count in SAMPLES:
        measuring.write_tar(out / f"sample-{count}.tar", images[:: len(images) // count][:count])
        shutil.rmtree(out / "sample-run", ignore_errors=True)
        options = ["--pool", out / f"sample-{count}.tar", "--image-size", str(image_size), "--out", out / "sample-run"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([command, "embed", *options], check=True, capture_output=True)
        seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return (seconds[1] - seconds[0]) / (SAMPLES[1] - SAMPLES[0])


def own_keys(table: Path, name: str | None) -> list[int]:
    """The judge's keys of those rows that come from the task's own pool, which without a `name` is all."""
    rows = pq.read_table(table, columns=["source", "member"]).to_pylist()
    return [key_of(row["member"]) for row in rows if name in (None, task_of(row["source"]))]


def judged(task, run: Path, name: str | None, budget: int) -> np.ndarray:
    """The gain share, and the shares of the on-target images and of the tail's that were embedded, in per cent."""
    low, high = (task.judge(keys)["accuracy"] for keys in ([], task.with_labels(budget)))
    gain = (task.judge(own_keys(run / "selection.parquet", name))["accuracy"] - low) / (high - low)
    target = task.pool[task.kind[task.pool] == "target"]
    embedded = np.isin(target, own_keys(run / "embeddings/pool", name))
    return 100 * np.array([gain, embedded.mean(), embedded[task.group[target] == "tail"].mean()])


def speed(arguments: argparse.Namespace) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.path.append(str(arguments.tasks))
    import judge

    out = arguments.out.resolve()
    links = linked_tars(arguments.tasks.resolve(), out / "tars", tuple(BUDGETS))
    theirs = seconds_an_image(arguments.against, links, out, arguments.image_size)
    print(f"The other release embeds an image in {1000 * theirs:.1f} ms.")
    print("| Pool | Images | Passes an image | On target that pass | Tail | Gain share | CPU s | Times as fast |")
    for pool in arguments.pool or ("aerial", "leaves", "100k"):
        name = "aerial" if pool == "100k" else pool
        pools = [links / "aerial-pool-*", unrelated_crops(links, out / "crops")] if pool == "100k" else []
        run = out / f"speed-{pool}"
        shutil.rmtree(run, ignore_errors=True)
        options = [word for each in pools or [links / "*-pool-*"] for word in ("--pool", each)]
        options += ["--seed-set", links / f"{name}-seed-*", "--exclude", links / f"{name}-test-*", "--out", run]
        options += ["--budget", BUDGETS[name], "--image-size", arguments.image_size, "--until", "select"]
        summary = measuring.curate("run", *options)
        counts = summary["stages"]["embed"]["counts"]
        ratio = theirs * (counts["pool"] + counts["seed"] + counts["exclude"]) / summary["cpu_seconds"]
        gain, target, tail = judged(judge.Task(arguments.tasks / name), run, name, BUDGETS[name])
        cells = f"{counts['pool']:,} | {summary['encoder_passes_per_pool_image']} | {target:.1f}% | {tail:.1f}%"
        print(f"| {pool} | {cells} | {gain:.0f} | {summary['cpu_seconds']:.0f} | {ratio:.1f} |", flush=True)


def picks(arguments: argparse.Namespace) -> None:
    embedded = EmbeddedTasks(arguments.tasks, arguments.out)
    print("| Pool | Embedded | On target that pass | Tail | Gain share | Without a screen |")
    for form, name in [*(("wide", name) for name in WIDE), *(("thin", name) for name in THIN)]:
        task, pool, budget = embedded.task(name), embedded.links / "*-pool-*", BUDGETS[name]
        if form == "thin":
            made = embedded.out / f"thin-{name}-images"
            if not made.exists():
                subprocess.run([sys.executable, embedded.tasks / "thin.py", embedded.tasks / name, made], check=True)
            task, pool, budget = embedded.judge.Task(made), made / "pool", THIN[name]
        figures = {}
        for screen in (True, False):
            run = embedded.out / "runs" / f"screen-{screen}-{form}-{name}"
            shutil.rmtree(run, ignore_errors=True)
            options = {"exclude": embedded.tars(name, "test"), "reuse": embedded.embedded, "until": "select"}
            results = []
            for random_seed in range(arguments.repeats if form == "wide" else 1):
                options |= {"settings": {"embed.screen": screen}, "random_seed": random_seed}
                summary = curate.run(embedded.tars(name, "seed"), pool, budget, run, **options)
                counts = summary["stages"]["embed"]["counts"]
                share = 100 - 100 * counts.get("screened_out", 0) / counts["pool"]
                results.append([share, *judged(task, run, name if form == "wide" else None, budget)])
            figures[screen] = np.mean(results, axis=0)
        share, gain, target, tail = figures[True]
        cells = f"{share:.0f}% | {target:.1f}% | {tail:.1f}% | {gain:.0f} | {figures[False][1]:.0f}"
        print(f"| {form} {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("speed", "picks"))
    parser.add_argument("tasks", type=Path, help="holds judge.py, thin.py and the tasks")
    parser.add_argument("out", type=Path, help="keeps the pools and the runs")
    parser.add_argument("--against", help="the `curate` command of the other release")
    parser.add_argument("--pool", action="append", choices=(*WIDE, "100k"))
    parser.add_argument("--image-size", type=int, default=224, help="for `speed`")
    parser.add_argument("--repeats", type=int, default=3, help="random seeds on each wide pool")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the judge's classifier stops at a fixed number of steps, and says so
    (speed if arguments.table == "speed" else picks)(arguments)


if __name__ == "__main__":
    main()
