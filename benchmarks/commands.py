"""Time every command and Python call, to find the worst gap.

    python benchmarks/commands.py FOLDER [--embeddings 2000 200000] [--images 300]

Each size of `--embeddings` is a generated pool of stored embeddings with metadata, and each of `--images` a pool of
generated JPEGs for the commands that need pixels. A line gives the CPU seconds, and for a command also the wall
seconds, the peak memory and the longest time for which its log was silent. FOLDER is new, and deleted afterwards.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import photo
from scale import World

import curate

PHOTO_CLASSES = 4
STRATEGIES = ("fill", "random", "nearest", "k-center", "colt")


@cache
def launcher() -> ProcessPoolExecutor:
    """A small process. A command that this one started would inherit its peak memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def command(name: str, *arguments: object, serves: bool = False) -> None:
    launcher().submit(measure, name, arguments, serves).result()


def measure(name: str, arguments: tuple[object, ...], serves: bool) -> None:
    line = [sys.executable, "-m", "curate_cli", *map(str, arguments)]
    moments = [time.perf_counter()]
    output = []
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        for text in process.stdout:
            moments.append(time.perf_counter())
            output.append(text)
            if serves and text.startswith("http"):
                process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
    moments.append(time.perf_counter())
    if status and not serves:
        raise SystemExit(f"Failed: {' '.join(line)}\n{''.join(output[-10:])}")
    cpu = usage.ru_utime + usage.ru_stime
    wall, silent = moments[-1] - moments[0], np.diff(moments).max()
    print(f"  {name:34}{cpu:7.1f}{wall:7.1f}{usage.ru_maxrss / 1e6:7.2f}{silent:7.0f}", flush=True)


def call(name: str, function: Callable[[], object]) -> None:
    start = time.process_time()
    function()
    print(f"  {name:34}{time.process_time() - start:7.1f}", flush=True)


def heading(text: str) -> None:
    print(f"{text:36}{'CPU s':>7}{'wall':>7}{'GB':>7}{'silent':>7}", flush=True)


def on_embeddings(folder: Path, size: int) -> None:
    seed_size, budget = max(100, size // 100), max(20, size // 200)
    heading(f"{size:,} embeddings, budget {budget:,}")
    world = World(seed_size)
    seed, _ = world.draw(world.seed_shares, seed_size)
    pool, kinds = world.pool_file(size)
    np.save(folder / "seed.npy", seed)
    np.save(folder / "pool.npy", pool.astype(np.float16))
    rows = np.arange(size)
    paths = [f"photos/{row}.jpg" for row in rows]
    pq.write_table(pa.table({"path": paths, "width": 100 + rows % 900, "site": rows % 97}), folder / "pool.parquet")
    pq.write_table(pa.table({"path": paths, "licence": rows % 3}), folder / "licences.parquet")
    run = folder / "run"
    inputs = ["--seed-set", folder / "seed.npy", "--pool", folder / "pool.npy", "--budget", budget]
    command("embed", "embed", *inputs, "--out", run)
    command("score", "score", run)
    for strategy in reversed(STRATEGIES):
        command(f"select --strategy {strategy}", "select", run, "--strategy", strategy)
    command("select --where", "select", run, "--where", "width >= 256 and site not in (3, 5)")
    command("select --max-per", "select", run, "--max-per", f"site={budget // 80 + 1}")
    command("select --metadata", "select", run, "--metadata", folder / "licences.parquet", "--where", "licence > 0")
    picked = [int(row) for row in pq.read_table(run / "selection.parquet")["member"].to_pylist()]
    (folder / "vetoes.txt").write_text("\n".join(paths[row] for row in picked[:5]))
    command("select --reject", "select", run, "--reject", folder / "vetoes.txt")
    command("select, with nothing to do", "select", run)
    command("status", "status", run)
    command("report", "report", run)
    command("explain", "explain", run, paths[-1])
    command("review, until it serves", "review", run, serves=True)
    answers = {"path": [paths[row] for row in picked[5:]], "label": [f"kind {kinds[row]}" for row in picked[5:]]}
    pq.write_table(pa.table(answers), folder / "answers.parquet")
    command("label", "label", run, folder / "answers.parquet")
    command("run --after", "run", "--after", run, "--budget", budget, "--out", folder / "next")
    opened = curate.RunFolder(run)
    call("RunFolder.picks", lambda: opened.picks)
    call("RunFolder.explain", lambda: opened.explain(paths[0]))
    call("RunFolder.label", lambda: opened.label({paths[picked[5]]: None}))
    for strategy in STRATEGIES:
        call(f"curate.select, {strategy}", partial(curate.select, seed, pool, budget, strategy))
    call("curate.select, mak", lambda: curate.select(seed, pool, budget, "mak", ecle=world.rng.random(size)))


def on_images(folder: Path, size: int) -> None:
    budget = max(8, size // 20)
    heading(f"{size:,} images, budget {budget:,}")
    number = 0
    for name, count in {"seed": size // 5, "pool": size, "train": size // 5, "test": size // 5}.items():
        for _ in range(count):
            path = folder / name / f"kind {number % PHOTO_CLASSES}" / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(photo(number, (320, 240)))
            number += 1
    run = folder / "run"
    inputs = ["--seed-set", folder / "seed", "--pool", folder / "pool", "--budget", budget, "--image-size", 56]
    inputs += ["--eval-train", folder / "train", "--eval-test", folder / "test", "--set", "retrain.epochs=1"]
    inputs += ["--set", "select.stop_early=false"]
    command("estimate", "estimate", *inputs, "--until", "export")
    command("run --until select", "run", *inputs, "--until", "select", "--out", run)
    command("run, with nothing to do", "run", *inputs, "--until", "select", "--out", run)
    command("export", "export", run, "--format", "folder")
    command("evaluate", "evaluate", run)
    command(
        "compare, without training", "compare", run, "--pool-labels", folder / "pool", "--set", "compare.train=false"
    )
    command("retrain --method classifier", "retrain", run, "--method", "classifier", "--seed-labels", folder / "seed")
    command("evaluate, with the classifier", "evaluate", run)
    command("predict", "predict", run, "--images", folder / "test", "--out", folder / "predicted.csv")
    call("RunFolder.predict", lambda: curate.RunFolder(run).predict(folder / "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--embeddings", type=int, nargs="*", default=[2_000, 200_000])
    parser.add_argument("--images", type=int, nargs="*", default=[300])
    arguments = parser.parse_args()
    arguments.folder.mkdir()
    heading("No input")
    command("--help", "--help")
    command("methods", "methods")
    for timing, sizes in ((on_embeddings, arguments.embeddings), (on_images, arguments.images)):
        for size in sizes:
            folder = arguments.folder.absolute() / f"{timing.__name__}-{size}"
            folder.mkdir()
            timing(folder, size)
    shutil.rmtree(arguments.folder)


if __name__ == "__main__":
    main()
